"""What causal LM and span corruption share: each position's label is the token that comes next."""

from collections.abc import Mapping

from keras import ops
from scipy import special

from pipeline.models.encoder import Encoder
from pipeline.tasks.collator import Targets, is_text
from pipeline.tasks.token_loss import TokenSums
from pipeline.tasks.token_prediction import LogFrequencies, TokenPrediction
from pipeline.tensor import Tensors
from tfrecord_prep.tokenizer import Tokenizer


class NextToken(TokenPrediction):
    """Its labels include special tokens, which have no frequency."""

    def __init__(
        self, encoder: Encoder, tokenizer: Tokenizer, log_frequencies: LogFrequencies | None
    ) -> None:
        super().__init__(encoder, tokenizer, log_frequencies)
        if log_frequencies:
            self.metric_names += ("text",)

    def metrics(self, outputs: TokenSums, targets: Targets) -> Tensors:
        if not self._log_frequencies:
            return super().metrics(outputs, targets)
        weights = ops.where(is_text(targets.labels, self._tokenizer), targets.weights, 0.0)
        of_text = super().metrics(outputs, targets._replace(weights=weights))
        return of_text | {"text": ops.sum(weights)}

    def scores(self, sums: Mapping[str, float]) -> dict[str, float]:
        scores = super().scores(sums)
        if "guessing" in sums:  # The guesser also knows how often a special token comes.
            text = sums["text"] / sums["count"]
            scores["token_frequency_loss"] += float(special.entr([text, 1 - text]).sum())
        return scores
