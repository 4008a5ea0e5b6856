"""The task of each `--objective`."""

from collections.abc import Callable

from pipeline.config.settings import TrainingSettings
from pipeline.config.spans import USUAL_SENTINELS
from pipeline.models.config import ModelConfig
from pipeline.models.encoder import Encoder
from pipeline.models.hf.build import build_encoder
from pipeline.models.hf.generator import generator_config
from pipeline.models.hf.source import ModelSource
from pipeline.tasks.causal_lm import CausalLM
from pipeline.tasks.masked_lm import MaskedLM, Masking
from pipeline.tasks.protocol import AnyTask
from pipeline.tasks.replaced_tokens import ReplacedTokenDetection
from pipeline.tasks.span_corruption import SpanCorruption
from pipeline.tasks.token_prediction import LogFrequencies
from tfrecord_prep.base.errors import UserError
from tfrecord_prep.tokenizer import Tokenizer

MakeTask = Callable[[TrainingSettings, ModelSource, int, LogFrequencies | None], AnyTask]


def check_tokenizer(config: TrainingSettings, tokenizer: Tokenizer, length: int) -> None:
    """Refuse one that lacks the objective's special tokens."""
    if config.objective in ("mlm", "rtd"):
        tokenizer.require_masking("The tokenizer")
    if (there := len(tokenizer.sentinels)) < (needed := config.needed_sentinels(length)):
        shorter = ", or with a lower --max_length" if there else ""
        raise UserError(
            f"Span corruption of rows of {length} needs {needed} sentinels (<extra_id_0> and on), "
            f"and the tokenizer has {there}. Make the shards with one from `tpu-mlm tokenizer "
            f"--sentinels {max(needed, USUAL_SENTINELS)}`{shorter}."
        )


def make_task(
    config: TrainingSettings,
    source: ModelSource,
    length: int,
    log_frequencies: LogFrequencies | None = None,
) -> AnyTask:
    check_tokenizer(config, tokenizer := source.tokenizer, length)

    def encoder(model: ModelConfig = source.config) -> Encoder:
        return build_encoder(model, tokenizer, bool(config.bfloat16))

    masking = Masking(
        config.seed,
        config.mlm_probability,
        config.final_mlm_probability or config.mlm_probability,
        config.max_word_tokens if config.whole_word_mask else 1,
    )
    if config.objective == "clm":
        return CausalLM(encoder(), tokenizer, length, config.seed, log_frequencies)
    if config.objective == "span":
        mean_span = config.mean_noise_span_length
        return SpanCorruption(encoder(), tokenizer, length, masking, mean_span, log_frequencies)
    if config.objective == "rtd":
        generator = MaskedLM(encoder(generator_config(source.config)), tokenizer, length, masking)
        return ReplacedTokenDetection(encoder(), generator, length, config.seed, tokenizer.size)
    return MaskedLM(encoder(), tokenizer, length, masking, log_frequencies)
