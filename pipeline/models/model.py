"""An encoder and a head, as a pure function of weights that have transformers' names."""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple, cast

import keras
import numpy as np
from numpy.typing import NDArray

from pipeline.models.encoder import Encoder
from pipeline.models.heads import Decoder, Head, LMHead, Scoring
from pipeline.models.inputs import Inputs
from pipeline.models.layers import Initializer, Layer, LayerNorm, holding
from pipeline.tensor import Arrays, Shapes, Tensor, Tensors


class _Weight(NamedTuple):
    layer: Layer
    part: str  # weight or bias
    in_block: bool

    @property
    def variable(self) -> keras.Variable:
        return getattr(self.layer, self.part)


class Model:
    def __init__(
        self,
        encoder: Encoder,
        encoder_names: Mapping[str, str],
        head: Head,
        head_names: Mapping[str, str],
        renamed: Mapping[str, str] | None = None,
    ) -> None:
        """The tables name each layer by its attribute, with `#` for a block's number.

        `#.up` is in each of `blocks`, and `decoder_#.up` in each of `decoder_blocks`.
        `renamed` has the weights whose names do not follow from their layer's.
        """
        self.encoder, self.head = encoder, head
        found = [*_walk(encoder, encoder_names), *_walk(head, head_names)]
        self._weights = {(renamed or {}).get(name, name): weight for name, weight in found}
        self.shapes: Shapes = {n: tuple(w.variable.shape) for n, w in self._weights.items()}

    def __call__(self, weights: Tensors, inputs: Inputs) -> Tensor:
        with self.holding(weights):
            return self.head.call(self.encoder.call(inputs), self.encoder.tokens.weight, inputs)

    def scoring(self, weights: Tensors, inputs: Inputs) -> Scoring:
        """Of a language model: all but the last product, for a loss that takes it in parts."""
        head = cast(LMHead, self.head)
        with self.holding(weights):
            features = head.transform(self.encoder.call(inputs))
            return head.decoder.scoring(features, self.encoder.tokens.weight)

    def holding(self, weights: Tensors) -> AbstractContextManager[object]:
        """Inside it, the encoder and the head can be called apart."""
        variables = [weight.variable for weight in self._weights.values()]
        return holding(variables, [weights[name] for name in self._weights])

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def block_matrices(self) -> tuple[str, ...]:
        return tuple(n for n, w in self._weights.items() if w.in_block and len(self.shapes[n]) == 2)

    @property
    def large_matrices(self) -> tuple[str, ...]:
        """The blocks' matrices and the token embeddings, which hold nearly all parameters."""
        return *self.block_matrices, self.vocabulary_weights()[0]

    def vocabulary_weights(self) -> tuple[str, str | None]:
        """The names of the token embeddings, and of the output's bias if there is one."""
        names = {(id(w.layer), w.part): name for name, w in self._weights.items()}
        decoder: Decoder | None = getattr(self.head, "decoder", None)
        return names[id(self.encoder.tokens), "weight"], names.get((id(decoder), "bias"))

    def initial_weights(self, seed: int, names: Iterable[str] | None = None) -> Arrays:
        """Draw as transformers does: all of them, or those that are named."""
        arrays: Arrays = {}
        for name in self._weights if names is None else names:
            layer, part, _ = self._weights[name]
            if part == "bias" or isinstance(layer, LayerNorm):
                arrays[name] = np.full(self.shapes[name], part == "weight", np.float32)
            else:
                rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
                arrays[name] = _draw(rng, self.shapes[name], layer.initializer)
        return arrays

    def training_flops(
        self, length: int, targets: int, head_size: int, is_causal: bool = False
    ) -> float:
        """The matrix products that a row needs, forward and backward. No recomputing counts.

        `head_size` is the number of weights that each target meets in the head.
        """
        width, blocks = self.encoder.config.hidden_size, self.encoder.blocks
        size = sum(math.prod(w.shape) for w in blocks[0].weights if len(w.shape) == 2)
        keys = [length if b.window is None else min(length, 2 * b.window) for b in blocks]
        keys = [-(-seen // 2) for seen in keys] if is_causal else keys
        products = sum(length * (size + 2 * width * seen) for seen in keys[:-1])
        # The last block needs keys and values everywhere, and the rest at the targets only.
        products += length * 2 * width**2 + targets * (size - 2 * width**2 + 2 * width * keys[-1])
        return 6.0 * (products + targets * head_size)


def _walk(top: object, names: Mapping[str, str]) -> Iterator[tuple[str, _Weight]]:
    for path, name in names.items():
        stack, mark, attribute = path.rpartition("#.")
        in_block = bool(mark)
        for number, owner in enumerate(getattr(top, f"{stack}blocks") if in_block else [top]):
            layer = getattr(owner, attribute)
            for part in ("weight", "bias"):
                if getattr(layer, part, None) is not None:
                    yield f"{name.replace('#', str(number))}.{part}", _Weight(layer, part, in_block)


def _draw(
    rng: np.random.Generator, shape: tuple[int, ...], initializer: Initializer
) -> NDArray[np.float32]:
    values = rng.standard_normal(shape, np.float32)
    while initializer.cutoff and (outside := np.abs(values) > initializer.cutoff).any():
        values[outside] = rng.standard_normal(int(outside.sum()), np.float32)
    if initializer.zero_row is not None:
        values[initializer.zero_row] = 0
    return values * np.float32(initializer.stddev)
