"""Needs the [preflight] extra."""

import json

import jax
import pytest
from support import processes

import tpu_mlm
from pipeline.commands.preflight import describe
from pipeline.engines.chips import CHIPS
from pipeline.planning.estimate import estimate

SIZES = ("hidden_size=128", "num_hidden_layers=1", "num_attention_heads=2")


def preflight(shards, folder, family, **changes):
    settings = {
        "accelerator": "v5e-8",
        "config_overrides": SIZES,
        "bfloat16": True,
        "max_steps": 1000,
    }
    config = tpu_mlm.PreflightConfig(
        train_dataset=shards / "train",
        output_dir=folder,
        pretrained_model_config=family,
        **settings | changes,
    )
    return tpu_mlm.preflight(config)


def test_bert_compiles_and_an_accumulation_loop_counts_each_pass(shards, tmp_path):
    once, many = (
        preflight(shards, tmp_path / "a/b", "bert", gradient_accumulation_steps=n) for n in (1, 8)
    )
    assert once["fits"] and 0 < once["memory_bytes"] < 2**30 and once["global_batch_size"] == 64
    assert 4 < many["estimated_cycles"] / once["estimated_cycles"] < 12
    assert "estimates, not timings" in describe(once, None)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "family, changes",
    [
        ("roberta", {"accelerator": "v4-8", "whole_word_mask": True}),
        ("distilbert", {"accelerator": "v5p-8"}),
        ("modernbert", {"accelerator": "v6e-4", "optimizer": "muon", "remat": True}),
    ],
)
def test_each_family_and_chip_compiles(shards, tmp_path, family, changes):
    result = preflight(shards, tmp_path, family, **changes)
    assert result["fits"] and result["chips"] == 4 and result["estimated_cycles"] > 0


def test_the_jax_step_compiles_to_about_as_many_cycles(shards, tmp_path):
    flags = ["--train_dataset", shards / "train", "--output_dir", tmp_path, "--max_steps", 1000]
    flags += ["--pretrained_model_config", "bert", "--config_overrides", *SIZES, "--bfloat16"]
    done = processes.run("preflight", *flags, "--accelerator", "v5e-8", "--engine", "jax", "--json")
    assert done.returncode == 0, done.stderr[-3000:]
    ours, theirs = json.loads(done.stdout), preflight(shards, tmp_path, "bert")
    assert ours["fits"] and 0.5 < ours["estimated_cycles"] / theirs["estimated_cycles"] < 2


def test_a_batch_that_is_too_large_is_split(shards, tmp_path):
    result = preflight(shards, tmp_path, "bert", per_replica_batch_size=65536)
    assert result["fits"] and result["rows_at_once"] < 65536


def test_a_lookup_that_v6e_gives_to_its_sparse_core_is_listed_as_unpriced():
    jax.config.update("jax_platforms", "cpu")  # Only the compiler's process may load libtpu.
    shapes = [((50265, 768), "float32"), ((768, 768), "float32"), ((4096,), "int32")]
    step = jax.jit(lambda table, matrix, ids: table[ids] @ matrix)
    module = step.lower(*(jax.ShapeDtypeStruct(*shape) for shape in shapes)).as_text()
    result = estimate(module, CHIPS["v6e"])
    assert result["unpriced_operations"] == {"gather on a SparseCore f32[4096,768]": 1}
    assert (
        result["estimated_cycles"] > 2 * 4096 * 768**2 / CHIPS["v6e"].flops * CHIPS["v6e"].clock_hz
    )
