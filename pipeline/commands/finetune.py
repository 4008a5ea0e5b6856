"""`tpu-mlm finetune`."""

from collections.abc import Mapping

from pipeline.commands.devices import start_best_devices
from pipeline.config.task_settings import FinetuneConfig
from pipeline.data.labelled.examples import LabelledData
from pipeline.data.labelled.loading import load_labelled
from pipeline.engines.protocol import Engine
from pipeline.engines.selection import prepare_process
from pipeline.publish.results import OnMetrics, Results, result_rows
from tfrecord_prep.base import storage
from tfrecord_prep.base.logs import counted, log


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
    config: FinetuneConfig, data: LabelledData, engine: Engine, on_metrics: OnMetrics | None = None
) -> Results:
    from pipeline.training.fine_tuning import FineTuningJob
    from pipeline.training.run import Run
    from pipeline.training.setup import with_precision

    config = with_precision(config, storage.absolute(config.output_dir), engine)
    job = FineTuningJob(config, config.model_name_or_path, _with_stored_split(config, data))
    run = Run(config, config.output_dir, job, engine.devices.replicas)
    return run.train(engine, lambda: None, on_metrics)


def _with_stored_split(config: FinetuneConfig, data: LabelledData) -> LabelledData:
    """A run that exists, or that this one branches from, keeps the examples that it held out."""
    from pipeline.checkpoints.output_folder import read_record
    from pipeline.checkpoints.store import required_checkpoint

    if not (other := data.other_split):
        return data
    if record := read_record(storage.absolute(config.output_dir)):
        identity = record["identity"]
    elif config.resume_from_checkpoint:
        identity = required_checkpoint(config.resume_from_checkpoint).state.identity
    else:
        return data
    if (*identity["train_dataset"], *identity["eval_dataset"]) != other.fingerprints:
        return data
    (log.warning if other.leaked else log.info)(
        "The run keeps its own split, in which %s of %s have a copy in training. A run in a new "
        "--output_dir keeps copies on one side.",
        f"{other.leaked:,}",
        counted(len(other.validation), "validation example"),
    )
    return other


def describe(results: Mapping[str, object], config: FinetuneConfig) -> str:
    shown = {**results, "skipped_steps": results["skipped_steps"] or None}
    return "\n".join(map(": ".join, result_rows(shown)))
