"""Try an attention kernel on the device, beside plain attention, before a run relies on it."""

import functools
import math
import textwrap
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from pipeline.engines.hosts import Hosts
from pipeline.engines.jax.attention import Kernel, LayerKind
from pipeline.engines.protocol import KernelChoice
from pipeline.models.kernels import Kernels, using
from pipeline.models.layers.attention import attend
from pipeline.tensor import Tensor
from tfrecord_prep.base.logs import log

TRIAL_TOKENS = 16_384  # Enough to fill a chip, so that the times are not those of starting a call.
TIMINGS, CALLS_IN_A_TIMING = 3, 4
LONGEST_REASON = 120
# The largest error of a kernel's result, as a share of the largest value. Rounding gives far less.
TOLERANCES = {"bfloat16": 0.05, "float32": 1e-3}
# Hosts compare microseconds. These stand for outcomes that are worse than any time.
DISAGREES, FAILS = 2**31 - 2, 2**31 - 1


class KernelTrials:
    """Every host must ask for the same kinds in the same order. The worst outcome counts."""

    def __init__(self, kernel: Kernel, device: jax.Device, hosts: Hosts) -> None:
        self._kernel, self._device, self._hosts = kernel, device, hosts
        self._outcomes: dict[LayerKind, dict[int, int]] = {}
        self._errors: dict[LayerKind, str] = {}

    def choose(self, kind: LayerKind, must_win: bool) -> KernelChoice:
        if kind not in self._outcomes:
            # The caller may be tracing a step, and a new thread is outside of that.
            with ThreadPoolExecutor(1) as thread:
                self._outcomes[kind] = thread.submit(self._try_blocks, kind).result()
        outcomes, name = dict(self._outcomes[kind]), self._kernel.name
        plain = outcomes.pop(0)
        block = min(outcomes, key=outcomes.__getitem__)
        if outcomes[block] >= DISAGREES:
            reason = self._errors.get(kind, "on another host")
            fault = (
                f"did not compile: {reason}" if outcomes[block] == FAILS else "gave other results"
            )
            return KernelChoice(block=0, note=f"plain attention in {kind.layers} ({name} {fault})")
        if must_win and outcomes[block] >= plain:
            return KernelChoice(
                block=0, note=f"plain attention in {kind.layers} ({name} is slower)"
            )
        speed = f" ({plain / outcomes[block]:.1f}x plain)" if plain < DISAGREES else ""
        return KernelChoice(block=block, note=f"{name} attention in {kind.layers}{speed}")

    def _try_blocks(self, kind: LayerKind) -> dict[int, int]:
        """Return the outcome for each block size, where 0 is plain attention."""
        with jax.default_device(self._device):
            *tensors, segment_ids = _trial_batch(kind)
            exact = [x.astype(jnp.float32) for x in tensors]
            expected = functools.cache(
                lambda: _compiled(kind, None, "float32")(*exact, segment_ids)
            )
            outcomes = {}
            for block in (0, *self._kernel.blocks(kind)):
                kernel = functools.partial(self._kernel.attend, kind, block) if block else None
                try:
                    run = functools.partial(
                        _compiled(kind, kernel, kind.dtype), *tensors, segment_ids
                    )
                    agrees = not block or _agree(run(), expected(), TOLERANCES[kind.dtype])
                    outcomes[block] = _microseconds(run) if agrees else DISAGREES
                except Exception as error:  # Pallas and its compilers raise errors of every type.
                    log.debug("Attention in blocks of %d failed for %s: %r", block, kind, error)
                    outcomes[block] = FAILS
                    self._errors[kind] = textwrap.shorten(str(error), LONGEST_REASON)
        return {block: self._hosts.highest(outcome) for block, outcome in outcomes.items()}


def _trial_batch(kind: LayerKind) -> list[Tensor]:
    """Return a query, key, value and upstream gradient, and ids of uneven documents and padding."""
    rng, rows, length = np.random.default_rng(0), max(TRIAL_TOKENS // kind.length, 2), kind.length
    tensors = rng.standard_normal((4, rows, kind.heads, kind.size, length), np.float32)
    segment_ids = np.cumsum(rng.random((rows, length)) < 3 / length, 1)
    segment_ids[0], segment_ids[1, length - length // 7 :] = 0, -1
    return [*(jnp.asarray(x, kind.dtype) for x in tensors), jnp.asarray(segment_ids, jnp.int32)]


def _compiled(
    kind: LayerKind, kernel: Callable[..., Tensor] | None, dtype: str
) -> Callable[..., Sequence[Tensor]]:
    """Return a function of the trial's batch, which gives the result and its three gradients."""
    kernels = Kernels(kernel and (lambda *given: kernel(*given[:4], dropout=given[-1])))

    def with_gradients(*batch: Tensor) -> Sequence[Tensor]:
        *tensors, upstream, ids = batch
        keys = jnp.arange(len(ids), dtype=jnp.uint32)
        precision = "highest" if dtype == "float32" else "default"
        with using(kernels), jax.default_matmul_precision(precision):
            mixed, backward = jax.vjp(
                lambda q, k, v: attend(
                    q, k, v, ids, None, kind.dropout, keys, kind.window, None, kind.is_causal
                ),
                *tensors,
            )
            return mixed, *backward(upstream)

    compiled: Callable[..., Sequence[Tensor]] = jax.jit(with_gradients)
    return compiled


def _agree(found: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> bool:
    """A NaN agrees with nothing."""
    pairs = zip(found, map(np.asarray, expected), strict=True)
    return all(
        np.abs(np.asarray(own, np.float32) - exact).max() <= tolerance * np.abs(exact).max()
        for own, exact in pairs
    )


def _microseconds(run: Callable[[], object]) -> int:
    """The least of a few timings. The first may include compiling."""
    least = math.inf
    for _ in range(TIMINGS):
        started = time.perf_counter()
        jax.block_until_ready([run() for _ in range(CALLS_IN_A_TIMING)])
        least = min(least, time.perf_counter() - started)
    return math.ceil(1e6 * least / CALLS_IN_A_TIMING)
