"""Attention that stays inside a document, computed in blocks when rows are long.

Scaled dot-product attention is from https://arxiv.org/abs/1706.03762, and the banded form of a
sliding window from Longformer, https://arxiv.org/abs/2004.05150.
"""

import functools

import keras
from keras import ops

from pipeline.models.kernels import Dropout, current_kernels
from pipeline.models.layers.core import (
    at_targets,
    custom_gradient,
    dropout_mask,
    is_bfloat16,
    subkeys,
)
from pipeline.tensor import Tensor

BLOCKED = -1e9  # Finite, so that no row's softmax is ever NaN.
SCORES_AT_ONCE = 1 << 22  # For one head of one row. More are computed in blocks, and recomputed.
CAUSAL_BLOCK = 256  # Queries that are taken together, without the keys that come after them all.


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    segment_ids: Tensor,
    target_positions: Tensor | None,
    rate: float,
    keys: Tensor | None,
    window: int | None = None,
    bias: Tensor | None = None,
    is_causal: bool = False,
) -> Tensor:
    """Return the shape of `query`: [rows, heads, size, queries].

    `key` and `value` are [rows, heads, size, length]. The queries are at `target_positions`, or
    else everywhere. With a `window`, a token sees that many others on each side; if it `is_causal`,
    that many up to itself. `rate` and `keys` are dropout's. `bias` is added to the scores:
    [rows or 1, heads, queries, length].
    """
    rows, _, size, queries = ops.shape(query)
    length = ops.shape(key)[3]
    fixed = isinstance(length, int)  # In a SavedModel it is not.
    query = query * size**-0.5
    if fixed and window is not None and window >= length - (not is_causal):
        window = None
    kernel = current_kernels().attention
    drops = keys is not None and bool(rate)
    # A kernel must drop the same scores as the code below, where each band or block has its keys.
    is_one_block = fixed and window is None and not is_causal and length**2 <= SCORES_AT_ONCE
    if kernel and target_positions is None and bias is None and (not drops or is_one_block):
        dropout = Dropout(rate, subkeys(keys, 0)) if drops else None
        fused = kernel(query, key, value, segment_ids, window, is_causal, dropout)
        if fused is not None:
            return fused
    if (
        fixed
        and window
        and target_positions is None
        and length >= 8 * window
        and length % (2 * window) == 0
    ):
        return _attend_in_bands(query, key, value, segment_ids, rate, keys, window, is_causal)
    query_positions = (
        ops.broadcast_to(ops.arange(length), (rows, length))
        if target_positions is None
        else target_positions
    )
    query_segments = at_targets(segment_ids, target_positions)

    def block(
        start: int, stop: int, query: Tensor, key: Tensor, value: Tensor, *bias: Tensor
    ) -> Tensor:
        seen = key.shape[3] if fixed else length
        visible = query_segments[:, start:stop, None] == segment_ids[:, None, :seen]
        if window is not None or is_causal:
            behind = query_positions[:, start:stop, None] - ops.arange(seen)
            visible &= _is_in_reach(behind, window, is_causal)
        return _mix(query, key, value, visible, rate, subkeys(keys, start), *bias)

    biases = [] if bias is None else [bias]
    if not fixed:
        return block(0, length, query, key, value, *biases)
    step, skips = max(SCORES_AT_ONCE // length, 1), is_causal and target_positions is None
    wrap = keras.remat if queries > step else lambda function: function
    step, blocks = min(step, CAUSAL_BLOCK) if skips else step, []
    for at in range(0, queries, step):
        own, seen = slice(at, at + step), slice(at + step if skips else None)
        parts = query[..., own], key[..., seen], value[..., seen]
        own_biases = (b[:, :, own, seen] for b in biases)
        blocks.append(wrap(functools.partial(block, at, at + step))(*parts, *own_biases))
    return ops.concatenate(blocks, 3)


def attend_to(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    visible: Tensor,
    rate: float = 0.0,
    keys: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """Attend to the keys of another sequence. `visible` is [rows or 1, queries, length]."""
    return _mix(query * query.shape[2] ** -0.5, key, value, visible, rate, keys, bias)


def _is_in_reach(behind: Tensor, window: int | None, is_causal: bool) -> Tensor:
    """`behind` is the query's place minus the key's."""
    if not is_causal:
        return ops.abs(behind) <= window
    return behind >= 0 if window is None else (behind >= 0) & (behind < window)


def _plain_match(query: Tensor, key: Tensor) -> Tensor:
    return ops.einsum("bhdq,bhdk->bhqk", query, key)


def _mix(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    visible: Tensor,
    rate: float,
    keys: Tensor | None,
    bias: Tensor | None = None,
) -> Tensor:
    scores = (current_kernels().match or _plain_match)(query, key)
    if bias is not None:
        scores += ops.cast(bias, scores.dtype)
    scores += ops.cast(ops.where(visible, 0.0, BLOCKED), scores.dtype)[:, None]
    weights = ops.exp(scores - ops.stop_gradient(ops.max(scores, -1, keepdims=True)))
    mask = dropout_mask(tuple(weights.shape), rate, keys) if keys is not None and rate else None
    return _weighted_mean(value, weights, mask, rate)


def _weighted_mean(value: Tensor, weights: Tensor, mask: Tensor | None, rate: float) -> Tensor:
    """Dividing after the product touches `size` numbers a query, where before it is `length`."""
    match = current_kernels().match or _plain_match

    def product(value: Tensor, weights: Tensor) -> Tensor:
        return ops.einsum("bhdk,bhqk->bhdq", value, weights)

    @custom_gradient
    def weighted_mean(value: Tensor, weights: Tensor, *masks: Tensor) -> tuple[Tensor, object]:
        """The mask is an argument, because under remat this may close over no tensor."""

        def dropped(x: Tensor) -> Tensor:
            return ops.where(masks[0], x, ops.zeros_like(x)) if masks else x

        if is_bfloat16(value):
            # A TPU adds up the weights fastest in its matrix unit, against a row of ones.
            padded = ops.pad(value, [(0, 0), (0, 0), (0, 1), (0, 0)], constant_values=1)
            both = product(padded, weights)
            sums = both[:, :, :-1] if mask is None else product(value, dropped(weights))
            total = ops.cast(both[:, :, -1:], "float32")
        else:
            sums, total = product(value, dropped(weights)), ops.sum(weights, -1)[:, :, None]
        survivors = 1 if mask is None else 1 - rate
        share = ops.cast(1 / (total * survivors), value.dtype)
        mean = sums * share

        def gradient(upstream: Tensor) -> tuple[Tensor, ...]:
            upstream *= share
            common = ops.sum(ops.cast(upstream, "float32") * ops.cast(mean, "float32"), 2)
            own = dropped(match(upstream, value))
            to_value = ops.einsum("bhdq,bhqk->bhdk", upstream, dropped(weights))
            to_weights = own - ops.cast(common * survivors, own.dtype)[..., None]
            return to_value, to_weights, *[None] * len(masks)

        return mean, gradient

    return weighted_mean(value, weights, *([] if mask is None else [mask]))


def _attend_in_bands(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    segment_ids: Tensor,
    rate: float,
    keys: Tensor | None,
    window: int,
    is_causal: bool,
) -> Tensor:
    """Each band of queries meets only the keys in its window, so the cost is linear in length."""
    rows, heads, size, length = query.shape
    band = 2 * window
    bands = length // band

    def banded(x: Tensor) -> Tensor:
        """[rows, heads, size, length] to [rows * bands, heads, size, band]."""
        x = ops.transpose(ops.reshape(x, (*x.shape[:3], bands, band)), (0, 3, 1, 2, 4))
        return ops.reshape(x, (rows * bands, *x.shape[2:]))

    def widened(x: Tensor, outside: int = 0) -> Tensor:
        x = ops.pad(x, [(0, 0)] * 3 + [(window, window)], constant_values=outside)
        return ops.concatenate([banded(x[..., :length]), banded(x[..., band:])], 3)

    segment_ids = segment_ids[:, None, None]
    behind = ops.arange(band)[:, None] + window - ops.arange(2 * band)
    near = _is_in_reach(behind, window, is_causal)
    visible = near & (banded(segment_ids)[:, 0, 0, :, None] == widened(segment_ids, -2)[:, 0])
    if keys is not None:
        keys = ops.reshape(subkeys(keys[:, None], ops.arange(bands)), (-1,))
    mixed = _mix(banded(query), widened(key), widened(value), visible, rate, keys)
    mixed = ops.transpose(ops.reshape(mixed, (rows, bands, heads, size, band)), (0, 2, 3, 1, 4))
    return ops.reshape(mixed, query.shape)


def by_distance(x: Tensor) -> Tensor:
    """[..., length, 2 * length] to [..., length, length], with no gather, which a TPU is slow at.

    Entry (i, j) is what row i holds at length - 1 + j - i.
    """
    *outer, length, _ = ops.shape(x)
    flat = ops.reshape(x, (*outer, 2 * length * length))[..., length - 1 : -1]
    return ops.reshape(flat, (*outer, length, 2 * length - 1))[..., :length]
