"""A pretrained model, with the config and the files that it has once it is fine-tuned."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.models.hf.longer_rows import fit_length
from pipeline.models.hf.objectives import drop_generator, require_encoder
from pipeline.models.hf.sentence_modules import read_pooling, sentence_modules
from pipeline.models.hf.source import ModelSource, pretrained_source
from pipeline.models.hf.stored_config import stored_config
from pipeline.models.hf.task_heads import BARE, HEADS, SPANS, TEXT, TOKENS, architecture
from pipeline.models.hf.text_limit import read_text_limit
from tfrecord_prep.base.errors import UserError
from tfrecord_prep.base.logs import log
from tfrecord_prep.tokenizer import Tokenizer

LAST_LAYERS = ("classifier", "pre_classifier", "qa_outputs")


def encoder_source(location: str, overrides: tuple[str, ...] = ()) -> ModelSource:
    """Only T5 keeps its head, so no other's weights are read to see whether that is tied."""
    is_t5 = stored_config(location).get("model_type") == "t5"
    source = pretrained_source(location, overrides, was_tied=None if is_t5 else True)
    drop_generator(source.config)
    return source


def source_for(head: str | None, location: str, overrides: tuple[str, ...] = ()) -> ModelSource:
    """Refuse a model that cannot take the head. With none, any model will do."""
    source = encoder_source(location, overrides)
    if head == TEXT and source.config.model_type != "t5":
        raise UserError(
            f"{location} is a {source.config.model_type} model, and this task needs a T5. Give "
            "one, such as google/flan-t5-small or a model of `tpu-mlm run --objective span`."
        )
    if head not in (None, TEXT):
        require_encoder(source.config, location, "this task")
    return source


def stored_head(location: str) -> tuple[str | None, list[str]]:
    """The head for fine-tuning that a model has, if any, and its labels."""
    stored = stored_config(location)
    name = str((stored.get("architectures") or [""])[0])
    names = stored.get("id2label") or {
        str(n): f"LABEL_{n}" for n in range(stored.get("num_labels", 2))
    }
    labels = [str(names[key]) for key in sorted(names, key=int)]
    return next((head for head in HEADS if name.endswith(head)), None), labels


def with_task(
    source: ModelSource,
    head: str,
    labels: Sequence[str],
    problem_type: str | None,
    length: int,
    tokenizer: Tokenizer,
) -> tuple[ModelSource, bool]:
    """Also return whether a bare model takes the mean. A head for the same labels is kept."""
    config, location = source.config, str(source.pretrained)
    fit_length(config, length, location)
    labels = list(labels) or ["score"] * bool(problem_type)
    old_head, old_labels = stored_head(location)
    is_kept = old_head == head and (not labels or sorted(labels) == sorted(old_labels))
    if old_head not in (None, BARE):
        fate = "is trained further" if is_kept else "is for other labels, so a new one is made"
        log.info("The head of %s %s.", location, fate)
    config.architectures = [architecture(config, head)]
    if labels:
        config.id2label = dict(enumerate(old_labels if is_kept else labels))
        config.label2id = {label: number for number, label in config.id2label.items()}
        config.problem_type = problem_type
    source = replace(source, tokenizer=tokenizer, new_head=() if is_kept else LAST_LAYERS)
    if head == BARE:
        return _as_search_model(source, length)
    # A tagger and a question answerer truncate nothing.
    return replace(source, max_length=None if head in (TOKENS, SPANS) else length), False


def _as_search_model(source: ModelSource, length: int) -> tuple[ModelSource, bool]:
    """One that was a search model before keeps its pooling, and reads as far as it did."""
    location, is_mean = str(source.pretrained), True
    if pooling := read_pooling(location):
        is_mean = pooling.takes_mean
        length = max(length, read_text_limit(location, source.config).tokens)
        if dropped := [*pooling.unsupported, *["do_lower_case"] * pooling.lowers_case]:
            log.warning(
                "%s has %s. The new model is trained, scored and saved without that.",
                location,
                " and ".join(dropped),
            )
    modules = sentence_modules(source.config.hidden_size, length, is_mean)
    return replace(source, extra_files=modules, max_length=length), is_mean
