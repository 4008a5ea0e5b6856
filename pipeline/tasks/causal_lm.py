"""Causal language modelling: guess each token from those before it in its document."""

from keras import ops

from pipeline.data.batch import Batch
from pipeline.models.encoder import Encoder
from pipeline.models.heads import MaskedLMHead
from pipeline.models.inputs import Inputs
from pipeline.publish.results import Sample
from pipeline.tasks.collator import Targets, is_text
from pipeline.tasks.next_token import NextToken
from pipeline.tasks.packed_rows import document_inputs, following, shifted
from pipeline.tasks.protocol import TaskCard
from pipeline.tasks.samples import sample_batch, spelled
from pipeline.tasks.token_prediction import LogFrequencies
from pipeline.tensor import Arrays, Tensor
from tfrecord_prep.shards.folder import ShardFolder
from tfrecord_prep.tokenizer import Tokenizer

SHOWN_EVERY = 4


class CausalLM(NextToken):
    card = TaskCard("causal-lm", "causal language model", "text-generation")

    def __init__(
        self,
        encoder: Encoder,
        tokenizer: Tokenizer,
        length: int,
        seed: int,
        log_frequencies: LogFrequencies | None = None,
    ) -> None:
        super().__init__(encoder, tokenizer, log_frequencies)
        self._seed, config = seed, encoder.config
        dense = config.hidden_size * isinstance(self.model.head, MaskedLMHead)
        head_size = config.hidden_size * (dense + config.vocab_size)
        self.flops_per_row = self.model.training_flops(length, length, head_size, is_causal=True)

    def collate(self, batch: Batch, progress: Tensor) -> tuple[Inputs, Targets]:
        inputs = document_inputs(batch, self._tokenizer.ids, self._seed)
        segments, labels = inputs.segment_ids, following(inputs.input_ids, 0)
        has_label = (segments >= 0) & (following(segments, -1) == segments)
        # A full row ends with [SEP] even where its document goes on in the next.
        is_cut = ops.arange(labels.shape[1]) == labels.shape[1] - 2
        has_label &= ~(is_cut & (labels == self._tokenizer.ids["sep"]))
        return inputs, Targets(labels, ops.cast(has_label, "float32"))

    def collate_for_evaluation(self, batch: Batch) -> tuple[Inputs, Targets]:
        inputs, targets = self.collate(batch, 0)
        return inputs._replace(dropout_keys=None), targets

    def samples(self, weights: Arrays, folder: ShardFolder, count: int) -> list[Sample]:
        batch = sample_batch(folder, count)
        inputs, _ = self.collate_for_evaluation(batch)
        guesses = shifted(ops.argmax(self.model(weights, inputs), -1), 1)
        is_shown = inputs.position_ids % SHOWN_EVERY == SHOWN_EVERY - 1
        is_shown &= is_text(batch.input_ids, self._tokenizer)
        return spelled(self._tokenizer, batch, guesses, is_shown)
