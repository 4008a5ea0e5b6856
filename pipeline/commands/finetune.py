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
    job = FineTuningJob(config, config.model_name_or_path, data)
    run = Run(config, config.output_dir, job, engine.devices.replicas)
    return run.train(engine, lambda: None, on_metrics)


def describe(results: Mapping[str, object], config: FinetuneConfig) -> str:
    shown = {**results, "skipped_steps": results["skipped_steps"] or None}
    return "\n".join(map(": ".join, result_rows(shown)))
