"""Masked language modelling: guess the tokens that the collator hides."""

from typing import NamedTuple

from keras import ops

from pipeline.data.batch import Batch
from pipeline.models.config import embedding_width
from pipeline.models.encoder import Encoder
from pipeline.models.inputs import Inputs
from pipeline.publish.results import Sample
from pipeline.tasks.collator import Collator, Targets
from pipeline.tasks.protocol import TaskCard
from pipeline.tasks.samples import sample_batch, spelled
from pipeline.tasks.token_prediction import LogFrequencies, TokenPrediction
from pipeline.tensor import Arrays, Tensor
from tfrecord_prep.shards.folder import ShardFolder
from tfrecord_prep.tokenizer import Tokenizer

EVALUATION_RATE, EVALUATION_SEED = 0.15, 0


class Masking(NamedTuple):
    seed: int = EVALUATION_SEED
    first_rate: float = EVALUATION_RATE
    last_rate: float = EVALUATION_RATE
    word_tokens: int = 1  # The most that are masked together as one word.


class MaskedLM(TokenPrediction):
    card = TaskCard("masked-lm", "masked language model", "fill-mask")

    def __init__(
        self,
        encoder: Encoder,
        tokenizer: Tokenizer,
        length: int,
        masking: Masking,
        log_frequencies: LogFrequencies | None = None,
    ) -> None:
        super().__init__(encoder, tokenizer, log_frequencies)
        self._masking = masking
        highest = max(masking.first_rate, masking.last_rate)
        self._collator = Collator(tokenizer, length, masking.seed, highest, masking.word_tokens)
        config = encoder.config
        head_size = embedding_width(config) * (config.hidden_size + config.vocab_size)
        self.flops_per_row = self.model.training_flops(
            length, self._collator.max_targets, head_size
        )

    def collate(self, batch: Batch, progress: Tensor) -> tuple[Inputs, Targets]:
        first, last = self._masking.first_rate, self._masking.last_rate
        return self._collator(batch, first + (last - first) * progress)

    def collate_for_evaluation(self, batch: Batch) -> tuple[Inputs, Targets]:
        length = batch.input_ids.shape[1]
        collator = Collator(self._tokenizer, length, EVALUATION_SEED, EVALUATION_RATE)
        inputs, targets = collator(batch, EVALUATION_RATE)
        return inputs._replace(dropout_keys=None), targets

    def samples(self, weights: Arrays, folder: ShardFolder, count: int) -> list[Sample]:
        batch = sample_batch(folder, count)
        inputs, _ = self.collate_for_evaluation(batch)
        guesses = ops.argmax(self.model(weights, inputs._replace(target_positions=None)), -1)
        is_masked = inputs.input_ids == self._tokenizer.ids["mask"]
        return spelled(self._tokenizer, batch, guesses, is_masked)
