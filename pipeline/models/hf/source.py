"""The model that a command starts from: new, pretrained, or pretrained with another tokenizer."""

import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from pipeline.models.config import (
    DIFFERENCE,
    GENERATOR,
    DebertaConfig,
    DistilBertConfig,
    ModelConfig,
    T5Config,
    embedding_width,
)
from pipeline.models.hf import configs, longer_rows, pretrained
from pipeline.models.hf.build import build_encoder, with_lm_head
from pipeline.models.hf.conversion import converted_tensors
from pipeline.models.hf.families import DEFAULT_CONFIGS, FAMILIES
from pipeline.models.hf.generator import SIZES_KEY, join_generator, sizes_of
from pipeline.models.hf.model_folder import read_config
from pipeline.models.hf.names import GENERATOR_WEIGHTS
from pipeline.models.hf.objectives import for_objective
from pipeline.models.hf.sentence_modules import read_sentence_modules
from pipeline.models.hf.tokenizer_check import check_tokenizer
from pipeline.models.hf.tokenizer_swap import carry_over
from pipeline.models.hf.weight_files import decode_tensors, read_tensors
from pipeline.models.model import Model
from pipeline.models.pair import Pair
from pipeline.tensor import Arrays
from tfrecord_prep.base import repository
from tfrecord_prep.base.errors import UserError
from tfrecord_prep.base.json_types import JsonObject
from tfrecord_prep.base.logs import log
from tfrecord_prep.tokenizer import Tokenizer, load_tokenizer
from tfrecord_prep.tokenizer.loading import NoTokenizer

# DeBERTa's masked-LM head has two sets of names. Models are written with the usual one.
TO_LEGACY_HEAD = {
    "lm_predictions.lm_head.bias": "cls.predictions.bias",
    "lm_predictions.lm_head.": "cls.predictions.transform.",
}


class ModelChoice(NamedTuple):
    """The model that the user has named, if any."""

    pretrained: str | None = None
    config: str | None = None  # For a new model.
    overrides: tuple[str, ...] = ()
    objective: str = "mlm"
    generator: str | None = None  # A pretrained one, for replaced-token detection.
    extends_context: bool = False


@dataclass(frozen=True)
class ModelSource:
    config: ModelConfig
    tokenizer: Tokenizer
    pretrained: str | None = None
    before_swap: tuple[ModelConfig, Tokenizer] | None = None  # Those of the pretrained model.
    extra_files: dict[str, bytes] = field(default_factory=dict)  # Passed on to the trained model.
    unused_tensors: list[Arrays] = field(default_factory=list)  # Read early, for one use.
    max_length: int | None = None  # Where the exported tokenizer cuts, if below the model's limit.
    new_head: tuple[str, ...] = ()  # Layers that start anew, though the file may have them.
    renamed: dict[str, str] = field(default_factory=dict)  # Parts of the file's names, and ours.
    generator: str | None = None
    grows_positions: bool = False
    was_causal: bool = False  # Whether the file has the other form of this encoder.
    is_branch: bool = False  # Then `pretrained` only names what an earlier run began with.
    checkpoint: str | None = None  # The fingerprint of another run's checkpoint to start from.

    def weights(
        self, model: Model, seed: int | None, log_frequencies: NDArray[np.float32] | None = None
    ) -> Arrays:
        """Without a `seed`, nothing may be drawn at random."""
        if self.pretrained is None:
            return model.initial_weights(seed or 0)
        stored = self.unused_tensors.pop() if self.unused_tensors else read_tensors(self.pretrained)
        tensors = self._adapted(stored, log_frequencies)
        if isinstance(model, Pair):
            generator = self._adapted(self._generator_tensors(self.pretrained), log_frequencies)
            tensors = join_generator(self.config, tensors, generator)
        return pretrained.fit_weights(model, tensors, self.pretrained, seed)

    def _adapted(self, stored: Arrays, log_frequencies: NDArray[np.float32] | None) -> Arrays:
        tensors = pretrained.standard_names(stored, self.config, self.renamed)
        tensors = converted_tensors(tensors) if self.was_causal else tensors
        tensors = {n: x for n, x in tensors.items() if n.partition(".")[0] not in self.new_head}
        if self.before_swap and tensors:
            old_config, old = self.before_swap
            tensors = carry_over(
                tensors, old_config, self.config, old, self.tokenizer, log_frequencies
            )
        return longer_rows.grow_positions(tensors, self.config) if self.grows_positions else tensors

    def _generator_tensors(self, location: str) -> Arrays:
        if self.generator:
            return read_tensors(self.generator)
        if (data := repository.read_file(location, GENERATOR_WEIGHTS)) is None:
            log.warning(
                "%s comes with no generator, so a new one learns beside it. Until it has, the "
                "replaced tokens are easy to find. To load one, pass --generator_name_or_path.",
                location,
            )
            return {}
        stored = decode_tensors(data, f"{location}/{GENERATOR_WEIGHTS}")
        return {n.removeprefix(GENERATOR): x for n, x in stored.items() if n != DIFFERENCE}


