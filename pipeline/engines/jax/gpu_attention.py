"""Flash attention for GPUs, with packed documents and a window: https://arxiv.org/abs/2307.08691

Each program of the grid owns one block of queries, or of keys, and loops over the blocks of the
other side that it can see. Blocks outside the window or in other documents are never loaded, and
masks are worked out in registers. No two programs write to one place, so results are repeatable.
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

from pipeline.models.layers.core import survives_dropout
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
    dropout: float
    unpadded_length: int  # Dropout numbers the scores by it, as plain attention does.
    saved_as: str  # The name by which a remat policy can keep the results.
    interpret: bool


class Rows(NamedTuple):
    segment_ids: Tensor  # [rows, length]
    dropout_keys: Tensor  # [rows, 1]


class Masks(NamedTuple):
    """Those of one pass of a loop, as [block, INNER_BLOCK]."""

    visible: Tensor
    dropout: Callable[[Tensor], Tensor]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def flash_attention(
    tiling: Tiling, query: Tensor, key: Tensor, value: Tensor, rows: Rows
) -> Tensor:
    """The tensors are [rows, length, heads, size], and the size is a power of 2."""
    return _forward(tiling, query, key, value, rows)[0]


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
    tiling: Tiling, query: Tensor, key: Tensor, value: Tensor, rows: Rows
) -> tuple[Tensor, tuple[Tensor, ...]]:
    count, length, heads, _ = query.shape
    by_query = jax.ShapeDtypeStruct((count, heads, length), jnp.float32)
    results = _launch(_mix, tiling, rows, [query], [key, value], [query, by_query])
    mixed, log_totals = (checkpoint_name(x, tiling.saved_as) for x in results)
    return mixed, (query, key, value, rows, mixed, log_totals)


def _backward(tiling: Tiling, saved: tuple[Tensor, ...], upstream: Tensor) -> tuple[Tensor, ...]:
    query, key, value, rows, mixed, log_totals = saved
    of_queries, of_keys = [query, upstream, log_totals], [key, value]
    to_query, common = _launch(
        _query_gradient, tiling, rows, [*of_queries, mixed], of_keys, [query, log_totals]
    )
    to_key, to_value = _launch(
        _key_gradients, tiling, rows, of_keys, [*of_queries, common], of_keys, owns_keys=True
    )
    return to_query, to_key, to_value, None


flash_attention.defvjp(_forward, _backward)

# Takes a loop's body and its first carry. The body gets the carry, the `Masks`, and one inner
# block of each tensor of the other side.
Loop = Callable[[Callable[..., Tensor], Tensor], Tensor]


def _mix(loop: Loop, query: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weighted mean of the values, and the base-2 logarithm of the softmax's total."""

    def add(so_far: Tensor, masks: Masks, key: Tensor, value: Tensor) -> Tensor:
        sums, total, highest = so_far
        scores = _scores(query, key, masks.visible)
        new_highest = jnp.maximum(highest, scores.max(1))
        weights, shrink = jnp.exp2(scores - new_highest[:, None]), jnp.exp2(highest - new_highest)
        sums = sums * shrink[:, None] + _product(masks.dropout(weights), value)
        return sums, total * shrink + weights.sum(1), new_highest

    zeros = jnp.zeros(len(query), jnp.float32)
    sums, total, highest = loop(add, (jnp.zeros(query.shape, jnp.float32), zeros, zeros + BLOCKED))
    return sums / total[:, None], highest + jnp.log2(total)


def _query_gradient(
    loop: Loop, query: Tensor, upstream: Tensor, log_totals: Tensor, mixed: Tensor
) -> tuple[Tensor, Tensor]:
    """Return also the term that the gradients of a query's scores have in common."""
    common = jnp.sum(upstream.astype(jnp.float32) * mixed.astype(jnp.float32), 1)

    def add(to_query: Tensor, masks: Masks, key: Tensor, value: Tensor) -> Tensor:
        weights = jnp.exp2(_scores(query, key, masks.visible) - log_totals[:, None])
        to_weights = masks.dropout(_product(upstream, value.T))
        return to_query + _product(weights * (to_weights - common[:, None]), key)

    return loop(add, jnp.zeros(query.shape, jnp.float32)), common


