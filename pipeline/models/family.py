"""What the rest of the product may ask of a model family. It imports no framework."""

import re
from collections.abc import Sequence

from pipeline.models.config import ModelConfig
from pipeline.models.plans import NamedPlan
from pipeline.models.shape import Shape
from pipeline.tensor import Arrays
from tfrecord_prep.base.json_types import JsonObject

ENCODER, DECODER, ENCODER_DECODER = "encoder", "decoder", "encoder-decoder"
IMAGE_ENCODER = "image encoder"


class BadValue(Exception):
    """Its arguments are a config's key, the key's value, and the words for what it must be."""


class Family:
    """A subclass sets the attributes that have no value here, and overrides what differs."""

    model_type: str
    architecture: str  # transformers' class with the head that pretraining trains.
    backbone: str  # Our Keras layers, as module:class. They are imported when they are built.
    structure = ENCODER
    rate_factor = 1.0  # Of the rate for fine-tuning that suits a BERT of its size.

    # transformers' names for our layers, by attribute. `#` stands for a block's number.
    prefix: str  # It begins the backbone's names, and tells them from a head's.
    layers: dict[str, str]
    lm_head: dict[str, str]
    decoder_bias: str  # The name of the output's bias while the decoder is tied.
    table_copies: tuple[str, ...] = ()  # Further names that a file may give the token embeddings.
    detection_head: dict[str, str] = {}  # Of a family that can learn to detect replaced tokens.
    detection_class = "Model"  # How the name of transformers' class with that head ends.

    new_config: JsonObject = {}  # For a new model, where transformers' defaults will not do.
    aliases: tuple[str, ...] = ()  # Further names for such a model.
    usual_config = ""  # What a new model is made from, if not from `model_type`.
    # The planner runs without transformers, so it needs the defaults and the family's own names.
    default_sizes: JsonObject = {}
    size_names: dict[str, str] = {}  # The usual name for each of the family's own.
    published: dict[str, JsonObject] = {}  # The configs of models that are advised by name.
    demo_sizes: JsonObject = {
        "num_hidden_layers": 2,
        "hidden_size": 128,
        "num_attention_heads": 4,
        "intermediate_size": 256,
    }
    older_keys: tuple[str, ...] = ()  # transformers 4's keys, which an override may still use.
    unused_keys: tuple[str, ...] = ()  # Keys that change nothing, and so are not checked.

    other_form: str | None = None  # The family with the same weights and another structure.
    converts_when_trained = False  # Whether a trained model can go on in that form.

    @property
    def stem(self) -> str:
        """What the names of transformers' classes for this family begin with."""
        return re.sub(r"(For|LMHead).*", "", self.architecture)

    @property
    def base(self) -> str:
        """What the names of the backbone's weights begin with."""
        return self.prefix and f"{self.prefix}."

    @property
    def table(self) -> str:
        """The name of the token embeddings."""
        return f"{self.layers['tokens']}.weight"

    @property
    def by_token(self) -> set[str]:
        """The names of the weights that have a row for each token."""
        decoder = {f"{self.lm_head['decoder']}.{part}" for part in ("weight", "bias")}
        return {self.table, *decoder, self.decoder_bias, *self.table_copies}

    def shape(self, config: ModelConfig) -> Shape:
        """Return the sizes from which FLOPs and memory are counted."""
        raise NotImplementedError

    def head_plan(self, config: ModelConfig, head: str) -> NamedPlan:
        """Describe one of the heads that transformers has for fine-tuning an encoder."""
        raise NotImplementedError

    def pool_by_mean(self, config: ModelConfig) -> bool:
        """Have the head for sequences take their mean. Return False if no config can say that."""
        return False

    def has_position_table(self, config: ModelConfig) -> bool:
        return True

    def position_offset(self, config: ModelConfig) -> int:
        """Return the row of the position table that a text's first token takes."""
        return 0

    def embedding_width(self, config: ModelConfig) -> int:
        return config.hidden_size

    def generator_sizes(self, config: ModelConfig) -> dict[str, int]:
        """Return the sizes that differ in the small model which replaces tokens for this one."""
        return {"num_hidden_layers": max(config.num_hidden_layers // 2, 1)}

    def settle(self, values: JsonObject, changes: JsonObject) -> None:
        """Drop or mend those of a config's values that the user's `changes` have outdated."""

    def restore(self, config: ModelConfig, values: JsonObject) -> None:
        """Put back any of the values that transformers changed as it made the config."""

    def required_values(self, config: ModelConfig) -> JsonObject:
        """Return the keys of which our layers follow only one value."""
        return {}

    def check(self, config: ModelConfig) -> None:
        """Raise `BadValue` for a config that our layers would not follow as transformers does."""
        require_multiple(config, config.num_attention_heads)

    def adopt_pretrained(self, config: ModelConfig) -> dict[str, str]:
        """Adjust a stored model's config. Return the parts of its weights' names to replace."""
        return {}

    def adopt_for_training(self, config: ModelConfig, name: str, is_new: bool) -> None:
        """Adjust the config that a run starts from."""

    def lengthen(self, config: ModelConfig) -> None:
        """Keep what a trained model knows of positions, before it is given more of them."""

    def extend_context(self, config: ModelConfig, length: int, overrides: Sequence[str]) -> None:
        """Adjust the config for a second phase on longer rows."""

    def for_transformers_4(self, config: ModelConfig) -> JsonObject:
        """Return the keys that make transformers 4 build the model that version 5 does."""
        return {}

    def warn_of_transformers_4(self, config: ModelConfig) -> None:
        """Log it if transformers 4 will not load the model."""

    def converted_values(self, values: JsonObject) -> JsonObject:
        """Return a config of `other_form` in this family's form."""
        raise NotImplementedError

    def converted_tensors(self, tensors: Arrays) -> Arrays:
        """Return weights of `other_form`, or their moments, under this family's names."""
        raise NotImplementedError


def require_multiple(config: ModelConfig, multiple: int) -> None:
    if config.hidden_size % multiple:
        wanted = f"a multiple of {multiple}, to divide among {config.num_attention_heads} heads"
        raise BadValue("hidden_size", config.hidden_size, wanted)


def lm_head_names(dense: str, norm: str, decoder: str) -> dict[str, str]:
    return {"dense": dense, "norm": norm, "decoder": decoder}
