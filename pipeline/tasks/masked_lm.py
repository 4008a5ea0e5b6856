"""Masked language modelling: guess the tokens that the collator hides."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from keras import ops
from numpy.typing import NDArray

from pipeline.data.batch import Batch
from pipeline.models.config import embedding_width
from pipeline.models.encoder import Encoder
from pipeline.models.hf.build import with_lm_head
from pipeline.models.inputs import Inputs
from pipeline.publish.results import Sample
from pipeline.tasks.collator import Collator, Targets
from pipeline.tasks.protocol import Task, TaskCard
from pipeline.tasks.samples import sample_batch, spelled
from pipeline.tasks.token_loss import TokenSums, token_sums
from pipeline.tensor import Arrays, Tensor, Tensors
from tfrecord_prep.shards.folder import ShardFolder
from tfrecord_prep.tokenizer import Tokenizer

EVALUATION_RATE, EVALUATION_SEED = 0.15, 0


class Masking(NamedTuple):
    seed: int = EVALUATION_SEED
    first_rate: float = EVALUATION_RATE
    last_rate: float = EVALUATION_RATE
    word_tokens: int = 1  # The most that are masked together as one word.


class MaskedLM(Task[Batch, Targets]):
    card = TaskCard("masked-lm", "masked language model", "fill-mask")

    def __init__(
        self,
        encoder: Encoder,
        tokenizer: Tokenizer,
        length: int,
        masking: Masking,
        log_frequencies: Callable[[], NDArray[np.float32]] | None = None,
    ) -> None:
        """With `log_frequencies`, evaluation also scores guessing by them."""
        self.model, self._tokenizer = with_lm_head(encoder), tokenizer
        self._masking, self._log_frequencies = masking, log_frequencies
        highest = max(masking.first_rate, masking.last_rate)
        self._collator = Collator(tokenizer, length, masking.seed, highest, masking.word_tokens)
        self.metric_names = ("right", "guessing") if log_frequencies else ("right",)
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

    def call(self, weights: Tensors, inputs: Inputs, targets: Targets) -> TokenSums:
        return token_sums(self.model.scoring(weights, inputs), *targets)

    def loss(self, outputs: TokenSums, targets: Targets) -> tuple[Tensor, Tensor]:
        return outputs.loss, ops.sum(targets.weights)

    def metrics(self, outputs: TokenSums, targets: Targets) -> Tensors:
        if not self._log_frequencies:
            return {"right": outputs.right}
        guessing = -ops.take(self._log_frequencies(), targets.labels, 0)
        return {"right": outputs.right, "guessing": ops.sum(guessing * targets.weights)}

    def scores(self, sums: Mapping[str, float]) -> dict[str, float]:
        means = {name: total / sums["count"] for name, total in sums.items()}
        return {
            "perplexity": math.exp(min(means["loss"], 700)),
            "eval_accuracy": means["right"],
            **({"token_frequency_loss": means["guessing"]} if "guessing" in means else {}),
        }

    def samples(self, weights: Arrays, folder: ShardFolder, count: int) -> list[Sample]:
        batch = sample_batch(folder, count)
        inputs, _ = self.collate_for_evaluation(batch)
        guesses = ops.argmax(self.model(weights, inputs._replace(target_positions=None)), -1)
        is_masked = inputs.input_ids == self._tokenizer.ids["mask"]
        return spelled(self._tokenizer, batch, guesses, is_masked)
