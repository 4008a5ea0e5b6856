"""`tpu-mlm finetune`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from pipeline.checkpoints.output_folder import refuse_foreign_files
from pipeline.checkpoints.store import checkpoint_folders, remove_checkpoint
from pipeline.commands.devices import start_best_devices
from pipeline.commands.finetune_choices import begun_identity
from pipeline.commands.finetune_run import FinetuneRun, load_labelled, plan_run
from pipeline.commands.finetune_texts import plan_self_training, read_unlabelled
from pipeline.commands.run import run_on
from pipeline.config.groups import DeviceSettings
from pipeline.config.settings import RunConfig
from pipeline.config.task_settings import FinetuneConfig, TaskSettings
from pipeline.data.labelled.examples import LabelledData
from pipeline.engines.protocol import Engine
from pipeline.engines.selection import prepare_process
from pipeline.models.hf.names import PRETRAINED
from pipeline.publish.score_rows import describe_tuned
from pipeline.results import OnMetrics, Results
from tfrecord_prep.base import repository, storage
from tfrecord_prep.base.errors import UserError
from tfrecord_prep.base.logs import log

# With --input, the output folder also holds the text that was used, and the earlier stages' models.
TEXTS, TEACHER = "unlabelled.jsonl", "labels-only"


@repository.asking_once()
def finetune(config: FinetuneConfig, *, on_metrics: OnMetrics | None = None) -> Results:
    """Fine-tune, or continue the run in `config.output_dir`. Return what all_results.json holds.

    Whenever metrics.jsonl gains a line, `on_metrics` is called with all its lines.
    """
    prepare_process(config.engine)
    folder = storage.absolute(config.output_dir)
    storage.refuse_file(folder)
    data = load_labelled(config, folder)
    engine = start_best_devices(config)
    with engine.hosts.failing_together():
        return finetune_on(config, data, engine, on_metrics)


def finetune_on(
    config: FinetuneConfig, data: object, engine: Engine, on_metrics: OnMetrics | None = None
) -> Results:
    if not isinstance(data, LabelledData):
        if config.input and not config.searches():
            raise UserError(f"--task {config.task} learns nothing from --input. Leave it out.")
        return plan_run(config, data, engine).train(on_metrics)
    texts = list[str]()
    if config.input:
        config, texts = _learn_from_text(config, data, engine)
    return _plan_last_run(config, data, texts, engine).train(on_metrics)


def _learn_from_text(
    config: FinetuneConfig, data: LabelledData, engine: Engine
) -> tuple[FinetuneConfig, list[str]]:
    """Pretrain on it, if the model can be. Return what to fine-tune, and the texts to label."""
    from pipeline.finetuning.source import has_masked_lm_head

    folder, model = storage.absolute(config.output_dir), config.model_name_or_path
    refuse_foreign_files(folder)
    pretrains = has_masked_lm_head(model)
    if not (pretrains or data.classifies_texts):
        raise UserError(
            f"{model} has no masked-LM head to pretrain, and only a classifier with one label for "
            "each text can label --input for itself. Leave out --input, or give a model with "
            "that head."
        )
    texts = read_unlabelled(config, data, folder)
    place, path = (storage.join(folder, name) for name in (PRETRAINED, TEXTS))
    engine.hosts.from_first(lambda: _write_texts(path, texts, bool(begun_identity(config))))
    if pretrains:
        own = config.values_for(DeviceSettings)
        own.update(model_name_or_path=model, input=path, output_dir=place, seed=config.seed)
        log.info("Pretraining on the unlabelled text.")
        run_on(RunConfig(**own), engine)
        engine.hosts.from_first(lambda: list(map(remove_checkpoint, checkpoint_folders(place))))
        config = replace(config, model_name_or_path=place)
    return config, texts if data.classifies_texts else []


def _write_texts(path: str, texts: Sequence[str], has_begun: bool) -> None:
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()
    if not (is_there := storage.exists(path)) and not has_begun:
        storage.write_bytes(path, lines)
    elif not is_there or storage.read_bytes(path) != lines:
        raise UserError(
            f"{storage.parent(path)} holds a run on other text than this --input. "
            "Give a new --output_dir."
        )


def _plan_last_run(
    config: FinetuneConfig, data: LabelledData, texts: Sequence[str], engine: Engine
) -> FinetuneRun:
    """Make the runs that come before the one whose model is the result."""
    from pipeline.commands.finetune_folds import cross_validate
    from pipeline.comparison.run_store import SELF_TRAINED, START
    from pipeline.finetuning.text_job import TextJob

    first = _teacher_config(config) if texts else config
    run, estimate = plan_run(first, data, engine), None
    if data.folds:
        run.checked()
        estimate = cross_validate(config, cast(TextJob, run.job).task, data, texts, engine)
    if texts and (not estimate or estimate.stage == SELF_TRAINED):
        before = run.train()
        run = plan_self_training(config, first.output_dir, data, texts, engine)
        own = {key: value for key, value in before.items() if key in ("first_score", "is_probed")}
        own |= {} if estimate else {"labels_only_score": dict(before)[run.job.main_score]}
        run.job.counts = {**run.job.counts, **own}
    elif texts:
        log.info("Self-training scored no better, so the model does without it.")
        run = plan_run(config, data, engine)
    if estimate:
        cast(TextJob, run.job).take_estimate(estimate.evaluation)
        run.job.ends_with_start = estimate.stage == START
    return run


def _teacher_config(config: FinetuneConfig) -> FinetuneConfig:
    shared = ("folds", "calibrate", "load_best_model_at_end")
    return FinetuneConfig(
        **config.values_for(TaskSettings),
        **{name: getattr(config, name) for name in shared},
        model_name_or_path=config.model_name_or_path,
        output_dir=storage.join(storage.absolute(config.output_dir), TEACHER),
    )


def describe(results: Mapping[str, object], config: FinetuneConfig) -> str:
    return describe_tuned(results)