def pretrained_source(
    location: str,
    overrides: tuple[str, ...] = (),
    shards_tokenizer: Tokenizer | None = None,
    was_tied: bool | None = None,
) -> ModelSource:
    """A run that has begun says whether its decoder `was_tied`, so no weights need be read."""
    config = read_config(location, overrides)
    tokenizer = _own_tokenizer(location, config, shards_tokenizer)
    if FAMILIES[config.model_type].is_encoder:
        tokenizer.require_masking(f"The tokenizer of {location}")
    spare = tokenizer.special_ids - set(tokenizer.ids.values())  # No text turns into these.
    if any(i >= config.vocab_size and i not in spare for i in tokenizer.vocabulary.values()):
        raise UserError(
            f"{location}: the tokenizer has {tokenizer.size} tokens, and the model only "
            f"{config.vocab_size}. Put the model's own tokenizer in that folder. To train with "
            "more tokens, make the shards with the larger tokenizer."
        )
    if getattr(config, "sinusoidal_pos_embds", False):  # The file holds the table itself.
        cast(DistilBertConfig, config).sinusoidal_pos_embds = False
    source = ModelSource(config, tokenizer, location)
    if config.model_type == "deberta-v2" and not cast(DebertaConfig, config).legacy:
        cast(DebertaConfig, config).legacy = config.tie_word_embeddings = was_tied = True
        source.renamed.update(TO_LEGACY_HEAD)
    if config.model_type == "t5":  # As in transformers 5, the weights decide.
        config.tie_word_embeddings = True
    if config.tie_word_embeddings and was_tied is None:
        source.unused_tensors.append(read_tensors(location))
        named = pretrained.standard_names(source.unused_tensors[0], config)
        was_tied = not pretrained.has_own_decoder(named, config)
    if config.tie_word_embeddings and not was_tied:
        log.info("%s has a decoder of its own, so it is not tied to the embeddings.", location)
        config.tie_word_embeddings = False
    return source


def _own_tokenizer(
    location: str, config: ModelConfig, shards_tokenizer: Tokenizer | None
) -> Tokenizer:
    try:
        tokenizer = load_tokenizer(location)
    except NoTokenizer:  # The reference script saves none.
        if shards_tokenizer is None or shards_tokenizer.size != config.vocab_size:
            raise
        log.warning("%s has no tokenizer. The shards' has its size, and is taken for it.", location)
        return shards_tokenizer
    check_tokenizer(location, tokenizer, config)
    return tokenizer


