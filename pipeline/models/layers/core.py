"""The layers that families share. Weights are float32 and have transformers' shapes."""

import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import cast

import keras
from keras import ops

from pipeline.models.kernels import current_kernels
from pipeline.models.plans import Initializer
from pipeline.prng import as_uint32, fold_in
from pipeline.tensor import Tensor


def holding(
    variables: Iterable[keras.Variable], values: Iterable[Tensor]
) -> AbstractContextManager[object]:
    scope = keras.StatelessScope(
        list(zip(variables, values, strict=True)), initialize_variables=False
    )
    return cast(AbstractContextManager[object], scope)


class Layer(keras.layers.Layer):  # type: ignore[misc]
    """Declares its weights in `__init__`, and does its own casting.

    A weight has a shape and no memory. `holding` lends it a value, so calling a layer is pure.
    """

    def __init__(self, dtype: str) -> None:
        super().__init__(dtype=dtype, autocast=False)
        self.built = True

    def new_weight(self, *shape: int) -> keras.Variable:
        with holding((), ()):
            return self.add_weight(shape, "zeros", "float32", autocast=False)

    def to_compute_dtype(self, value: Tensor) -> Tensor:
        dtype = "float32" if current_kernels().matmul else self.compute_dtype
        return ops.cast(ops.convert_to_tensor(value), dtype)


class Dense(Layer):
    """[rows, length, inputs] to [rows, length, outputs]. The weight is [outputs, inputs]."""

    def __init__(
        self, inputs: int, outputs: int, bias: bool, initializer: Initializer, dtype: str
    ) -> None:
        super().__init__(dtype)
        self.initializer = initializer
        self.weight = self.new_weight(outputs, inputs)
        self.bias = self.new_weight(outputs) if bias else None

    def call(self, x: Tensor) -> Tensor:
        return project(x, *self.parts(1)[0])

    def matrix(self) -> Tensor:
        return self.to_compute_dtype(self.weight)

    def parts(self, count: int) -> list[tuple[Tensor, Tensor | None]]:
        """Weights and biases, cut by outputs: transformers stores some projections as one."""
        weights = ops.split(self.matrix(), count)
        biases = (
            [None] * count
            if self.bias is None
            else ops.split(self.to_compute_dtype(self.bias), count)
        )
        return list(zip(weights, biases, strict=True))

    def to_heads(self, x: Tensor, heads: int) -> Tensor:
        return to_heads(x, *self.parts(1)[0], heads)

    def from_heads(self, x: Tensor) -> Tensor:
        return from_heads(x, *self.parts(1)[0])


class TransposedDense(Dense):
    """The weight is [inputs, outputs], as transformers' Conv1D stores it."""

    def __init__(self, inputs: int, outputs: int, initializer: Initializer, dtype: str) -> None:
        super().__init__(outputs, inputs, False, initializer, dtype)
        self.bias = self.new_weight(outputs)

    def matrix(self) -> Tensor:
        return ops.transpose(super().matrix())


class Embedding(Layer):
    """Ids of any shape to [..., width]."""

    def __init__(self, count: int, width: int, initializer: Initializer, dtype: str) -> None:
        super().__init__(dtype)
        self.initializer = initializer
        self.weight = self.new_weight(count, width)

    def call(self, ids: Tensor) -> Tensor:
        return ops.take(self.weight, ids, axis=0)


class Parameter(Layer):
    """A weight that transformers holds by itself, so that its name does not end in `.weight`."""

    def __init__(self, *shape: int) -> None:
        super().__init__("float32")
        self.weight = self.new_weight(*shape)


class LayerNorm(Layer):
    """Normalises the last axis of [..., width], in float32: https://arxiv.org/abs/1607.06450"""

    centres = True

    def __init__(self, width: int, epsilon: float, bias: bool, dtype: str) -> None:
        super().__init__(dtype)
        self._epsilon = epsilon
        self.weight = self.new_weight(width)
        self.bias = self.new_weight(width) if bias else None

    def call(self, x: Tensor) -> Tensor:
        y = _standardise(x, self._epsilon, self.centres) * spread(self.weight, x)
        y, fork = self.to_compute_dtype(_plus(y, self.bias)), current_kernels().fork
        return fork(y) if fork else y


class RMSNorm(LayerNorm):
    """It scales without centring: https://arxiv.org/abs/1910.07467"""

    centres = False


def custom_gradient(function: Callable[..., tuple[Tensor, object]]) -> Callable[..., Tensor]:
    """`function` returns its result, and a function that gives its gradients."""
    return cast(Callable[..., Tensor], ops.custom_gradient(function))


