"""Attention kernels that never hold a row's scores: https://arxiv.org/abs/2205.14135

Tensors come and go as [rows, heads, size, length], and the query is already scaled. With
`interpret`, JAX works out the same call on any device.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pipeline.models.kernels import Dropout
from pipeline.tensor import Tensor

SAVED_AS = "attention"  # A remat policy that keeps this name need not run a kernel twice.
PADDING_ID = -2  # No token of a row has it.
SPLASH_BLOCKS, SPLASH_COMPUTE_BLOCK = (1024, 512, 256, 128), 512
MOST_FUSED_BLOCKS = 8


class LayerKind(NamedTuple):
    """All that decides which form of attention is fastest."""

    heads: int
    size: int
    length: int
    window: int | None
    is_causal: bool
    dtype: str
    dropout: float = 0.0

    @property
    def reach(self) -> tuple[int, int]:
        """How far a query sees towards the start of its row, and towards the end."""
        if self.is_causal:
            return self.length if self.window is None else self.window - 1, 0
        return (self.length,) * 2 if self.window is None else (self.window,) * 2

    @property
    def layers(self) -> str:
        return "global layers" if self.window is None else "local layers"

    @property
    def key(self) -> str:
        """The name under which a run stores its choice. Stored names have no dropout of 0."""
        return "/".join(map(str, self if self.dropout else self[:-1]))


class Kernel(NamedTuple):
    name: str
    # The sizes worth trying, the likeliest first. There are none for a kind that it cannot do.
    blocks: Callable[[LayerKind], tuple[int, ...]]
    # It takes a kind, a block size, `interpret`, three of [rows, heads, length, size], the ids, and
    # the dropout keys if there are any.
    function: Callable[..., Tensor]

    def attend(
        self,
        kind: LayerKind,
        block: int,
        *tensors: Tensor,
        dropout: Dropout | None = None,
        interpret: bool = False,
    ) -> Tensor:
        """Take the query, key, value and segment ids. Rows are padded to whole blocks."""
        *by_head, segment_ids = tensors
        extra, keys = (0, -kind.length % block), [dropout.keys] if dropout else []
        padded = (jnp.pad(x.swapaxes(2, 3), [(0, 0), (0, 0), extra, (0, 0)]) for x in by_head)
        segment_ids = jnp.pad(segment_ids, [(0, 0), extra], constant_values=PADDING_ID)
        mixed = self.function(kind, block, interpret, *padded, segment_ids, *keys)
        return mixed[:, :, : kind.length].swapaxes(2, 3)


def _splash_blocks(kind: LayerKind) -> tuple[int, ...]:
    """A local layer computes each block that its window touches, so its blocks must be small."""
    if kind.dropout:
        return ()
    padded = -(-kind.length // SPLASH_BLOCKS[-1]) * SPLASH_BLOCKS[-1]
    most = padded if kind.window is None else max(sum(kind.reach), SPLASH_BLOCKS[-1])
    return tuple(size for size in SPLASH_BLOCKS if size <= most and padded % size == 0)[:2]


def splash_kernel(kind: LayerKind, block: int, length: int, interpret: bool = False) -> Tensor:
    from jax.experimental.pallas.ops.tpu import splash_attention as tpu

    shape = length, length
    if kind.window is None:
        mask = tpu.CausalMask(shape) if kind.is_causal else tpu.FullMask(shape)
    else:
        mask = tpu.LocalMask(shape, kind.reach, 0)
    sizes = dict.fromkeys(("block_q", "block_kv", "block_q_dkv", "block_kv_dkv"), block)
    sizes |= dict.fromkeys(
        ("block_kv_compute", "block_kv_dkv_compute"), min(block, SPLASH_COMPUTE_BLOCK)
    )
    # The fused backward pass writes the queries' whole gradient once for each block of keys.
    is_fused = length // block <= MOST_FUSED_BLOCKS
    sizes |= {} if is_fused else {"block_q_dq": block, "block_kv_dq": block}
    return tpu.make_splash_mha_single_device(
        tpu.MultiHeadMask([mask] * kind.heads),
        block_sizes=tpu.BlockSizes(**sizes, use_fused_bwd_kernel=is_fused),
        residual_checkpoint_name=SAVED_AS,
        interpret=interpret,
    )


def _splash(kind: LayerKind, block: int, interpret: bool, *tensors: Tensor) -> Tensor:
    from jax.experimental.pallas.ops.tpu.splash_attention import SegmentIds

    kernel = splash_kernel(kind, block, tensors[0].shape[2], interpret)
    return jax.vmap(lambda q, k, v, ids: kernel(q, k, v, SegmentIds(ids, ids)))(*tensors)


def _flash(kind: LayerKind, block: int, interpret: bool, *tensors: Tensor) -> Tensor:
    from pipeline.engines.jax.gpu_attention import Reach, Rows, Tiling, flash_attention

    by_head, segment_ids = tensors[:3], tensors[3]
    keys = tensors[4] if kind.dropout else jnp.zeros(len(segment_ids), jnp.uint32)
    size = max(1 << (kind.size - 1).bit_length(), 16)  # Triton's tiles are powers of 2.
    padded = (jnp.pad(x.swapaxes(1, 2), [(0, 0)] * 3 + [(0, size - kind.size)]) for x in by_head)
    tiling = Tiling(block, Reach(*kind.reach), kind.dropout, kind.length, SAVED_AS, interpret)
    mixed = flash_attention(tiling, *padded, Rows(segment_ids, keys[:, None]))
    return mixed[..., : kind.size].swapaxes(1, 2)


def _flash_blocks(kind: LayerKind) -> tuple[int, ...]:
    """On an H100 the larger block wins only where a query sees thousands of keys."""
    return (128, 64) if kind.window is None and kind.length > 1024 else (64,)


KERNELS = {
    "tpu": Kernel("splash", _splash_blocks, _splash),
    "gpu": Kernel("flash", _flash_blocks, _flash),
}