def starting_config(choice: ModelChoice) -> ModelConfig:
    name = choice.pretrained or choice.config or DEFAULT_CONFIGS[choice.objective]
    config = read_config(name, choice.overrides)
    config = for_objective(config, choice.objective, name, is_new=not choice.pretrained)
    if config.model_type == "t5" and not cast(T5Config, config).scale_decoder_outputs:
        config.tie_word_embeddings = False  # T5 1.1
    if config.model_type == "deberta-v2":
        cast(DebertaConfig, config).legacy = True
    if not choice.pretrained and getattr(config, "sinusoidal_pos_embds", False):
        raise UserError(
            f"{name}: a new model learns its positions. "
            "Pass --config_overrides sinusoidal_pos_embds=false."
        )
    return config


def training_source(
    choice: ModelChoice, tokenizer: Tokenizer, length: int, was_tied: bool | None = None
) -> ModelSource:
    name = choice.pretrained
    if name is None:
        source = ModelSource(starting_config(choice), tokenizer)
        configs.adopt_tokenizer(source.config, tokenizer)
    else:
        source = pretrained_source(name, choice.overrides, tokenizer, was_tied)
        config = for_objective(source.config, choice.objective, name, is_new=False)
        if was_causal := config is not source.config:
            log.info("%s is causal. For --objective mlm, it becomes an encoder.", name)
        source = replace(source, config=config, was_causal=was_causal)
        source = _with_generator(source, choice.generator) if choice.generator else source
        if source.tokenizer.fingerprint != tokenizer.fingerprint:
            before, config = (source.config, source.tokenizer), copy.deepcopy(source.config)
            source = replace(source, config=config, tokenizer=tokenizer, before_swap=before)
            configs.adopt_tokenizer(config, tokenizer)
        if read_sentence_modules(name):
            log.info(
                "%s is a sentence-transformers model. Pretraining harms its search, so the result "
                "is a plain encoder. To make a search model of that, train it on pairs with "
                "`tpu-mlm finetune --task sentence-similarity`.",
                name,
            )
    older_keys = configs.for_transformers_4(source.config)
    if older_keys.get(configs.GLOBAL_BASE, 1) is None:
        log.info(
            "The model will need transformers 5, as its local layers have their own rotary base."
        )
    if older_keys.get(configs.GLOBAL_EVERY, 1) is None:
        log.warning("transformers 4 cannot express these layer_types, and will not load the model.")
    longer_rows.fit_length(source.config, length, name, choice.extends_context)
    if choice.extends_context and not any("rope" in text for text in choice.overrides):
        longer_rows.raise_rotary_base(source.config, length)
    return replace(source, grows_positions=choice.extends_context)


def _with_generator(source: ModelSource, location: str) -> ModelSource:
    other, own = pretrained_source(location, (), source.tokenizer, was_tied=True), source.config
    described = [
        (s.config.model_type, embedding_width(s.config), s.tokenizer.fingerprint)
        for s in (source, other)
    ]
    if described[0] != described[1]:
        raise UserError(
            f"{location} cannot be the generator of {source.pretrained}: the two need one type, "
            "one tokenizer and one width of embeddings. Give another --generator_name_or_path."
        )
    setattr(own, SIZES_KEY, sizes_of(other.config))
    return replace(source, generator=location, renamed=source.renamed | other.renamed)


def branch_source(
    values: JsonObject,
    began_with: str | None,
    choice: ModelChoice,
    tokenizer: Tokenizer,
    length: int,
) -> ModelSource:
    """The model of an earlier run. Its weights come from a checkpoint."""
    config = configs.make_config(values, "The checkpoint's model", choice.overrides)
    config = for_objective(config, choice.objective, "The checkpoint's model", is_new=False)
    longer_rows.fit_length(config, length, "The checkpoint's model")
    return ModelSource(config, tokenizer, began_with, is_branch=True)


def load_masked_lm(source: ModelSource, bfloat16: bool = False) -> tuple[Model, Arrays]:
    if not FAMILIES[source.config.model_type].is_encoder:
        raise pretrained.NoHead(
            f"{source.pretrained} is a {source.config.model_type} model, which writes text and has "
            "no masked-LM head. Give an encoder."
        )
    model = with_lm_head(build_encoder(source.config, source.tokenizer, bfloat16))
    return model, source.weights(model, None)