def _standardise(x: Tensor, epsilon: float, centres: bool) -> Tensor:
    """Give `x` mean 0 and variance 1, in float32. The derived gradient would be slower."""

    def mean(values: Tensor) -> Tensor:
        return ops.mean(values, -1, keepdims=True)

    @custom_gradient
    def standardise(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        exact = ops.cast(x, "float32")
        centre = mean(exact) if centres else 0.0
        if is_bfloat16(x):  # In one pass. What float32 loses here, the input never had.
            variance = ops.relu(mean(ops.square(exact)) - ops.square(centre))
        else:
            variance = mean(ops.square(exact - centre))
        scale = ops.rsqrt(variance + epsilon)
        y = (exact - centre) * scale

        def gradient(upstream: Tensor) -> Tensor:
            centred = upstream - mean(upstream) if centres else upstream
            return ops.cast(scale * (centred - y * mean(upstream * y)), x.dtype)

        return y, gradient

    return standardise(x)


def is_bfloat16(x: Tensor) -> bool:
    return str(keras.backend.standardize_dtype(x.dtype)) == "bfloat16"


def spread(vector: Tensor, like: Tensor) -> Tensor:
    kernel = current_kernels().spread
    return kernel(ops.convert_to_tensor(vector), like) if kernel else vector


def _plus(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + spread(ops.cast(bias, y.dtype), y)


# These products are spelled oddly because Keras rewrites the usual spellings, into a form whose
# gradient copies the weights for each row.
def project(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """[rows, length, inputs] to [rows, length, outputs]."""
    kernel = current_kernels().project
    y = kernel(x, weight) if kernel else ops.einsum("bxli,oi->bxlo", x[:, None], weight)[:, 0]
    return _plus(y, bias)


def to_heads(x: Tensor, weight: Tensor, bias: Tensor | None, heads: int) -> Tensor:
    """[rows, length, inputs] to [rows, heads, size, length].

    The length is last because a TPU pads that axis to 128, and a head's size is 64.
    """
    kernel = current_kernels().to_heads
    y = kernel(x, weight) if kernel else ops.einsum("oi,bli->bol", weight, x)
    y = y if bias is None else y + bias[:, None]
    rows, length, _ = ops.shape(x)
    return ops.reshape(y, (rows, heads, weight.shape[0] // heads, length))


def from_heads(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """[rows, heads, size, length] to [rows, length, outputs]."""
    rows, heads, size, length = ops.shape(x)
    x, kernel = ops.reshape(x, (rows, heads * size, length)), current_kernels().from_heads
    return _plus(kernel(x, weight) if kernel else ops.einsum("oi,bil->blo", weight, x), bias)


def at_targets(x: Tensor, target_positions: Tensor | None) -> Tensor:
    """[rows, length, ...] to [rows, targets, ...]. With no positions, it is `x`."""
    if target_positions is None:
        return x
    rows, length, *rest = x.shape
    flat = target_positions + ops.arange(rows)[:, None] * length
    return ops.take(ops.reshape(x, (rows * length, *rest)), flat, axis=0)


def subkeys(keys: Tensor | None, number: Tensor) -> Tensor | None:
    """Dropout keys of their own, for the `number`th layer or place in a layer."""
    return None if keys is None else fold_in(keys, number + 1)


def dropout_mask(shape: tuple[int, ...], rate: float, keys: Tensor) -> Tensor:
    """A dropout mask. Keyed by row, it does not depend on how rows are spread over replicas."""
    index = ops.reshape(ops.arange(math.prod(shape[1:])), (1, *shape[1:]))
    return survives_dropout(index, rate, ops.reshape(keys, (-1,) + (1,) * (len(shape) - 1)))


def survives_dropout(index: Tensor, rate: float, key: Tensor) -> Tensor:
    """`index` numbers the elements of the row that has this key."""
    return fold_in(key, index) >= as_uint32(round(rate * 2**32))


def dropout(x: Tensor, rate: float, keys: Tensor | None) -> Tensor:
    """`x` is [rows, ...] and `keys` is [rows]: https://jmlr.org/papers/v15/srivastava14a.html"""
    if keys is None or not rate:
        return x
    return ops.where(
        dropout_mask(tuple(x.shape), rate, keys), x * (1 / (1 - rate)), ops.zeros_like(x)
    )


def _gelu(x: Tensor) -> Tensor:
    # The tanh form is within bfloat16's rounding of the exact one, and much cheaper on a TPU.
    if is_bfloat16(x) or current_kernels().matmul:
        return ops.gelu(x, approximate=True)
    return 0.5 * x * (1 + ops.erf(x * 0.5**0.5))  # JAX's own takes erfc, which is slower.


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": _gelu,
    "gelu_python": _gelu,
    **dict.fromkeys(
        ("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), lambda x: ops.gelu(x, approximate=True)
    ),
    "quick_gelu": lambda x: x * ops.sigmoid(1.702 * x),
    "relu": ops.relu,
    "relu2": lambda x: ops.square(ops.relu(x)),
    "silu": ops.silu,
    "swish": ops.silu,
    "tanh": ops.tanh,
}
