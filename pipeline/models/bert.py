"""BERT, and the families that differ from it in names and details only.

RoBERTa, XLM-R and CamemBERT count positions from the pad id. DistilBERT has no token types, and
no dropout on the attention's output. ELECTRA's embeddings may be narrower than its blocks.

BERT: https://arxiv.org/abs/1810.04805        RoBERTa: https://arxiv.org/abs/1907.11692
DistilBERT: https://arxiv.org/abs/1910.01108  ELECTRA: https://arxiv.org/abs/2003.10555
"""

from collections.abc import Callable
from typing import NamedTuple, cast

from keras import ops

from pipeline.models.attention import attend
from pipeline.models.config import (
    BertConfig,
    DistilBertConfig,
    ModelConfig,
    embedding_width,
    has_position_table,
    position_offset,
)
from pipeline.models.encoder import Encoder
from pipeline.models.heads import HeadStyle
from pipeline.models.inputs import Inputs
from pipeline.models.layers import (
    ACTIVATIONS,
    Dense,
    Embedding,
    Initializer,
    LayerNorm,
    at_targets,
    dropout,
    subkeys,
)
from pipeline.models.stack import Block
from pipeline.tensor import Tensor


class Details(NamedTuple):
    """The settings that these families name differently."""

    inner_width: int
    activation: str
    head_activation: str
    epsilon: float
    token_types: int
    dropout: float
    attention_dropout: float
    output_dropout: float


def _details(config: ModelConfig) -> Details:
    if config.model_type == "distilbert":
        d = cast(DistilBertConfig, config)
        rates = d.dropout, d.attention_dropout, 0.0
        return Details(d.hidden_dim, d.activation, d.activation, 1e-12, 0, *rates)
    c = cast(BertConfig, config)
    head = c.hidden_act if c.model_type in ("bert", "deberta-v2") else "gelu"
    rates = c.hidden_dropout_prob, c.attention_probs_dropout_prob, c.hidden_dropout_prob
    return Details(
        c.intermediate_size, c.hidden_act, head, c.layer_norm_eps, c.type_vocab_size, *rates
    )


class BertBlock(Block):
    """Attention and an MLP, each followed by a residual sum and a norm."""

    def __init__(self, config: ModelConfig, dtype: str) -> None:
        super().__init__(dtype)
        self._heads = config.num_attention_heads
        self._details = details = _details(config)
        width, initializer = config.hidden_size, Initializer(config.initializer_range)
        self.query, self.key, self.value, self.attention_out = (
            Dense(width, width, True, initializer, dtype) for _ in range(4)
        )
        self.attention_norm = LayerNorm(width, details.epsilon, True, dtype)
        self.up = Dense(width, details.inner_width, True, initializer, dtype)
        self.down = Dense(details.inner_width, width, True, initializer, dtype)
        self.output_norm = LayerNorm(width, details.epsilon, True, dtype)

    def call(self, x: Tensor, inputs: Inputs) -> Tensor:
        details, keys = self._details, inputs.dropout_keys
        key, value = self.key.to_heads(x, self._heads), self.value.to_heads(x, self._heads)
        x = at_targets(x, inputs.target_positions)
        mixed = self.attend(self.query.to_heads(x, self._heads), key, value, inputs)
        update = dropout(
            self.attention_out.from_heads(mixed), details.output_dropout, subkeys(keys, 1)
        )
        x = self.attention_norm(x + update)
        update = self.down(ACTIVATIONS[details.activation](self.up(x)))
        return self.output_norm(x + dropout(update, details.dropout, subkeys(keys, 2)))

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, inputs: Inputs, bias: Tensor | None = None
    ) -> Tensor:
        places, keys = (
            (inputs.segment_ids, inputs.target_positions),
            subkeys(inputs.dropout_keys, 0),
        )
        return attend(query, key, value, *places, self._details.attention_dropout, keys, bias=bias)


class Bert(Encoder):
    """With a learned table of positions."""

    block_class: Callable[..., Block] = BertBlock

    def __init__(self, config: ModelConfig, dtype: str) -> None:
        super().__init__(dtype)
        self.config = config
        self._details = details = _details(config)
        self._offset = position_offset(config)
        width, initializer = embedding_width(config), Initializer(config.initializer_range)
        padded = initializer._replace(zero_row=config.pad_token_id)
        self.tokens = Embedding(config.vocab_size, width, padded, dtype)
        table = config.max_position_embeddings, width, padded if self._offset else initializer
        self.positions = Embedding(*table, dtype) if has_position_table(config) else None
        self.types = (
            Embedding(details.token_types, width, initializer, dtype)
            if details.token_types
            else None
        )
        self.embedding_norm = LayerNorm(width, details.epsilon, True, dtype)
        widening = width, config.hidden_size, True, initializer, dtype
        self.widen = Dense(*widening) if width != config.hidden_size else None
        self.blocks = [self.block_class(config, dtype) for _ in range(config.num_hidden_layers)]
        self.head_style = HeadStyle(details.head_activation, details.epsilon, initializer)

    def embed(self, inputs: Inputs) -> Tensor:
        x, types = self.tokens(inputs.input_ids), self.types
        if types and self._details.token_types > 1 and inputs.token_type_ids is not None:
            x, types = x + types(inputs.token_type_ids), None
        if self.positions:  # The table has fewer rows than a batch has tokens.
            table = self.positions.weight + types.weight[0] if types else self.positions.weight
            x += ops.take(table, self._position_rows(inputs), axis=0)
        elif types:
            x += types.weight[0]
        x = dropout(self.embedding_norm(x), self._details.dropout, subkeys(inputs.dropout_keys, 0))
        return self.widen(x) if self.widen else x

    def _position_rows(self, inputs: Inputs) -> Tensor:
        rows = inputs.position_ids + self._offset
        if not self.pad_id_is_text:
            return rows
        # transformers gives the pad id the padding's row wherever it stands, and does not count it.
        is_pad = ops.cast(inputs.input_ids == self.config.pad_token_id, "int32")
        before = ops.cumsum(is_pad, 1) - is_pad
        starts = ops.cumsum(ops.ones_like(is_pad), 1) - 1 - inputs.position_ids
        passed = before - ops.take_along_axis(before, starts, 1)
        return ops.where(is_pad > 0, self.config.pad_token_id, rows - passed)
