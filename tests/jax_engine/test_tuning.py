"""What a run chooses with no flag, on CPUs that stand in for a chip."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
from support import judging, training
from support.training import batch_of, cpus, metrics

from pipeline.engines.jax import device_facts, kernel_trial
from pipeline.engines.jax.attention import KERNELS
from pipeline.engines.jax.engine import JaxEngine
from pipeline.engines.jax.mesh import Mesh
from pipeline.engines.jax.programs import Programs, differentiate
from pipeline.engines.protocol import Compilation
from pipeline.training import layouts, tuning
from tfrecord_prep.base.errors import UserError
from tfrecord_prep.tokenizer import load_tokenizer

MODEL = {
    "pretrained_model_config": "modernbert",
    "config_overrides": (*training.TINY, "num_hidden_layers=4", "global_attn_every_n_layers=1"),
    "max_steps": 4,
    "steps_per_execution": 1,
}


def chip(count=1, **facts):
    """It takes a GPU's path through the engine, and has a CPU's compiler."""
    engine = cpus(count)
    engine._platform = "gpu"
    engine.devices = dataclasses.replace(engine.devices, kind="GPU", name="Stand-in", **facts)
    return engine


def chosen(folder):
    return json.loads((folder / "training_config.json").read_text())["chosen"]["tuning"]


@pytest.fixture(autouse=True)
def small_trials(monkeypatch):
    monkeypatch.setattr(kernel_trial, "TRIAL_TOKENS", 64)
    monkeypatch.setattr(layouts, "LEAST_SCANNED_LAYERS", 4)


@pytest.fixture
def fast_kernel(monkeypatch):
    """The real kernel in the interpreter, with times that let it win."""
    real, times = KERNELS["gpu"], iter([20, 10])
    interpreted = real._replace(
        blocks=lambda _: (64,),
        function=lambda kind, block, _, *tensors: real.function(kind, block, True, *tensors),
    )
    monkeypatch.setitem(KERNELS, "gpu", interpreted)
    monkeypatch.setattr(kernel_trial, "_microseconds", lambda _: next(times))


@pytest.fixture(scope="module")
def plain(shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    training.train(shards, folder, **MODEL, per_replica_batch_size=64)
    return metrics(folder, "loss")


def test_the_defaults_take_the_fast_path_and_a_resumed_run_keeps_it(
    shards, tmp_path, capsys, fast_kernel, plain
):
    settings = MODEL | {"bfloat16": None, "checkpointing_steps": 2, "per_replica_batch_size": 32}
    training.train(shards, tmp_path, chip(2, has_bfloat16=True), **settings)
    line = (
        f"Tuned for 2 GPU replicas (Stand-in) under JAX {jax.__version__}: bfloat16, flash "
        "attention in global layers (2.0x plain), 1 microbatch of 32 rows, light remat, scanned"
    )
    assert capsys.readouterr().err.count(line) == 1
    assert metrics(tmp_path, "loss") == pytest.approx(plain, abs=2e-2)

    unbroken = (tmp_path / "model.safetensors").read_bytes()
    shutil.rmtree(tmp_path / "step_4")
    for name in ("all_results.json", "model.safetensors"):
        (tmp_path / name).unlink()
    # Another trial would find no times left, and another fitting no memory.
    training.train(shards, tmp_path, chip(2, has_bfloat16=True, memory_bytes=1), **settings)
    assert line in capsys.readouterr().err
    assert (tmp_path / "model.safetensors").read_bytes() == unbroken


def test_a_batch_that_does_not_fit_is_split_and_a_kernel_that_fails_costs_a_line(
    shards, tmp_path, capsys, monkeypatch, plain
):
    sizes, step_bytes = [], JaxEngine.step_bytes
    monkeypatch.setattr(
        JaxEngine, "step_bytes", lambda *given: sizes.append(step_bytes(*given)) or sizes[-1]
    )
    training.train(shards, tmp_path, chip(memory_bytes=4e6), **MODEL, per_replica_batch_size=64)
    assert "plain attention in global layers (flash did not compile: " in capsys.readouterr().err
    assert sizes[0] > 4e6 > sizes[-1] and len(sizes) <= 4
    assert chosen(tmp_path)["layout"]["rows"] < 64
    assert metrics(tmp_path, "loss") == pytest.approx(plain, abs=1e-4)


def test_a_kernel_that_fails_only_inside_the_step_is_dropped(
    shards, tmp_path, capsys, monkeypatch, fast_kernel
):
    def step_bytes(_, step, state, compilation, feed):
        if any(choice["block"] for choice in compilation.kernels.values()):
            raise RuntimeError("RESOURCE_EXHAUSTED: Ran out of memory in memory space vmem")
        return 1

    monkeypatch.setattr(JaxEngine, "step_bytes", step_bytes)
    assert training.train(shards, tmp_path, chip(), **MODEL)["steps"] == 4
    assert "the kernel did not compile in the step), 1 microbatch of 8" in capsys.readouterr().err


def test_a_step_that_cannot_fit_is_refused_with_a_fix(shards, tmp_path):
    with pytest.raises(UserError, match="even with the smallest microbatch. Use shorter rows"):
        training.train(shards, tmp_path, chip(memory_bytes=1000), **MODEL, fused_attention=False)


@pytest.mark.parametrize(
    "steps, unrolled_seconds, scan", [(10**6, 0.9, False), (10**6, 1.1, True), (300, 0.9, True)]
)
def test_a_long_run_unrolls_its_layers_if_that_is_faster(
    monkeypatch, steps, unrolled_seconds, scan
):
    clock = iter([0, 10])  # The first compile takes 10 seconds.
    monkeypatch.setattr(tuning, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    monkeypatch.setattr(tuning.Tuner, "_needed_bytes", lambda *_: 1)
    monkeypatch.setattr(
        tuning.Tuner, "_step_seconds", lambda _, how: 1 if how.layout.scan else unrolled_seconds
    )
    step = tuning.TrainStep(None, None, None)
    monkeypatch.setattr(tuning.TrainStep, "blank_state", lambda _: None)
    work = layouts.Work(8, 512, 22, 768, True, [1, 2, 4, 8])
    tuner = tuning.Tuner(chip(), step, work, tuning.Asked(False, None), lambda: None)
    assert tuner.tune(steps).layout == (8, "light" if scan else "none", scan, 1)


DEEP = ("hidden_size=16", "num_attention_heads=2", "num_hidden_layers=4")


@pytest.mark.parametrize(
    "family, objective, overrides",
    [
        ("modernbert", "mlm", ("num_hidden_layers=8", "local_attention=4", "mlp_dropout=0.2")),
        ("deberta-v3", "rtd", ("intermediate_size=24",)),
        ("gpt2", "clm", ("scale_attn_by_inverse_layer_idx=true",)),
        ("t5", "span", ("d_ff=24", "d_kv=8", "num_decoder_layers=2")),
    ],
)
def test_scan_and_light_remat_change_no_gradient(with_sentinels, family, objective, overrides):
    tokenizer = load_tokenizer(f"{with_sentinels}/train/tokenizer")
    settings = {"pretrained_model_config": family, "config_overrides": DEEP + overrides}
    task, weights = judging.task_of(tokenizer, objective=objective, **settings)
    batch = batch_of(np.random.default_rng(0).integers(30, 300, (2, 32)))

    def gradients(weights):
        inputs, targets = task.collate(batch, 0.0)
        return differentiate(lambda w: task.loss(task.call(w, inputs, targets), targets), weights)

    found, loops = [], []
    for how in (Compilation(), Compilation(remat="light", scan=True)):
        with Programs(Mesh(1), "tpu", how)._tracing():
            traced = jax.jit(lambda weights: gradients(weights)).trace(weights)
        found.append(traced.lower().compile()(weights))
        loops.append(str(traced.jaxpr).count(" scan["))
    assert (loops[1] > loops[0]) == (family != "gpt2")  # There no two blocks are alike.
    for unrolled, scanned in zip(*map(jax.tree.leaves, found), strict=True):
        np.testing.assert_allclose(scanned, unrolled, atol=1e-4 * max(np.abs(unrolled).max(), 1))


@pytest.mark.parametrize(
    "name, capability, peak",
    [("Tesla T4", "7.5", 8.1e12), ("NVIDIA L4", "8.9", 121e12), ("NVIDIA L40S", "8.9", None)],
)
def test_a_gpu_is_known_or_else_measured(monkeypatch, name, capability, peak):
    facts = {"platform": "gpu", "device_kind": name, "compute_capability": capability}
    gpu = type("Gpu", (), facts | {"memory_stats": lambda _: {"bytes_limit": 123}})()
    measure = device_facts.measure
    monkeypatch.setattr(device_facts, "DEVICE_SIZE", 64)
    monkeypatch.setattr(device_facts, "measure", lambda _, half: measure(jax.devices()[0], half))
    devices = device_facts.describe_devices([gpu], 2)
    assert (devices.peak_flops, devices.memory_bytes) == (peak and 2 * peak, 123)
    assert devices.has_bfloat16 == (name != "Tesla T4")
    assert bool(devices.measured_flops) == (peak is None)
