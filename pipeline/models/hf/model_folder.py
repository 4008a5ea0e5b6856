"""Model folders as transformers writes and reads them."""

import json
from collections.abc import Sequence

from pipeline.models.config import ModelConfig, longest_row
from pipeline.models.hf.configs import for_transformers_4, make_config
from pipeline.models.hf.families import FAMILIES, bare_config
from pipeline.models.hf.generator import split_generator
from pipeline.models.hf.names import CONFIG, GENERATOR_WEIGHTS, WEIGHTS
from pipeline.models.hf.stored_config import stored_config
from pipeline.models.hf.text_limit import TextLimit
from pipeline.models.hf.weight_files import encode_tensors
from pipeline.tensor import Arrays
from tfrecord_prep import tokenizer
from tfrecord_prep.base import repository


def model_files(
    config: ModelConfig,
    vocabulary: tokenizer.Tokenizer,
    weights: Arrays,
    max_length: int | None = None,
) -> dict[str, bytes]:
    weights, generator = split_generator(config, weights)
    files = describing_files(config, vocabulary, max_length)
    files |= {GENERATOR_WEIGHTS: encode_tensors(generator)} if generator else {}
    return files | {WEIGHTS: _weights_file(config, weights)}


def _weights_file(config: ModelConfig, weights: Arrays) -> bytes:
    family = FAMILIES[config.model_type]
    if (
        family.decoder_bias not in weights
        and (name := f"{family.lm_head['decoder']}.bias") in weights
    ):
        weights = weights | {family.decoder_bias: weights[name]}  # Untied, transformers wants both.
    return encode_tensors(weights)


def describing_files(
    config: ModelConfig, vocabulary: tokenizer.Tokenizer, max_length: int | None = None
) -> dict[str, bytes]:
    """The config and the tokenizer, which stay the same through a run."""
    typed = ["token_type_ids"] if getattr(config, "type_vocab_size", 1) > 1 else []
    names = ["input_ids", *typed, "attention_mask"]
    family, ends = FAMILIES[config.model_type], {}
    if not family.is_encoder:  # What `generate` and its users look for.
        roles = {"bos_token": "cls", "eos_token": "sep"}.items()
        ends = {key: vocabulary.token(role) for key, role in roles if role in vocabulary.ids}
    if "clm" in family.objectives:
        vocabulary = vocabulary.for_prompts()
    if max_length:
        vocabulary = TextLimit(max_length).applied_to(vocabulary)
    values = json.loads(config.to_json_string()) | for_transformers_4(config)
    return {
        CONFIG: json.dumps(values, indent=2, sort_keys=True).encode() + b"\n",
        **vocabulary.files(
            model_max_length=max_length or longest_row(config), model_input_names=names, **ends
        ),
    }


def read_config(location: str, overrides: Sequence[str] = ()) -> ModelConfig:
    """From a model type, a JSON file, a folder or a Hub name."""
    if (values := bare_config(location)) and not repository.is_folder(location):
        return make_config(values, location, overrides)
    return make_config(stored_config(location), location, overrides)
