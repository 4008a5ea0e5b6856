"""ModernBERT: rotary positions, a gated MLP, and local attention between global layers.

https://arxiv.org/abs/2412.13663        Its causal form: https://arxiv.org/abs/2507.11412
"""

import re
from collections.abc import Sequence

from pipeline.models.config import ModelConfig
from pipeline.models.family import DECODER, BadValue, Family, lm_head_names, require_multiple
from pipeline.models.plans import BARE, CHOICES, SEQUENCES, HeadPlan, Initializer, NamedPlan
from pipeline.models.shape import Shape
from pipeline.tensor import Arrays
from tfrecord_prep.base.json_types import JsonObject
from tfrecord_prep.base.logs import log

GLOBAL, LOCAL = "full_attention", "sliding_attention"
# transformers 4's names for what version 5 keeps in rope_parameters and layer_types.
GLOBAL_BASE, GLOBAL_EVERY = "global_rope_theta", "global_attn_every_n_layers"
ROPE_BASES = {GLOBAL_BASE: GLOBAL, "local_rope_theta": LOCAL}
OF_ONE_FORM = (
    *("sliding_window", "use_cache", "classifier_pooling", "deterministic_flash_attn"),
    *("sparse_prediction", "sparse_pred_ignore_index"),
)


class ModernBert(Family):
    model_type, architecture, prefix = "modernbert", "ModernBertForMaskedLM", "model"
    backbone = "pipeline.models.modernbert.layers:ModernBertBackbone"
    rate_factor = 2.0
    layers = {
        "tokens": "model.embeddings.tok_embeddings",
        "embedding_norm": "model.embeddings.norm",
        "#.attention_norm": "model.layers.#.attn_norm",
        "#.query_key_value": "model.layers.#.attn.Wqkv",
        "#.attention_out": "model.layers.#.attn.Wo",
        "#.mlp_norm": "model.layers.#.mlp_norm",
        "#.up": "model.layers.#.mlp.Wi",
        "#.down": "model.layers.#.mlp.Wo",
        "final_norm": "model.final_norm",
    }
    lm_head, decoder_bias = lm_head_names("head.dense", "head.norm", "decoder"), "decoder.bias"
    default_sizes = {"num_hidden_layers": 22, "intermediate_size": 1152}
    default_sizes |= {"local_attention": 128, GLOBAL_EVERY: 3}
    published = {
        "answerdotai/ModernBERT-base": {"vocab_size": 50_368},
        "jhu-clsp/ettin-encoder-32m": {"vocab_size": 50_368, "num_hidden_layers": 10}
        | {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 576},
        "jhu-clsp/mmBERT-base": {"vocab_size": 256_000},
        "jhu-clsp/mmBERT-small": {"vocab_size": 256_000}
        | {"hidden_size": 384, "num_attention_heads": 6},
    }
    older_keys = (*ROPE_BASES, GLOBAL_EVERY)
    other_form = "modernbert-decoder"

    def has_position_table(self, config: ModelConfig) -> bool:
        return False

    def shape(self, config: ModelConfig) -> Shape:
        kinds = getattr(config, "layer_types", None) or [
            LOCAL if number % getattr(config, GLOBAL_EVERY) else GLOBAL
            for number in range(config.num_hidden_layers)
        ]
        window = getattr(config, "sliding_window", None) or config.local_attention // 2
        return Shape(
            config.hidden_size,
            config.num_attention_heads,
            config.intermediate_size,
            tuple(window if kind == LOCAL else None for kind in kinds),
            config.vocab_size,
            is_gated=True,
            joins_projections=True,
            is_causal=self.structure == DECODER,
        )

    def head_plan(self, config: ModelConfig, head: str) -> NamedPlan:
        if head == BARE:
            return HeadPlan(), {}
        plan = HeadPlan(
            takes_mean=head in (SEQUENCES, CHOICES) and config.classifier_pooling == "mean",
            activation=config.classifier_activation,
            has_norm=True,
            dropout=config.classifier_dropout,
            last_initializer=Initializer(
                config.hidden_size**-0.5, config.initializer_cutoff_factor or 3
            ),
        )
        return plan, {"dense": "head.dense", "norm": "head.norm", "last": "classifier"}

    def pool_by_mean(self, config: ModelConfig) -> bool:
        config.classifier_pooling = "mean"
        return True

    def settle(self, values: JsonObject, changes: JsonObject) -> None:
        """Leave each setting under one name, so that an override of the other name counts."""
        if values.get("local_rope_theta", 0) is None:
            values["local_rope_theta"] = values.get("global_rope_theta", 160_000.0)
        for key, layers in ROPE_BASES.items():
            rope = (values.get("rope_parameters") or {}).get(layers, {})
            if "rope_theta" in rope and key in values:
                base = values.pop(key)
                if key in changes:
                    rope["rope_theta"] = base
        listed = values.get("layer_types")
        is_stale = listed and len(listed) != values.get("num_hidden_layers", len(listed))
        if "layer_types" not in changes and (is_stale or GLOBAL_EVERY in changes):
            values.pop("layer_types", None)
        if "local_attention" in changes:
            values.pop("sliding_window", None)

    def check(self, config: ModelConfig) -> None:
        if self.structure == DECODER and config.sliding_window < 1:
            raise BadValue("local_attention", config.local_attention, "at least 2")
        kinds = config.layer_types
        if len(kinds) != config.num_hidden_layers or not {*kinds} <= {GLOBAL, LOCAL}:
            raise BadValue("layer_types", kinds, f"{GLOBAL} or {LOCAL} for each layer")
        for rope in (config.rope_parameters[kind] for kind in (GLOBAL, LOCAL)):
            if rope["rope_type"] != "default":
                raise BadValue("rope_type", rope["rope_type"], "default")
            if not isinstance(rope["rope_theta"], int | float) or not rope["rope_theta"] > 0:
                raise BadValue("rope_theta", rope["rope_theta"], "a number above 0")
        require_multiple(config, 2 * config.num_attention_heads)  # Rotary positions turn pairs.

    def extend_context(self, config: ModelConfig, length: int, overrides: Sequence[str]) -> None:
        """Raise the global layers' rotary base. The local ones see the same distances as before."""
        # The line through ModernBERT's two phases: 10,000 at 1,024 tokens, and 160,000 at 8,192.
        base = float(round(10_000 * (length / 1024) ** (4 / 3)))
        rope = config.rope_parameters[GLOBAL]
        if rope["rope_theta"] < base and not any("rope" in text for text in overrides):
            log.info("The rotary base rises from %g to %g.", rope["rope_theta"], base)
            rope["rope_theta"] = base

    def for_transformers_4(self, config: ModelConfig) -> JsonObject:
        """What version 4 cannot express is null, so that it fails and builds no other model."""
        bases: JsonObject = {
            k: config.rope_parameters[x]["rope_theta"] for k, x in ROPE_BASES.items()
        }
        is_global = [kind == GLOBAL for kind in config.layer_types]
        if self.structure == DECODER:  # Version 4 gives every layer of it the global base.
            is_same = all(is_global) or len({*bases.values()}) == 1
            return bases if is_same else bases | {GLOBAL_BASE: None}
        periods = range(1, len(is_global) + 1)
        fitting = (n for n in periods if is_global == [i % n == 0 for i in range(len(is_global))])
        return bases | {GLOBAL_EVERY: next(fitting, None)}

    def warn_of_transformers_4(self, config: ModelConfig) -> None:
        keys = self.for_transformers_4(config)
        if keys[GLOBAL_BASE] is None:
            log.info("The model needs transformers 5: its local layers have their own rotary base.")
        if keys.get(GLOBAL_EVERY, 1) is None:
            log.warning("transformers 4 cannot express these layer_types, and will not load them.")

    def converted_values(self, values: JsonObject) -> JsonObject:
        kept = {key: value for key, value in values.items() if key not in OF_ONE_FORM}
        if "sliding_window" in values:
            kept["local_attention"] = 2 * values["sliding_window"]
        return kept | {"model_type": self.model_type, "architectures": [self.architecture]}

    def converted_tensors(self, tensors: Arrays) -> Arrays:
        import numpy as np  # `--help` is quicker without it.

        converted = {}
        for name, array in tensors.items():
            if ".q_proj." in name:
                parts = [tensors[name.replace(".q_proj.", f".{part}_proj.")] for part in "qkv"]
                converted[name.replace(".q_proj.", ".Wqkv.")] = np.concatenate(parts)
            elif not re.search(r"\.[kv]_proj\.", name):
                converted[re.sub(r"^lm_head\.", "head.", name)] = array
        return converted


class ModernBertDecoder(ModernBert):
    """A trained one can go on as an encoder: https://arxiv.org/abs/2507.00994"""

    model_type, architecture = "modernbert-decoder", "ModernBertDecoderForCausalLM"
    backbone, structure = "pipeline.models.modernbert.layers:CausalBackbone", DECODER
    layers = {key: name for key, name in ModernBert.layers.items() if key != "#.query_key_value"}
    layers |= {f"#.{x}": f"model.layers.#.attn.{x[0]}_proj" for x in ("query", "key", "value")}
    lm_head = lm_head_names("lm_head.dense", "lm_head.norm", "decoder")
    published = {}
    other_form, converts_when_trained = "modernbert", True
