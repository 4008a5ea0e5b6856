"""The attention kernels in Pallas' interpreter, and the trial that decides whether one is used."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pipeline.engines.hosts import OneHost
from pipeline.engines.jax import kernel_trial
from pipeline.engines.jax.attention import KERNELS, Kernel, LayerKind, splash_kernel
from pipeline.engines.jax.gpu_attention import INNER_BLOCK, Reach, visible_blocks
from pipeline.engines.jax.kernel_trial import KernelTrials
from pipeline.models.kernels import Kernels, using
from pipeline.models.layers.attention import attend

SMALL = LayerKind(1, 16, 128, None, False, "float32")


def with_gradients(kind, tensors, segment_ids):
    *tensors, upstream = tensors
    others = segment_ids, None, kind.dropout, np.uint32([7, 8, 2**32 - 1]), kind.window, None
    mixed, back = jax.vjp(lambda *qkv: attend(*qkv, *others, kind.is_causal), *tensors)
    return [x.astype("float32") for x in (mixed, *back(upstream))]


KINDS = [
    LayerKind(2, 64, 256, None, False, "float32"),
    LayerKind(2, 64, 384, 64, False, "bfloat16"),
    LayerKind(1, 24, 200, None, True, "float32"),  # Neither size fills a block.
    LayerKind(1, 64, 256, 65, True, "float32"),
    LayerKind(1, 16, 1280, 64, False, "float32"),  # Too long for splash's fused backward pass.
    LayerKind(2, 16, 200, None, False, "float32", dropout=0.3),
]


@pytest.mark.parametrize(
    "platform, kind",
    [(name, kind) for name in KERNELS for kind in KINDS if name == "gpu" or not kind.dropout],
    ids=lambda value: getattr(value, "key", value),
)
def test_a_kernel_gives_plain_attention_and_its_gradients(platform, kind):
    kernel, length = KERNELS[platform], kind.length
    rng = np.random.default_rng(0)
    tensors = jnp.asarray(rng.normal(size=(4, 3, kind.heads, kind.size, length)), kind.dtype)
    uneven = np.repeat([0, 100, 101, -1], [100, 1, length - 127, 26])
    segment_ids = np.stack([uneven, uneven[::-1], np.zeros(length)]).astype("i")
    expected = jax.jit(functools.partial(with_gradients, kind))(tensors.astype("f"), segment_ids)
    for block in (128, 64) if platform == "gpu" else kernel.blocks(kind)[:1]:
        used = []

        def interpreted(*given, block=block, used=used):
            used.append(kernel.attend(kind, block, *given[:4], dropout=given[-1], interpret=True))
            return used[-1]

        with using(Kernels(interpreted)):
            found = jax.jit(functools.partial(with_gradients, kind))(tensors, segment_ids)
        assert len(used) == 1
        share = 1e-5 if kind.dtype == "float32" else kernel_trial.TOLERANCES[kind.dtype] / 3
        for own, exact in zip(found, expected, strict=True):
            np.testing.assert_allclose(own, exact, atol=share * np.abs(exact).max())


@pytest.mark.parametrize("length", [512, 1024, 8192])
def test_a_local_layer_computes_at_most_384_keys_for_a_query(length):
    kind = LayerKind(1, 64, length, 64, False, "bfloat16")
    for block in KERNELS["tpu"].blocks(kind):
        visited = np.asarray(splash_kernel(kind, block, length).fwd_mask_info.block_mask) > 0
        assert 129 <= visited.sum(-1).max() * block <= 384
    for block in KERNELS["gpu"].blocks(kind):
        starts, stops = visible_blocks(np.zeros((1, length), "i"), block, Reach(*kind.reach))
        assert (stops - starts).max() * INNER_BLOCK == 192


def test_the_gpus_kernel_skips_the_blocks_of_other_documents():
    segment_ids = np.repeat([0, 1, -1], [128, 250, 134])[None]
    starts, stops = visible_blocks(segment_ids, 128, Reach(512, 512))
    assert (starts.tolist(), stops.tolist()) == ([[0, 2, 2, 5]], [[2, 6, 8, 8]])


def interpreted(kind, block, _, *tensors):
    return KERNELS["gpu"].function(kind, block, True, *tensors)


def across_documents(kind, block, _, *tensors):
    return interpreted(kind, block, _, *tensors[:3], 0 * tensors[3])


def without_a_gradient_for_keys(kind, block, _, query, key, *others):
    return interpreted(kind, block, _, query, jax.lax.stop_gradient(key), *others)


def not_finite(kind, block, _, query, *others):
    return query * np.nan


@pytest.mark.parametrize(
    "function, times, must_win, block, note",
    [
        (interpreted, [90, 60, 30], True, 64, "ours attention in global layers (3.0x plain)"),
        (interpreted, [50, 60, 70], True, 0, "ours is slower"),
        (interpreted, [30, 60, 70], False, 128, "(0.5x plain)"),
        (across_documents, [90], False, 0, "ours gave other results"),
        (without_a_gradient_for_keys, [90], False, 0, "ours gave other results"),
        (not_finite, [90], False, 0, "ours gave other results"),
        (KERNELS["gpu"].function, [90], False, 0, "ours did not compile"),  # There is no GPU.
    ],
)
def test_a_kernel_is_used_only_if_it_agrees_and_wins(
    monkeypatch, function, times, must_win, block, note
):
    monkeypatch.setattr(kernel_trial, "TRIAL_TOKENS", 256)
    unused = iter(times)
    monkeypatch.setattr(kernel_trial, "_microseconds", lambda _: next(unused))
    kernel = Kernel("ours", lambda _: (128, 64)[: max(len(times) - 1, 1)], function)
    choice = KernelTrials(kernel, jax.devices()[0], OneHost()).choose(SMALL, must_win)
    assert choice["block"] == block and note in choice["note"]


def test_a_kernel_that_fails_on_another_host_is_used_on_none(monkeypatch):
    class WithAFailingHost(OneHost):
        theirs = iter([0, kernel_trial.FAILS])

        def highest(self, number):
            return max(number, next(self.theirs))

    monkeypatch.setattr(kernel_trial, "TRIAL_TOKENS", 256)
    kernel = Kernel("ours", lambda _: (128,), interpreted)
    choice = KernelTrials(kernel, jax.devices()[0], WithAFailingHost()).choose(SMALL, False)
    assert choice["block"] == 0 and "did not compile" in choice["note"]
