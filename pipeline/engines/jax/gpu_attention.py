"""Flash attention for GPUs, with packed documents and a window: https://arxiv.org/abs/2307.08691

Each program of the grid owns one block of queries, or of keys, and loops over the blocks of the
other side that it can see. Blocks outside the window or in other documents are never loaded, and
the mask is worked out in registers. No two programs write to one place, so results are repeatable.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import pallas as pl

from pipeline.tensor import Tensor

INNER_BLOCK = 64  # The tokens of the other side that one pass of a loop takes.
BLOCKED = -1e30  # It is finite, so that a block which a query cannot see makes no NaN.
LOG2_E = math.log2(math.e)  # A GPU has an instruction for powers of 2.


class Reach(NamedTuple):
    """How far a token sees towards the start of its row, and towards the end."""

    back: int
    ahead: int


class Tiling(NamedTuple):
    block: int
    reach: Reach  # Of a query.
    saved_as: str  # The name by which a remat policy can keep the results.
    interpret: bool


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def flash_attention(
    tiling: Tiling, query: Tensor, key: Tensor, value: Tensor, segment_ids: Tensor
) -> Tensor:
    """The tensors are [rows, heads, length, size], and the size is a power of 2."""
    return _forward(tiling, query, key, value, segment_ids)[0]


def visible_blocks(segment_ids: Tensor, block: int, reach: Reach) -> tuple[Tensor, Tensor]:
    """Return where each block's loop starts and stops, in inner blocks, as [rows, blocks]."""
    rows, length = segment_ids.shape
    # Padding comes last in a row, so as the highest id it does not widen a block's range.
    ids = jnp.where(segment_ids < 0, np.iinfo(np.int32).max, segment_ids)
    own, inner = ids.reshape(rows, -1, 1, block), ids.reshape(rows, 1, -1, INNER_BLOCK)
    meets = (own.min(3) <= inner.max(3)) & (inner.min(3) <= own.max(3))
    ahead = np.arange(0, length, INNER_BLOCK) - np.arange(0, length, block)[:, None]
    meets &= (ahead + INNER_BLOCK > -reach.back) & (ahead < block + reach.ahead)
    return meets.argmax(2), meets.shape[2] - meets[..., ::-1].argmax(2)


def _forward(
    tiling: Tiling, query: Tensor, key: Tensor, value: Tensor, segment_ids: Tensor
) -> tuple[Tensor, tuple[Tensor, ...]]:
    by_query = jax.ShapeDtypeStruct(query.shape[:3], jnp.float32)
    results = _launch(_mix, tiling, segment_ids, [query], [key, value], [query, by_query])
    mixed, log_totals = (checkpoint_name(x, tiling.saved_as) for x in results)
    return mixed, (query, key, value, segment_ids, mixed, log_totals)


def _backward(tiling: Tiling, saved: tuple[Tensor, ...], upstream: Tensor) -> tuple[Tensor, ...]:
    query, key, value, segment_ids, mixed, log_totals = saved
    common = jnp.sum(upstream.astype(jnp.float32) * mixed.astype(jnp.float32), 3)
    of_queries, of_keys = [query, upstream, log_totals, common], [key, value]
    (to_query,) = _launch(_query_gradient, tiling, segment_ids, of_queries, of_keys, [query])
    from_keys = tiling._replace(reach=Reach(tiling.reach.ahead, tiling.reach.back))
    to_key, to_value = _launch(_key_gradients, from_keys, segment_ids, of_keys, of_queries, of_keys)
    return to_query, to_key, to_value, None


flash_attention.defvjp(_forward, _backward)

# Takes a loop's body and its first carry. The body gets the carry, the mask of
# [block, INNER_BLOCK], and one inner block of each tensor of the other side.
Loop = Callable[[Callable[..., Tensor], Tensor], Tensor]


