"""Where an engine may put a faster form of an operation, for one kind of device."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

from pipeline.tensor import Tensor

Function = Callable[..., Tensor]
Product = Callable[[Tensor, Tensor], Tensor]  # Of an input, and a weight of [outputs, inputs].


class Dropout(NamedTuple):
    rate: float
    keys: Tensor  # [rows]


# Takes query, key, value, segment ids, a window, whether it is causal, and any dropout. It returns
# None for what it cannot do.
Attention = Callable[
    [Tensor, Tensor, Tensor, Tensor, int | None, bool, Dropout | None], Tensor | None
]


class Kernels(NamedTuple):
    attention: Attention | None = None  # Offered what has no bias and a query everywhere.
    project: Product | None = None  # [rows, length, inputs] to [rows, length, outputs]
    to_heads: Product | None = None  # [rows, length, inputs] to [rows, outputs, length]
    from_heads: Product | None = None  # [rows, inputs, length] to [rows, length, outputs]
    match: Product | None = None  # Queries and keys, as [..., size, length], to their scores.
    fork: Function | None = None  # The identity, on a tensor that several products will read.
    spread: Product | None = None  # A vector to the shape of the second, along its last axis.
    pick: Product | None = None  # [..., classes] and [...] to [...]; a label of -1 may pick any.
    # If it is set, bfloat16 is for the operands of products alone, and all else is float32.
    matmul: Product | None = None  # Of two stacks of matrices; with None, of one and its transpose.
    remat: Callable[[Function], Function] | None = None  # Makes a block keep less for its gradient.
    scan: Function | None = None  # As `jax.lax.scan`. With it, blocks that repeat run as a loop.


_NONE = Kernels()
_current = ContextVar("kernels", default=_NONE)


def current_kernels() -> Kernels:
    return _current.get()


@contextlib.contextmanager
def using(kernels: Kernels) -> Iterator[None]:
    token = _current.set(kernels)
    try:
        yield
    finally:
        _current.reset(token)
