"""A result is reused only for the very model that gave it."""

import json
import shutil

import pytest
from safetensors.numpy import save_file
from support import labelled, training
from support.corpus import files_of
from support.folders import add_pooling, edit_json
from support.hub import Repo

import tpu_mlm
from pipeline.checkpoints.store import remove_checkpoint
from pipeline.comparison.run_store import model_key

CONTINUE = {"pretrained_model_config": None, "config_overrides": (), "max_steps": 2}


@pytest.fixture
def parent(tmp_path, bpe):
    return labelled.pretrained(tmp_path / "parent", "bert", bpe)


def replace_weights(folder):
    weights = {name: array + 0.01 for name, array in training.weights(folder).items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def in_parts(folder):
    (folder / "model.safetensors").rename(folder / "a.safetensors")
    edit_json(folder / "model.safetensors.index.json", weight_map={"any": "a.safetensors"})


def test_each_file_that_changes_a_models_outputs_changes_its_key(parent, tmp_path, bucket):
    changes = [
        replace_weights,
        add_pooling,
        lambda folder: add_pooling(folder, "cls"),
        lambda folder: add_pooling(folder, "cls", limit=20),
        lambda folder: add_pooling(folder, "cls", limit=20, modules=["Dense"]),
        lambda folder: [(folder / "2_Dense").mkdir(), edit_json(folder / "2_Dense/config.json")],
        lambda folder: edit_json(folder / "config.json", hidden_act="relu"),
        lambda folder: edit_json(folder / "tokenizer_config.json", do_lower_case=True),
        lambda folder: edit_json(folder / "added_tokens.json", weaver=500),
        lambda folder: edit_json(folder / "special_tokens_map.json", mask_token="[UNK]"),
        lambda folder: (folder / "spiece.model").write_bytes(b"pieces"),
        lambda folder: [replace_weights(folder), in_parts(folder)],
        lambda folder: (folder / "a.safetensors").write_bytes(b"others"),
    ]
    keys = [model_key(str(parent))]
    for change in changes:
        change(parent)
        keys.append(model_key(str(parent)))
    assert len(set(keys)) == len(keys)

    (parent / "README.md").write_text("A card changes nothing, and nor does a move.")
    for name, data in files_of(parent).items():
        bucket.put(f"model/{name}", data)
    moved = shutil.move(parent, tmp_path / "moved")
    assert model_key(str(moved)) == model_key(f"{bucket.root}/model") == keys[-1]


def test_a_name_on_the_hub_goes_by_its_content_too(parent, hub, tmp_path, monkeypatch):
    hub.serve_this_process(monkeypatch, tmp_path / "cache")
    before = model_key(str(parent))
    hub.repos["owner/model"] = repo = Repo(files=files_of(parent))
    assert model_key("owner/model") == before
    replace_weights(parent)
    repo.files, repo.commit = files_of(parent), "d" * 40
    assert model_key("owner/model") == model_key(str(parent)) != before


def test_a_command_asks_once_for_each_file_and_the_next_asks_again(
    parent, hub, tmp_path, monkeypatch
):
    hub.serve_this_process(monkeypatch, tmp_path / "cache")
    hub.repos["owner/model"] = repo = Repo(files=files_of(parent))
    config = tpu_mlm.FinetuneConfig(
        model_name_or_path="owner/model",
        output_dir=tmp_path / "out",
        max_steps=1,
        **labelled.files(tmp_path, "single", 8, 4),
    )
    tpu_mlm.finetune(config)
    asked = [request for request in hub.requests if request.startswith("HEAD")]
    assert len(asked) == len(set(asked)) > 1
    replace_weights(parent)
    repo.files, repo.commit = files_of(parent), "d" * 40
    with pytest.raises(tpu_mlm.UserError, match=r"Changed: pretrained_files\.weights"):
        tpu_mlm.finetune(config)


@pytest.mark.parametrize(
    "command", ["finetune", "train", pytest.param("run", marks=pytest.mark.slow)]
)
def test_a_finished_run_is_not_taken_for_that_of_other_weights(
    command, parent, shards, text_file, tmp_path
):
    out, usual = tmp_path / "out", {"model_name_or_path": parent, "max_steps": 1}
    text = {"input": text_file, "limit": 40, "max_length": 32, "num_workers": 1}
    again = {
        "finetune": lambda: labelled.finetune(
            parent, out, **labelled.files(tmp_path, "single", 8, 4), max_steps=1
        ),
        "train": lambda: training.train(shards, out, **CONTINUE | usual),
        "run": lambda: tpu_mlm.run(tpu_mlm.RunConfig(output_dir=out, **text | usual)),
    }[command]
    results, before = again(), files_of(out)
    assert again() == results
    replace_weights(parent)
    with pytest.raises(tpu_mlm.UserError, match=r"Changed: pretrained_files\.weights"):
        again()
    assert files_of(out) == before

    (parent / "model.safetensors").unlink()  # Weights that are gone were not replaced.
    assert again() == results
    edit_json(parent / "tokenizer_config.json", model_max_length=20)
    with pytest.raises(tpu_mlm.UserError, match=r"Changed: pretrained_files\.tokenizer"):
        again()

    record = json.loads((out / "training_config.json").read_text())
    del record["identity"]["pretrained_files"]  # As the first release wrote it.
    edit_json(out / "training_config.json", **record)
    assert again() == results


@pytest.mark.slow
def test_a_finished_run_is_not_taken_for_that_of_another_checkpoint(shards, tmp_path):
    def train(name, **changes):
        return training.train(shards, tmp_path / name, **{"max_steps": 1} | changes)

    train("first")
    train("other", seed=1)
    branch = {"resume_from_checkpoint": tmp_path / "first/step_1", "max_steps": 2}
    results = train("branch", **branch)
    with pytest.raises(tpu_mlm.UserError, match="Changed: starting_checkpoint"):
        train("first", resume_from_checkpoint=tmp_path / "other/step_1")
    shutil.rmtree(tmp_path / "first")
    assert train("branch", **branch) == train("branch", max_steps=2) == results
    (tmp_path / "other").rename(tmp_path / "first")
    with pytest.raises(tpu_mlm.UserError, match="Changed: starting_checkpoint"):
        train("branch", **branch)


def test_a_removed_checkpoint_leaves_no_pooling_for_a_later_one(parent):
    (add_pooling(parent) / "notes.txt").write_text("Mine.")
    remove_checkpoint(str(parent))
    assert [path.name for path in parent.iterdir()] == ["notes.txt"]
