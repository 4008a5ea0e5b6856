"""What `finetune` does when it is given only a model and examples."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from scipy import stats
from support import labelled, training

import tpu_mlm
from pipeline.commands.finetune import describe
from pipeline.commands.finetune_choices import with_choices
from pipeline.commands.finetune_run import load_labelled, make_job, plan_run
from pipeline.models.hf.model_folder import model_files
from tfrecord_prep.base.errors import UserError

WRECKING = {"learning_rate": 1.0, "max_steps": 4, "eval_steps": 2}


@pytest.fixture(scope="module")
def model(tmp_path_factory, bpe):
    folder = tmp_path_factory.mktemp("model") / "bert"
    return labelled.pretrained(folder, "bert", bpe, "hidden_size=64", spread=0.02)


def configured(model, folder, **settings):
    config = tpu_mlm.FinetuneConfig(model_name_or_path=model, output_dir=folder, **settings)
    return config, load_labelled(config, str(folder))


@pytest.mark.parametrize("family", sorted(set(labelled.FAMILIES) - {"modernbert"}))
def test_with_few_labels_a_classifier_reads_the_mean_in_pytorch_too(family, bpe, tmp_path):
    parent = labelled.pretrained(tmp_path / "parent", family, bpe)
    job = make_job(*configured(parent, tmp_path / "out", **labelled.files(tmp_path, "single")))
    for name, data in model_files(
        job.source.config, job.source.tokenizer, job.first_weights()
    ).items():
        (tmp_path / name).write_bytes(data)
    batch = transformers.AutoTokenizer.from_pretrained(parent)(
        ["The weaver mends the ladder at dawn.", "It rains."], padding=True, return_tensors="pt"
    )
    before, after = (
        transformers.AutoModel.from_pretrained(folder)(**batch).last_hidden_state.detach()
        for folder in (parent, tmp_path)
    )
    total = (before * batch["attention_mask"][..., None]).sum(1)
    total -= total.mean(1, keepdim=True)
    assert torch.cosine_similarity(after[:, 0], total).min() > 0.999


def test_with_few_labels_the_token_embeddings_neither_learn_nor_decay(model, tmp_path):
    settings = labelled.files(tmp_path, "single") | {"max_steps": 2, "weight_decay_rate": 0.5}
    labelled.finetune(model, tmp_path / "out", **settings, load_best_model_at_end=False)
    before, after = (
        transformers.AutoModel.from_pretrained(own).embeddings for own in (model, tmp_path / "out")
    )
    assert after.word_embeddings.weight.equal(before.word_embeddings.weight)
    assert not after.LayerNorm.weight.equal(before.LayerNorm.weight)


@pytest.mark.parametrize(
    ("kind", "least"),
    [("single", 0.7), pytest.param("tags", 0.8, marks=pytest.mark.slow)]
    + [pytest.param(k, 0.6, marks=pytest.mark.slow) for k in ("several", "number")],
)
def test_a_run_that_goes_wrong_ends_as_the_probe(model, kind, least, tmp_path):
    out, files = tmp_path / "out", labelled.files(tmp_path, kind, 300, 40)
    results = labelled.finetune(model, out, **files, **WRECKING)
    key = results["main_score"]
    first, *_, last = training.metrics(out, key)
    assert results[key] == results["first_score"] == first > max(last, least)
    assert results["best_step"] == 0 and "the frozen probe's" in describe(results, None)
    assert "of the frozen probe" in (out / "README.md").read_text()
    assert not list(out.glob("step_*"))
    if kind != "single":
        return
    lines = labelled.predictions(out)
    found = transformers.pipeline("text-classification", str(out))([x["text"] for x in lines])
    assert [x["label"] for x in found] == [x["prediction"] for x in lines]
    assert [x["score"] for x in found] == pytest.approx([x["score"] for x in lines], abs=2e-3)
    assert results["temperature"] != 1

    weights = (out / "model.safetensors").read_bytes()
    (out / "model.safetensors").write_bytes(weights[:100])
    labelled.finetune(model, out, **files, **WRECKING)
    assert (out / "model.safetensors").read_bytes() == weights


@pytest.mark.parametrize("kind", ["choice", "answers"])
def test_a_probe_that_picks_among_rows_fits_its_examples(bpe, kind, tmp_path):
    parent = labelled.pretrained(tmp_path / "parent", "bert", bpe, "hidden_size=64")
    files, losses = labelled.files(tmp_path, kind, 12), []
    files["validation_file"] = files["train_file"]
    for probe in (False, True):
        run = plan_run(
            *configured(parent, tmp_path / "out", **files, probe=probe), training.cpus(1)
        )
        losses.append(run.job.score_start(run.on_devices(), 1)[0]["eval_loss"])
    assert losses[1] < 0.7 * losses[0]


@pytest.mark.slow
def test_the_best_checkpoint_gives_the_weights_and_the_predictions(model, tmp_path, monkeypatch):
    out, files = tmp_path / "out", labelled.files(tmp_path, "number")
    wanted = {}  # The first evaluation after a step is made the best.

    def badness(self, scores):
        return (wanted.setdefault(scores["eval_loss"], len(wanted)),)

    monkeypatch.setattr("pipeline.finetuning.text_job.TextJob.badness", badness)
    results = labelled.finetune(model, out, **files, max_steps=6, eval_steps=2, save_total_limit=1)
    assert results["best_step"] == 2 and results["eval_mse"] == training.metrics(out, "eval_mse")[1]
    errors = [(line["prediction"] - line["label"]) ** 2 for line in labelled.predictions(out)]
    assert np.mean(errors) == pytest.approx(results["eval_mse"])
    assert (out / "model.safetensors").read_bytes() == (
        out / "step_2/model.safetensors"
    ).read_bytes()


@pytest.mark.parametrize("kind", labelled.TASKS)
def test_every_task_can_train_on_all_of_a_few_examples(bpe, tmp_path, kind):
    """The last run of a cross-validation has no validation examples."""
    files = labelled.files(tmp_path, kind) | {"validation_file": ()}
    files |= {"source_lang": "a", "target_lang": "b"} if kind == "translation" else {}
    parent = labelled.pretrained(
        tmp_path / "parent", "t5" if kind in ("summary", "translation") else "bert", bpe
    )
    config = tpu_mlm.FinetuneConfig(**files, model_name_or_path=parent, output_dir=tmp_path / "out")
    job = make_job(config, load_labelled(config, ""))
    assert (
        job.settings["folds"] == 3 and job.counts["eval_samples"] == 0 < job.counts["train_samples"]
    )


@pytest.mark.slow
def test_few_labels_are_all_trained_on_and_scored_by_cross_validation(model, tmp_path, capsys):
    out, rows = tmp_path / "out", labelled.records("single", 150)
    settings = {"task": "text-classification", "folds": 2, "learning_rate": 1.0, "max_steps": 2}
    settings["train_file"] = labelled.write(tmp_path / "a.jsonl", rows)
    results = labelled.finetune(model, out, **settings)
    lines, (low, high) = labelled.predictions(out), results["score_interval"]
    assert results["train_samples"] == results["eval_samples"] == len(lines) == 150
    assert sorted(line["text"] for line in lines) == sorted(row["text"] for row in rows)
    right = np.mean([line["label"] == line["prediction"] for line in lines])
    assert 0.3 < low < right == results["eval_accuracy"] == results["first_score"] < high
    assert results["best_step"] == 0 and "cross-validation in 2 folds" in describe(results, None)
    assert [path.parent for path in out.rglob("*.safetensors")] == [out]
    found = transformers.pipeline("text-classification", str(out))([row["text"] for row in rows])
    assert np.mean([x["label"] == row["label"] for x, row in zip(found, rows, strict=True)]) > right
    capsys.readouterr()
    assert labelled.finetune(model, out, **settings | {"learning_rate": None}) == results
    assert "Cross-validating" not in capsys.readouterr().err


def test_folds_share_out_each_class_and_keep_copies_together(model, tmp_path):
    rows = [{"text": f"Text {n % 30}.", "label": "abcde"[n % 5]} for n in range(60)]
    files = {
        "task": "text-classification",
        "train_file": labelled.write(tmp_path / "a.jsonl", rows),
    }
    _, data = configured(model, tmp_path / "out", **files)
    assert not data.validation and len(data.train) == 60
    for fold in map(data.fold, range(3)):
        assert not fold.leaked and len(fold.train) == 40
        assert sorted(example.labels[0] for example in fold.validation) == sorted("abcde" * 4)
    for flags in ({"folds": 0}, {"validation_fraction": 0.1}):
        assert len(configured(model, tmp_path / "out", **files, **flags)[1].validation) == 6


def test_given_flags_win_and_the_batch_is_the_same_on_any_devices(model, tmp_path):
    config, data = configured(model, tmp_path / "out", **labelled.files(tmp_path, "single", 400))

    def chosen(replicas=1, **flags):
        own = with_choices(tpu_mlm.FinetuneConfig(**config.given() | flags), data, replicas)
        return (
            own.per_replica_batch_size,
            own.gradient_accumulation_steps,
            own.learning_rate,
            own.num_epochs,
        )

    _, _, rate, epochs = chosen()
    assert chosen(8) == (4, 1, rate, epochs) and chosen(gradient_accumulation_steps=4)[:2] == (8, 4)
    assert chosen(per_replica_batch_size=5, learning_rate=0.5, num_epochs=2) == (5, 1, 0.5, 2)
    halves = dataclasses.replace(data, train=data.train[:200], self_labelled=data.train[200:])
    assert (epochs, with_choices(config, halves, 1).num_epochs) == (9, 3)
    rates = [chosen(model_name_or_path=family)[2] for family in ("bert", "modernbert")]
    assert rates == [5e-5, 8.4e-5]


@pytest.mark.slow
def test_unlabelled_text_is_pretrained_on_and_labelled_and_the_run_resumes(model, tmp_path):
    files, out = labelled.files(tmp_path, "single", 200, 30), tmp_path / "out"
    held = [json.loads(line)["text"] for line in files["validation_file"].read_text().splitlines()]
    texts = [row["text"] for row in labelled.records("single", 600, seed=2)]
    (tmp_path / "a.txt").write_text("\n".join([*texts, *map(str.upper, held)]))
    settings = files | {"input": tmp_path / "a.txt", "max_steps": 3}
    results = labelled.finetune(model, out, **settings)
    used = [
        json.loads(line)["text"] for line in (out / "unlabelled.jsonl").read_text().splitlines()
    ]
    assert set(used) <= set(texts) - set(held) and len(used) > 400
    assert results["self_labelled_samples"] == pytest.approx(0.95 * len(used), abs=8)
    guesses = json.loads((out / "labels-only.labels").read_text())["labels"]
    right = [guess in text for guess, text in zip(guesses, used, strict=True) if guess]
    assert np.mean(right) > 0.6
    assert results["eval_accuracy"] >= results["labels_only_score"] >= results["first_score"]
    assert len(list(out.rglob("*.safetensors"))) == 3 and (out / "pretrained/config.json").exists()

    weights = (out / "model.safetensors").read_bytes()
    for name in ("model.safetensors", "all_results.json"):
        (out / name).unlink()
    labelled.finetune(model, out, **settings)
    assert (out / "model.safetensors").read_bytes() == weights
    (tmp_path / "a.txt").write_text("\n".join(texts[:300]))
    with pytest.raises(UserError, match="other text than this --input"):
        labelled.finetune(model, out, **settings)


def test_text_that_cannot_help_is_refused(model, tmp_path, text_file):
    bare = shutil.copytree(model, tmp_path / "bare")
    transformers.AutoModel.from_pretrained(model).save_pretrained(bare)
    with pytest.raises(UserError, match="no masked-LM head to pretrain.*Leave out --input"):
        labelled.finetune(
            bare, tmp_path / "out", **labelled.files(tmp_path, "tags"), input=text_file
        )
    assert not (tmp_path / "out").exists()


def test_compare_scores_finished_models_as_they_are(model, tmp_path):
    files, out = labelled.files(tmp_path, "single", 100, 30), tmp_path / "out"
    results = labelled.finetune(model, out, **files, max_steps=1, load_best_model_at_end=False)

    def compare(*models):
        settings = {name: files[name] for name in ("task", "validation_file")}
        return tpu_mlm.compare(
            tpu_mlm.CompareConfig(models=models, output_dir=tmp_path / "c", **settings)
        )

    lines = labelled.predictions(out)
    (entry,) = compare(out)["task"]["scores"]
    assert entry["value"] == pytest.approx(np.mean([x["label"] == x["prediction"] for x in lines]))
    assert entry["low"] < entry["value"] < entry["high"] and "first_score" not in results
    with pytest.raises(UserError, match="is no text classifier. Pass --train_file"):
        compare(out, model)
    labelled.write(
        files["validation_file"], [{"text": "A.", "label": "new"}, {"text": "B.", "label": "old"}]
    )
    with pytest.raises(UserError, match="has no label new"):
        compare(out)


def test_compare_keeps_the_head_of_a_regression_that_was_made_elsewhere(model, tmp_path):
    theirs = shutil.copytree(model, tmp_path / "theirs")
    torch.manual_seed(0)
    kind = transformers.AutoModelForSequenceClassification
    kind.from_pretrained(model, num_labels=1, initializer_range=1.0).save_pretrained(theirs)
    rows = labelled.records("number", 30)
    settings = {"task": "text-classification", "output_dir": tmp_path / "c", "bfloat16": False}
    settings["validation_file"] = labelled.write(tmp_path / "a.jsonl", rows)
    found = tpu_mlm.compare(tpu_mlm.CompareConfig(models=theirs, **settings))
    score = transformers.pipeline("text-classification", str(theirs), function_to_apply="none")
    guesses = [x["score"] for x in score([row["text"] for row in rows])]
    wanted = stats.spearmanr(guesses, [row["score"] for row in rows])[0]
    assert found["task"]["scores"][0]["value"] == pytest.approx(wanted, abs=0.01)