def _mix(loop: Loop, query: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weighted mean of the values, and the base-2 logarithm of the softmax's total."""

    def add(so_far: Tensor, visible: Tensor, key: Tensor, value: Tensor) -> Tensor:
        sums, total, highest = so_far
        scores = _scores(query, key, visible)
        new_highest = jnp.maximum(highest, scores.max(1))
        weights, shrink = jnp.exp2(scores - new_highest[:, None]), jnp.exp2(highest - new_highest)
        sums = sums * shrink[:, None] + _product(weights, value)
        return sums, total * shrink + weights.sum(1), new_highest

    zeros = jnp.zeros(len(query), jnp.float32)
    sums, total, highest = loop(add, (jnp.zeros(query.shape, jnp.float32), zeros, zeros + BLOCKED))
    return sums / total[:, None], highest + jnp.log2(total)


def _query_gradient(
    loop: Loop, query: Tensor, upstream: Tensor, log_totals: Tensor, common: Tensor
) -> tuple[Tensor]:
    def add(to_query: Tensor, visible: Tensor, key: Tensor, value: Tensor) -> Tensor:
        weights = jnp.exp2(_scores(query, key, visible) - log_totals[:, None])
        return to_query + _product(weights * (_product(upstream, value.T) - common[:, None]), key)

    return (loop(add, jnp.zeros(query.shape, jnp.float32)),)


def _key_gradients(loop: Loop, key: Tensor, value: Tensor) -> Tensor:
    def add(so_far: Tensor, visible: Tensor, *of_queries: Tensor) -> Tensor:
        query, upstream, log_totals, common = of_queries
        weights = jnp.exp2(_scores(key, query, visible) - log_totals[None])  # [keys, queries]
        to_scores = weights * (_product(value, upstream.T) - common[None])
        return so_far[0] + _product(to_scores, query), so_far[1] + _product(weights, upstream)

    return loop(add, (jnp.zeros(key.shape, jnp.float32),) * 2)


def _scores(own: Tensor, other: Tensor, visible: Tensor) -> Tensor:
    return jnp.where(visible, _product(own, other.T) * LOG2_E, BLOCKED)


def _product(left: Tensor, right: Tensor) -> Tensor:
    return jnp.dot(left.astype(right.dtype), right, preferred_element_type=jnp.float32)


def _launch(
    work: Callable[..., Sequence[Tensor]],
    tiling: Tiling,
    segment_ids: Tensor,
    own: Sequence[Tensor],
    others: Sequence[Tensor],
    like: Sequence[Tensor],
) -> Sequence[Tensor]:
    """Call `work` on each block of `own`, with a loop over `others`. Its results are `like`."""
    from jax.experimental.pallas import triton

    (rows, heads, length, _), block, reach = own[0].shape, tiling.block, tiling.reach

    def kernel(ids: Tensor, starts: Tensor, stops: Tensor, *refs: Tensor) -> None:
        number = pl.program_id(0)
        own_ids, places = ids[pl.ds(number * block, block)], number * block + jnp.arange(block)

        def loop(add: Callable[..., Tensor], first: Tensor) -> Tensor:
            def body(index: Tensor, so_far: Tensor) -> Tensor:
                part = pl.ds(index * INNER_BLOCK, INNER_BLOCK)
                visible = own_ids[:, None] == ids[part][None]
                if min(reach) < length:
                    ahead = (index * INNER_BLOCK + jnp.arange(INNER_BLOCK))[None] - places[:, None]
                    visible &= (ahead >= -reach.back) & (ahead <= reach.ahead)
                return add(so_far, visible, *(ref[part] for ref in refs[len(own) : -len(like)]))

            return jax.lax.fori_loop(starts[number], stops[number], body, first)

        results = work(loop, *(ref[...] for ref in refs[: len(own)]))
        for ref, result in zip(refs[-len(like) :], results, strict=True):
            ref[...] = result.astype(ref.dtype)

    def of_row(x: Tensor) -> pl.BlockSpec:
        return pl.BlockSpec((None, x.shape[1]), lambda number, head, row: (row, 0))

    def of_head(x: Tensor, is_own: bool) -> pl.BlockSpec:
        return pl.BlockSpec(
            (None, None, block if is_own else length, *x.shape[3:]),
            lambda number, head, row: (row, head, number if is_own else 0, 0)[: len(x.shape)],
        )

    by_row = segment_ids, *visible_blocks(segment_ids, block, reach)
    in_specs = [*map(of_row, by_row), *(of_head(x, True) for x in own)]
    results: Sequence[Tensor] = pl.pallas_call(
        kernel,
        out_shape=[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in like],
        grid=(length // block, heads, rows),
        in_specs=in_specs + [of_head(x, False) for x in others],
        out_specs=[of_head(x, True) for x in like],
        compiler_params=triton.CompilerParams(num_warps=block // 16, num_stages=3),
        interpret=tiling.interpret,
        name=f"attention{work.__name__}",
    )(*by_row, *own, *others)
    return results