def _key_gradients(loop: Loop, key: Tensor, value: Tensor) -> Tensor:
    def add(so_far: Tensor, masks: Masks, *of_queries: Tensor) -> Tensor:
        query, upstream, log_totals, common = of_queries
        weights = jnp.exp2(_scores(key, query, masks.visible) - log_totals[None])  # [keys, queries]
        to_scores = weights * (masks.dropout(_product(value, upstream.T)) - common[None])
        to_key, to_value = _product(to_scores, query), _product(masks.dropout(weights), upstream)
        return so_far[0] + to_key, so_far[1] + to_value

    return loop(add, (jnp.zeros(key.shape, jnp.float32),) * 2)


def _scores(own: Tensor, other: Tensor, visible: Tensor) -> Tensor:
    return jnp.where(visible, _product(own, other.T) * LOG2_E, BLOCKED)


def _product(left: Tensor, right: Tensor) -> Tensor:
    return jnp.dot(left.astype(right.dtype), right, preferred_element_type=jnp.float32)


def _dropout(
    tiling: Tiling, key: Tensor, head: Tensor, queries: Tensor, keys: Tensor
) -> Callable[[Tensor], Tensor]:
    """`queries` and `keys` are places in the row."""
    rate, length = tiling.dropout, tiling.unpadded_length
    if not rate:
        return lambda x: x
    survives = survives_dropout((head * length + queries) * length + keys, rate, key)
    return lambda x: jnp.where(survives, x * (1 / (1 - rate)), 0.0)


def _launch(
    work: Callable[..., Sequence[Tensor]],
    tiling: Tiling,
    rows: Rows,
    own: Sequence[Tensor],
    others: Sequence[Tensor],
    like: Sequence[Tensor],
    owns_keys: bool = False,
) -> Sequence[Tensor]:
    """Call `work` on each block of `own`, with a loop over `others`. Its results are `like`."""
    from jax.experimental.pallas import triton

    (count, length, heads, _), block = own[0].shape, tiling.block
    reach = Reach(*reversed(tiling.reach)) if owns_keys else tiling.reach

    def kernel(ids: Tensor, key: Tensor, starts: Tensor, stops: Tensor, *refs: Tensor) -> None:
        number, head = pl.program_id(0), pl.program_id(1)
        own_ids = ids[pl.ds(number * block, block)][:, None]
        places = (number * block + jnp.arange(block))[:, None]

        def loop(add: Callable[..., Tensor], first: Tensor) -> Tensor:
            def body(index: Tensor, so_far: Tensor) -> Tensor:
                part = pl.ds(index * INNER_BLOCK, INNER_BLOCK)
                inner = (index * INNER_BLOCK + jnp.arange(INNER_BLOCK))[None]
                visible = own_ids == ids[part][None]
                if min(reach) < length:
                    visible &= (inner - places >= -reach.back) & (inner - places <= reach.ahead)
                sides = (inner, places) if owns_keys else (places, inner)
                masks = Masks(visible, _dropout(tiling, key[0], head, *sides))
                return add(so_far, masks, *(ref[part] for ref in refs[len(own) : -len(like)]))

            return jax.lax.fori_loop(starts[number], stops[number], body, first)

        results = work(loop, *(ref[...] for ref in refs[: len(own)]))
        for ref, result in zip(refs[-len(like) :], results, strict=True):
            ref[...] = result.astype(ref.dtype)

    def of_row(x: Tensor) -> pl.BlockSpec:
        return pl.BlockSpec((None, x.shape[1]), lambda number, head, row: (row, 0))

    def of_head(x: Tensor, is_own: bool) -> pl.BlockSpec:
        """A tensor with one number for each query is [rows, heads, length]."""
        tokens = block if is_own else length
        if len(x.shape) == 3:
            return pl.BlockSpec((None, None, tokens), lambda n, head, row: (row, head, n * is_own))
        shape = None, tokens, None, x.shape[3]
        return pl.BlockSpec(shape, lambda n, head, row: (row, n * is_own, head, 0))

    by_row = *rows, *visible_blocks(rows.segment_ids, block, reach)
    in_specs = [*map(of_row, by_row), *(of_head(x, True) for x in own)]
    results: Sequence[Tensor] = pl.pallas_call(
        kernel,
        out_shape=[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in like],
        grid=(length // block, heads, count),
        in_specs=in_specs + [of_head(x, False) for x in others],
        out_specs=[of_head(x, True) for x in like],
        compiler_params=triton.CompilerParams(num_warps=4, num_stages=3),
        interpret=tiling.interpret,
        name=f"attention{work.__name__}",
    )(*by_row, *own, *others)
    return results
