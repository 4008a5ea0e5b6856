"""Write a text's summary or its translation, with T5."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from keras import ops

from pipeline.config.labels import SUMMARIZATION, TRANSLATION
from pipeline.data.batch import Pack
from pipeline.data.labelled.examples import Example, LabelledData
from pipeline.data.packing import Feature
from pipeline.models.config import T5Config
from pipeline.models.decoding import decode_greedily
from pipeline.models.hf.task_heads import TEXT
from pipeline.models.inputs import Inputs
from pipeline.tasks import text_scores
from pipeline.tasks.fine_tuning import Encoded, FineTuning, Outputs, Text, encodings
from pipeline.tasks.packed_rows import decoder_inputs
from pipeline.tasks.protocol import TaskCard
from pipeline.tasks.scoring import Prediction, Scored
from pipeline.tasks.token_loss import TokenSums, token_sums
from pipeline.tensor import Tensor, Tensors
from tfrecord_prep.base.logs import log
from tfrecord_prep.shards.summary import SUITED_UNKNOWN_SHARE


class Writing(FineTuning):
    head = TEXT

    @staticmethod
    def texts(example: Example) -> list[Text]:
        return [example.texts[0]]

    def encode(self, examples: Sequence[Example]) -> Encoded:
        """An example is truncated if its text or its target is."""
        tokenizer, room = self._tokenizer, self._cutting.max_target_length - 1
        whole = encodings(
            tokenizer.backend, (e.labels[0] for e in examples), add_special_tokens=False
        )
        targets = [np.array(encoding.ids, np.int32) for encoding in whole]
        sources = super().encode(examples)
        too_long = {number for number, target in enumerate(targets) if len(target) > room}
        features = [
            feature._replace(target=np.append(target[:room], np.int32(tokenizer.ids["sep"])))
            for feature, target in zip(sources.features, targets, strict=True)
        ]
        unknown = np.mean(np.concatenate(targets) == tokenizer.ids.get("unk", -1))
        if unknown > SUITED_UNKNOWN_SHARE:
            log.warning(
                "The tokenizer does not know %.1f%% of the targets' tokens, and the model cannot "
                "write those. Take a model whose tokenizer suits the language.",
                100 * unknown,
            )
        return Encoded(features, sources.truncated | too_long)

    def collate(self, batch: Pack, progress: Tensor) -> tuple[Inputs, Pack]:
        source, pack = super().collate(batch, progress)
        start = cast(T5Config, self.model.encoder.config).decoder_start_token_id
        bare = source._replace(target_positions=None, dropout_keys=None)
        return decoder_inputs(
            bare, pack.target_ids, pack.target_segments, start, source.dropout_keys
        ), pack

    def call(self, weights: Tensors, inputs: Inputs, targets: Pack) -> TokenSums:
        is_there = ops.cast(targets.target_segments >= 0, "float32")
        return token_sums(self.model.scoring(weights, inputs), targets.target_ids, is_there)

    def loss(self, outputs: TokenSums, targets: Pack) -> tuple[Tensor, Tensor]:
        return outputs.loss, ops.sum(ops.cast(targets.target_segments >= 0, "float32"))

    def forward(self, weights: Tensors, batch: Pack) -> tuple[Tensor, ...]:
        inputs, pack = self.collate_for_evaluation(batch)
        assert inputs.source is not None
        sums = ops.stack(list(self.loss(self.call(weights, inputs, pack), pack)))
        sizes = pack.starts.shape[1], self._cutting.max_target_length
        written = decode_greedily(
            self.model, weights, inputs.source, *sizes, self._tokenizer.ids["sep"]
        )
        return sums[None], written[None]

    def decode(self, features: Sequence[Feature], outputs: Sequence[Outputs]) -> list[Prediction]:
        texts = self._tokenizer.backend.decode_batch([ids[ids >= 0].tolist() for (ids,) in outputs])
        return [{"prediction": text.strip()} for text in texts]

    def counts(self, outputs: Sequence[Outputs]) -> dict[str, float]:
        return {"eval_gen_len": float(np.mean([(ids >= 0).sum() for (ids,) in outputs]))}

    def shown(self, example: Example) -> Prediction:
        return {"text": example.texts[0], "label": example.labels[0]}


class Summarization(Writing):
    card = TaskCard(SUMMARIZATION, "summarizer", SUMMARIZATION)

    @staticmethod
    def score_all(data: LabelledData, predictions: Sequence[Prediction]) -> Scored:
        return text_scores.rouge(*_texts(data, predictions))


class Translation(Writing):
    card = TaskCard(TRANSLATION, "translator", TRANSLATION)

    @staticmethod
    def score_all(data: LabelledData, predictions: Sequence[Prediction]) -> Scored:
        return text_scores.bleu(*_texts(data, predictions))


def _texts(data: LabelledData, predictions: Sequence[Prediction]) -> tuple[list[str], list[str]]:
    return [e.labels[0] for e in data.validation], [line["prediction"] for line in predictions]
