import dataclasses
import importlib.util
import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import processes

import tpu_mlm
from pipeline.cli import COMMANDS, parse
from pipeline.config.recipe import recipe_names
from tfrecord_prep.base import logs as progress

NEEDED = ["--train_dataset", "shards", "--output_dir", "out"]


def test_help_imports_no_heavy_library():
    program = f"""
import contextlib, sys
from pipeline.cli import main
for command in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
assert not {{"tensorflow", "keras", "apache_beam", "transformers", "numpy"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("usage: tpu-mlm") == len(COMMANDS)


def test_the_references_defaults_stand():
    config, _ = parse("train", NEEDED)
    defaults = {
        "per_replica_batch_size": 8,
        "no_tpu": False,
        "tpu_name": "local",
        "shuffle_buffer_size": 2**18,
        "num_epochs": 1,
        "learning_rate": 1e-4,
        "weight_decay_rate": 1e-3,
        "mlm_probability": 0.15,
        "max_grad_norm": 0,
        "adam_epsilon": 1e-8,
    }
    assert {name: getattr(config, name) for name in defaults} == defaults


def test_flags_beat_yaml_and_yaml_beats_defaults(tmp_path):
    recipe = (
        "learning_rate: 3e-4\r\nseed: 5\r\nbfloat16: true\r\nmax_steps: 9\r\noutput_dir: there\r\n"
    )
    (tmp_path / "mine.yaml").write_bytes(recipe.encode("utf-8-sig"))
    flags = ["--config", f"{tmp_path}/mine.yaml", "--train_dataset", "a", "--seed", "0"]
    config, _ = parse("train", [*flags, "--bfloat16", "false", "--num_epochs", "2"])
    assert (config.learning_rate, config.seed, config.output_dir) == (3e-4, 0, "there")
    assert (config.bfloat16, config.max_steps) == (False, None)


@pytest.mark.parametrize("name", recipe_names())
def test_shipped_recipes_load_by_name(name):
    config, _ = parse("train", ["--config", name, *NEEDED])
    assert config == tpu_mlm.TrainConfig.from_recipe(name, train_dataset="shards", output_dir="out")
    assert "optimizer" in config.given()


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--learning", "1"], "Did you mean --learning_rate?"),
        (["--num-epochs", "1"], "Did you mean --num_epochs?"),
        (["--max_steps", "1.5"], "--max_steps must be a whole number"),
        (["--learning_rate", "nan"], "--learning_rate must be a number"),
        (["--mlm_probability", "15"], "--mlm_probability must be at most 1"),
        (["--optimizer", "sgd"], "one of adamw, muon"),
        (["--checkpointing_steps", "0"], "a positive number or epoch"),
        (["--config", "modernbert"], "modernbert-tiny"),
    ],
)
def test_a_wrong_flag_exits_2_with_the_fix(cli, flags, message):
    code, _, errors = cli("train", *NEEDED, *flags)
    assert code == 2 and message in errors


@pytest.mark.parametrize(
    "recipe, message",
    [
        ("lerning_rate: 1", "Did you mean learning_rate?"),
        ("seed: 1\nseed: 2", "sets seed twice"),
        ("a: [", "line 1"),
    ],
)
def test_a_wrong_recipe_is_refused(cli, tmp_path, recipe, message):
    (tmp_path / "mine.yaml").write_text(recipe)
    code, _, errors = cli("train", *NEEDED, "--config", tmp_path / "mine.yaml")
    assert code == 2 and message in errors


def test_a_command_that_lacks_its_extra_names_it(cli, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name in ("keras", "jax") else find(name)
    )
    assert "] extra" in cli("train", *NEEDED)[2]
    assert "[preflight] extra" in cli("preflight", *NEEDED, "--accelerator", "v5e-8")[2]


def test_replace_changes_only_what_it_names():
    config = tpu_mlm.RunConfig(input="text", output_dir="out")
    changed = dataclasses.replace(dataclasses.replace(config, seed=1), optimizer="adamw")
    assert changed.given() == config.given() | {"seed": 1, "optimizer": "adamw"}
    assert pickle.loads(pickle.dumps(changed)).given() == changed.given()


def test_a_recipes_values_mean_what_the_same_flags_would(tmp_path):
    values = {
        "max_steps": "0100",
        "seed": "089",
        "dataset_config": "no",
        "dataset_revision": "1.10",
    }
    values |= {"output_dir": "010", "text_field": "1:30", "learning_rate": "1e-3"}
    recipe = "".join(f"{key}: {value}\n" for key, value in values.items())
    (tmp_path / "mine.yaml").write_text(recipe + "config_overrides: {hidden_size: 0100}")
    flags = [word for key, value in values.items() for word in (f"--{key}", value)]
    expected = parse("run", [*flags, "--config_overrides", "hidden_size=100"])[0]
    assert parse("run", ["--config", f"{tmp_path}/mine.yaml"])[0] == expected
    assert (expected.max_steps, expected.dataset_config) == (100, "no")


@pytest.mark.parametrize("arguments", [["run", "--overwrite"], ["train", "--fp16"], ["serve"]])
def test_no_unrelated_name_is_suggested(cli, arguments):
    code, _, errors = cli(*arguments)
    assert code == 2 and "Did you mean" not in errors


@pytest.mark.parametrize(
    "arguments", [["--help"], ["train", "--help"], ["inspect", "--show", "999"]]
)
def test_a_closed_pipe_is_no_traceback(shards, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    command = processes.command(*arguments, shards / "train")
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.stderr == "" and done.returncode in (0, 141)


def test_the_time_left_leaves_out_the_first_steps_compiling(monkeypatch, capsys):
    clock = iter([0, 600, 601])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    bar = progress.Progress("train", 12, "step")
    for step in (1, 2):
        bar.show(step, line=True)
    assert capsys.readouterr().err == "train: step 1/12\ntrain: step 2/12, 00:10 left\n"
