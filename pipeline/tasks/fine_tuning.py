"""What the tasks on labelled examples have in common."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import tokenizers
from keras import ops
from numpy.typing import NDArray

from pipeline.data.batch import Pack, Predictor, map_fields
from pipeline.data.labelled.examples import Example, LabelledData
from pipeline.data.packing import Feature, Packer, Tokens
from pipeline.models.encoder import Encoder
from pipeline.models.hf.task_heads import SPANS, TOKENS, with_task_head
from pipeline.models.inputs import Inputs
from pipeline.prng import as_uint32
from pipeline.tasks.protocol import Task
from pipeline.tasks.scoring import Prediction, Scored
from pipeline.tensor import Tensor, Tensors
from tfrecord_prep.tokenizer import Tokenizer

Text = str | tuple[str, str]  # What makes one sequence.
Outputs = list[
    NDArray[np.float32]
]  # A feature's: [outputs] or [tokens, outputs] for each sequence.
USUAL_LENGTHS, FITTING_SHARE, MEASURED_EXAMPLES = (128, 256, 512), 0.99, 2000
ENCODED_AT_ONCE = 4096


class Cutting(NamedTuple):
    max_length: int
    doc_stride: int = 128
    max_answer_length: int = 30
    max_target_length: int = 128


class Encoded(NamedTuple):
    features: list[Feature]
    truncated: set[int]  # The examples that lost tokens.


class FineTuning(Task[Pack, Pack]):
    """Its targets are the pack itself, with no axis of packs."""

    head: ClassVar[str]

    def __init__(
        self,
        encoder: Encoder,
        tokenizer: Tokenizer,
        data: LabelledData,
        cutting: Cutting,
        takes_mean: bool = False,
    ) -> None:
        self.model, plan = with_task_head(encoder, self.head, len(data.labels) or 1, takes_mean)
        self._tokenizer, self._data, self._cutting = tokenizer, data, cutting
        self._takes_mean, self._by_token = plan.takes_mean, self.head in (TOKENS, SPANS)

    @staticmethod
    def texts(example: Example) -> list[Text]:
        raise NotImplementedError

    @classmethod
    def fit_tokenizer(cls, tokenizer: Tokenizer, data: LabelledData) -> Tokenizer:
        """The tokenizer to train with and to export."""
        return tokenizer

    @classmethod
    def usual_length(cls, tokenizer: Tokenizer, data: LabelledData) -> int:
        sample = data.train[:: -(-len(data.train) // MEASURED_EXAMPLES)]
        texts = [text for example in sample for text in cls.texts(example)]
        needed = np.quantile([len(e) for e in encodings(tokenizer.backend, texts)], FITTING_SHARE)
        return next((length for length in USUAL_LENGTHS if length >= needed), USUAL_LENGTHS[-1])

    def numbers(self, example: Example) -> Sequence[float]:
        return ()

    def encode(self, examples: Sequence[Example]) -> Encoded:
        """As transformers does with `truncation=True`."""
        backend, most = self._tokenizer.backend, self._cutting.max_length
        cutter = tokenizers.Tokenizer.from_str(self._tokenizer.definition)
        cutter.enable_truncation(most)
        texts = list(map(self.texts, examples))
        stream = encodings(backend, itertools.chain.from_iterable(texts))
        features, truncated = [], set[int]()
        for number, (example, own) in enumerate(zip(examples, texts, strict=True)):
            whole = list(itertools.islice(stream, len(own)))
            truncated |= {number for encoding in whole if len(encoding) > most}
            cut = (
                cutter.encode_batch_fast([text])[0] if len(encoding) > most else encoding
                for text, encoding in zip(own, whole, strict=True)
            )
            sequences = (
                Tokens(np.array(e.ids, np.int32), np.array(e.type_ids, np.int8)) for e in cut
            )
            features.append(Feature(number, tuple(sequences), self.numbers(example)))
        return Encoded(features, truncated)

    def decode(self, features: Sequence[Feature], outputs: Sequence[Outputs]) -> list[Prediction]:
        """Return one for each validation example."""
        raise NotImplementedError

    @classmethod
    def score(cls, data: LabelledData, predictions: Sequence[Prediction]) -> Scored:
        """Takes one for each validation example, and passes over those that are in training."""
        scored = dataclasses.replace(data, validation=data.scored(data.validation))
        return cls.score_all(scored, data.scored(predictions))

    @staticmethod
    def score_all(data: LabelledData, predictions: Sequence[Prediction]) -> Scored:
        raise NotImplementedError

    def counts(self, outputs: Sequence[Outputs]) -> dict[str, float]:
        """What to report of the outputs themselves, beside the scores."""
        return {}

    def shown(self, example: Example) -> Prediction:
        """An example and its label, for its line among the predictions."""
        raise NotImplementedError

    def collate(self, batch: Pack, progress: Tensor) -> tuple[Inputs, Pack]:
        pack = map_fields(lambda field: field[0], batch)
        inputs = pack_inputs(pack)._replace(dropout_keys=as_uint32(pack.dropout_keys))
        if self._takes_mean:
            inside = ops.cast(in_slots(pack), "float32")
            pooling = inside / ops.maximum(ops.sum(inside, 2, keepdims=True), 1.0)
            return inputs._replace(pooling=pooling), pack
        return inputs._replace(target_positions=None if self._by_token else pack.starts), pack

    def collate_for_evaluation(self, batch: Pack) -> tuple[Inputs, Pack]:
        inputs, pack = self.collate(batch, 0)
        return inputs._replace(dropout_keys=None), pack

    def forward(self, weights: Tensors, batch: Pack) -> tuple[Tensor, ...]:
        """Return the loss and its count, and the model's outputs."""
        inputs, pack = self.collate_for_evaluation(batch)
        outputs = self.model(weights, inputs)
        return ops.stack(list(self.loss(outputs, pack)))[None], outputs[None]

    def outputs(
        self, predict: Predictor, packer: Packer, replicas: int, only: Sequence[bool] | None = None
    ) -> tuple[float, list[Outputs]]:
        """Run `forward` over the features, or `only` some. Return their mean loss and outputs."""
        fed, kept = itertools.tee(packer.batches(0, 0, packer.packs, replicas, only))
        found: list[Outputs] = [[] for _ in packer.features]
        total = np.zeros(2)
        for (sums, outputs), (pack, members) in zip(predict(p for p, _ in fed), kept, strict=True):
            total += sums.sum(0)
            for index, place in np.argwhere(members >= 0):
                number = members[index, place]
                sequences = packer.features[number].sequences
                for tokens, slot in zip(sequences, pack.slots[index, place], strict=False):
                    row, column = divmod(slot, packer.slots)
                    start = pack.starts[index, row, column]
                    where = slice(start, start + len(tokens.ids)) if self._by_token else column
                    found[number].append(outputs[index, row, where].copy())
        return float(total[0] / max(total[1], 1)), found


