"""The corpus that the flags of `run` describe, measured by a sample. Nothing is written."""

from pipeline.config.settings import RunConfig
from pipeline.planning.corpus import KEPT_BYTES, Corpus, text_corpus
from tfrecord_prep.base import storage
from tfrecord_prep.base.config import SettingValues
from tfrecord_prep.base.errors import UserError
from tfrecord_prep.base.in_memory import FilePaths
from tfrecord_prep.job.census import take_census
from tfrecord_prep.job.planning import default_validation_share
from tfrecord_prep.job.reports import no_text
from tfrecord_prep.sources.access import Access
from tfrecord_prep.sources.discovery import find_corpus, find_files
from tfrecord_prep.sources.formats import estimated_text_bytes
from tfrecord_prep.tokenizer import load_tokenizer


def with_text_files(config: RunConfig) -> RunConfig:
    """With no task, transformers' names for files mean the text."""
    if config.task:
        return config
    if config.task_settings or (config.train_file and (config.input or config.demo)):
        raise UserError("Labelled examples need a --task. Give text as --input alone.")
    files = {"input": config.train_file, "validation_input": config.validation_file}
    given: SettingValues = {
        name: FilePaths(getattr(config, name) + paths) for name, paths in files.items() if paths
    }
    return RunConfig(**config.given() | given)


def named_tokenizer(config: RunConfig) -> str | None:
    """None if `run` trains one."""
    asks_vocabulary = config.given().keys() & {"vocab_size", "algorithm", "sentinels"}
    inherited = None if asks_vocabulary else config.model_name_or_path
    return config.tokenizer or config.resume_from_checkpoint or inherited


def measure_text(config: RunConfig, folder: str, length: int) -> Corpus:
    """`folder` may lie inside an input folder, and is not taken for text."""
    Access.to(config.validation_input, config.billing_project).bill_reads()
    held_out = find_files(config.validation_input, folder, skips=config.on_error == "skip")
    files = find_corpus(config, folder)
    held = {storage.resolve_links(file.path) for file in held_out}
    files = [file for file in files if storage.resolve_links(file.path) not in held] or files
    parts = take_census(files, config, KEPT_BYTES)
    if not (text_bytes := sum(part.text_bytes * part.scale for part in parts)):
        raise no_text([file.path for file in files])
    share = 0.0 if held_out else config.validation_fraction
    share = default_validation_share(text_bytes, length) if share is None else share
    name = named_tokenizer(config)
    corpus = text_corpus(parts, load_tokenizer(name) if name else config, length, share)
    held_rows = corpus.rows * sum(map(estimated_text_bytes, held_out)) / text_bytes
    return corpus._replace(validation_rows=corpus.validation_rows + round(held_rows))
