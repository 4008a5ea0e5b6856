"""T5's objective: write the spans that the collator hides. https://arxiv.org/abs/1910.10683"""

from typing import cast

import numpy as np
from keras import ops

from pipeline.config.spans import USUAL_SPAN
from pipeline.data.batch import Batch
from pipeline.models.encoder import Encoder
from pipeline.models.inputs import Inputs
from pipeline.models.t5 import T5
from pipeline.publish.results import Sample
from pipeline.tasks.collator import Targets, is_text
from pipeline.tasks.masked_lm import EVALUATION_RATE, EVALUATION_SEED, Masking
from pipeline.tasks.next_token import NextToken
from pipeline.tasks.protocol import TaskCard
from pipeline.tasks.samples import sample_batch, spelled
from pipeline.tasks.span_collator import SpanCollator
from pipeline.tasks.token_prediction import LogFrequencies
from pipeline.tensor import Arrays, Tensor
from tfrecord_prep.shards.folder import ShardFolder
from tfrecord_prep.tokenizer import Tokenizer


class SpanCorruption(NextToken):
    card = TaskCard("span-corruption", "encoder-decoder", "text2text-generation")

    def __init__(
        self,
        encoder: Encoder,
        tokenizer: Tokenizer,
        length: int,
        masking: Masking,
        mean_span: float,
        log_frequencies: LogFrequencies | None = None,
    ) -> None:
        super().__init__(encoder, tokenizer, log_frequencies)
        t5, highest = cast(T5, encoder), max(masking.first_rate, masking.last_rate)
        self._masking, self._start_id = masking, t5.config.decoder_start_token_id
        self._collator = SpanCollator(
            tokenizer, length, masking.seed, highest, mean_span, self._start_id
        )
        self.flops_per_row = t5.training_flops(length, self._collator.target_length)

    def collate(self, batch: Batch, progress: Tensor) -> tuple[Inputs, Targets]:
        first, last = self._masking.first_rate, self._masking.last_rate
        return self._collator(batch, first + (last - first) * progress)

    def collate_for_evaluation(self, batch: Batch) -> tuple[Inputs, Targets]:
        inputs, targets = self._for_evaluation(batch)(batch, EVALUATION_RATE)
        return inputs._replace(dropout_keys=None), targets

    def _for_evaluation(self, batch: Batch) -> SpanCollator:
        spans = EVALUATION_SEED, EVALUATION_RATE, USUAL_SPAN
        return SpanCollator(self._tokenizer, batch.input_ids.shape[1], *spans, self._start_id)

    def samples(self, weights: Arrays, folder: ShardFolder, count: int) -> list[Sample]:
        batch = sample_batch(folder, count)
        inputs, targets = self.collate_for_evaluation(batch)
        is_hidden, best, of_text = map(
            ops.convert_to_numpy,
            (
                self._for_evaluation(batch).hidden(batch, EVALUATION_RATE),
                ops.argmax(self.model(weights, inputs), -1),
                is_text(targets.labels, self._tokenizer),
            ),
        )
        guesses = np.zeros(is_hidden.shape, np.int32)
        guesses[is_hidden] = best[of_text]
        return spelled(self._tokenizer, batch, guesses, is_hidden)
