"""Our layers for a transformers config. They hold no weights."""

import importlib
from collections.abc import Mapping
from typing import cast

from pipeline.models.config import BertConfig, ModelConfig, position_offset
from pipeline.models.encoder import Encoder
from pipeline.models.heads import DetectionHead, Head, LMHead, MaskedLMHead
from pipeline.models.hf.families import FAMILIES
from pipeline.models.model import Model
from tfrecord_prep.tokenizer import Tokenizer


def build_encoder(config: ModelConfig, tokenizer: Tokenizer, bfloat16: bool = False) -> Encoder:
    module, name = FAMILIES[config.model_type].encoder.split(":")
    family = getattr(importlib.import_module(f"pipeline.models.{module}"), name)
    encoder: Encoder = family(config, "mixed_bfloat16" if bfloat16 else "float32")
    roles = [role for role, index in tokenizer.ids.items() if index == config.pad_token_id]
    encoder.pad_id_is_text = bool(position_offset(config)) and roles != ["pad"]
    return encoder


def with_head(
    encoder: Encoder, head: Head, names: Mapping[str, str], renamed: Mapping[str, str] | None = None
) -> Model:
    return Model(encoder, FAMILIES[encoder.config.model_type].layers, head, names, renamed)


def with_lm_head(encoder: Encoder) -> Model:
    """The head that scores every token: a masked LM's, a causal one's or T5's."""
    config, family = encoder.config, FAMILIES[encoder.config.model_type]
    kind = MaskedLMHead if "dense" in family.lm_head else LMHead
    head = kind(config, encoder.head_style, encoder.dtype_policy.name)
    tied = {f"{family.lm_head['decoder']}.bias": family.decoder_bias}
    return with_head(encoder, head, family.lm_head, tied if config.tie_word_embeddings else None)


def with_detection_head(encoder: Encoder) -> Model:
    config = cast(BertConfig, encoder.config)
    head = DetectionHead(config, encoder.head_style, encoder.dtype_policy.name)
    return with_head(encoder, head, FAMILIES[config.model_type].detection_head)