def encodings(
    backend: tokenizers.Tokenizer, texts: Iterable[object], **options: bool
) -> Iterator[tokenizers.Encoding]:
    unread = iter(texts)
    while some := list(itertools.islice(unread, ENCODED_AT_ONCE)):
        yield from backend.encode_batch(some, **options)


def pack_inputs(pack: Pack) -> Inputs:
    return Inputs(
        pack.input_ids, pack.position_ids, pack.segment_ids, None, None, pack.token_type_ids
    )


def in_slots(pack: Pack) -> Tensor:
    """[rows, slots, length]: whether a token is of a slot's sequence."""
    return pack.segment_ids[:, None] == ops.arange(pack.starts.shape[1])[:, None]


def by_example(outputs: Tensor, pack: Pack) -> tuple[Tensor, Tensor]:
    """[rows, slots, outputs] to [examples, sequences, outputs], and which of those are there."""
    flat = ops.reshape(outputs, (-1, outputs.shape[2]))
    return ops.take(flat, ops.maximum(pack.slots, 0), axis=0), pack.slots >= 0


def summed(losses: Tensor, is_there: Tensor) -> tuple[Tensor, Tensor]:
    return ops.sum(ops.where(is_there, losses, 0.0)), ops.sum(ops.cast(is_there, "float32"))
