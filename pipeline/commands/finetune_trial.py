"""A run of fine-tuning that is made for its scores alone: a seed of `compare`, or a fold."""

import contextlib
import math
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from pipeline.commands.finetune_choices import with_choices
from pipeline.commands.finetune_run import plan_run
from pipeline.commands.finetune_texts import LABELS, plan_self_training
from pipeline.comparison import run_store
from pipeline.comparison.run_store import SELF_TRAINED, START, TRAINED, Stage, StoredRun
from pipeline.config.groups import OptimizerSettings
from pipeline.config.task_settings import FinetuneConfig, TaskSettings
from pipeline.data.labelled.examples import LabelledData
from pipeline.engines.protocol import Engine
from pipeline.finetuning.entry import TextEntry
from pipeline.finetuning.registry import TASKS
from pipeline.finetuning.text_job import TextJob
from pipeline.tasks.protocol import WholeBatchTask
from tfrecord_prep.base import storage
from tfrecord_prep.base.config import SettingValues
from tfrecord_prep.base.logs import log

# With the optimizer's settings, the model and the data, these decide a run's scores.
DECIDING = (
    "max_length",
    "doc_stride",
    "max_answer_length",
    "config_overrides",
    "bfloat16",
    "probe",
    "calibrate",
)


def trial(
    values: SettingValues,
    title: str,
    data: LabelledData,
    engine: Engine,
    texts: Sequence[str] = (),
    scores_start: bool = True,
) -> StoredRun:
    """`values` are a `FinetuneConfig`'s. The scores are kept under its output_dir, and reused.

    The last weights are scored, so that nothing is chosen on the examples that judge it.
    """
    hosts, root = engine.hosts, storage.absolute(values["output_dir"])
    values = values | {"eval_steps": sys.maxsize, "load_best_model_at_end": False}
    if values["bfloat16"] is None:  # It is part of a stored run's key, so it is settled here.
        values["bfloat16"] = hosts.from_first(lambda: engine.devices.has_bfloat16)
    values["output_dir"] = storage.join(root, run_store.RUNS)
    asked = FinetuneConfig(**values)
    config = with_choices(asked, data, engine.devices.replicas)
    folder = run_store.run_folder(root, _deciding(config, data, engine), texts, scores_start)
    if stored := hosts.from_first(lambda: run_store.read_run(folder)):
        return stored

    log.info("%s", title)
    run, stages = plan_run(replace(config, output_dir=folder), data, engine), StoredRun()
    job, folders = cast(TextJob, run.job), {TRAINED: folder}
    if scores_start and job.has_start:
        scores, lines = job.score_start(run.on_devices(), engine.devices.replicas)
        stages[START] = Stage(scores=scores, predictions=lines)
    job.scores_first = False
    run.train()
    if texts:
        folders[SELF_TRAINED] = f"{folder}-self"
        student = replace(asked, output_dir=folders[SELF_TRAINED])
        plan_self_training(student, folder, data, texts, engine).train()

    def keep_scores() -> StoredRun:
        found = stages | {name: run_store.last_stage(own) for name, own in folders.items()}
        kept = run_store.write_run(folder, found, (*job.task.scored_keys, "score", "start"))
        for own in folders.values():
            run_store.remove_model(own)
        storage.delete(folder + LABELS)
        return kept

    return hosts.from_first(keep_scores)


@contextlib.contextmanager
def sharing_programs(engine: Engine) -> Iterator[None]:
    """A trial takes what an earlier one has compiled for the same shapes and schedule."""
    with tempfile.TemporaryDirectory() as folder, engine.compilation_cache(folder):
        yield


def trial_values(config: TaskSettings, model: str, output_dir: str) -> SettingValues:
    return config.values_for(TaskSettings) | {"model_name_or_path": model, "output_dir": output_dir}


def _deciding(config: FinetuneConfig, data: LabelledData, engine: Engine) -> list[object]:
    kind = cast(TextEntry, TASKS[str(config.task)]).task_class()
    parts = config.gradient_accumulation_steps * engine.devices.replicas
    batch = config.per_replica_batch_size, parts
    if issubclass(kind, WholeBatchTask):  # How its batch is split decides nothing.
        batch = math.prod(batch), 1
    values = config.values_for(OptimizerSettings) | {
        name: getattr(config, name) for name in DECIDING
    }
    values |= kind.comparison_settings(config, data)
    return [run_store.model_key(config.model_name_or_path), data.fingerprints, values, batch]
