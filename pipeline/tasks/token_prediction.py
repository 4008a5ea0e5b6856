"""What masked LM, causal LM and span corruption share: each target's label is a token."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from keras import ops
from numpy.typing import NDArray

from pipeline.data.batch import Batch
from pipeline.models.encoder import Encoder
from pipeline.models.hf.build import with_lm_head
from pipeline.models.inputs import Inputs
from pipeline.tasks.collator import Targets
from pipeline.tasks.protocol import Task
from pipeline.tasks.token_loss import TokenSums, token_sums
from pipeline.tensor import Tensor, Tensors
from tfrecord_prep.tokenizer import Tokenizer

LogFrequencies = Callable[[], NDArray[np.float32]]


class TokenPrediction(Task[Batch, Targets]):
    def __init__(
        self, encoder: Encoder, tokenizer: Tokenizer, log_frequencies: LogFrequencies | None
    ) -> None:
        """With `log_frequencies`, evaluation also scores guessing by them."""
        self.model, self._tokenizer = with_lm_head(encoder), tokenizer
        self._log_frequencies = log_frequencies
        self.metric_names = ("right", "guessing") if log_frequencies else ("right",)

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
