"""The contest of `compare` on labelled examples."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import cast

from pipeline.commands.finetune_run import plan_run
from pipeline.commands.finetune_trial import sharing_programs, trial, trial_values
from pipeline.comparison import intervals, verdict
from pipeline.comparison.run_store import START, TRAINED
from pipeline.config.task_settings import CompareConfig, FinetuneConfig
from pipeline.data.labelled.examples import LabelledData
from pipeline.data.labelled.settings import PROBLEM_TYPES, REGRESSION, SINGLE
from pipeline.engines.protocol import Engine
from pipeline.finetuning import bag_of_words
from pipeline.finetuning.entry import TextEntry
from pipeline.finetuning.registry import TASKS
from pipeline.finetuning.scoring import Prediction
from pipeline.finetuning.source import headless_source, stored_head
from pipeline.finetuning.text_job import TextJob
from pipeline.models.hf.stored_config import stored_config
from pipeline.models.hf.text_limit import read_text_limit
from pipeline.publish.score_rows import score_label
from pipeline.results import Contest
from tfrecord_prep.base import storage
from tfrecord_prep.base.errors import UserError
from tfrecord_prep.base.logs import counted, log

FEW_SCORED = 200


def fine_tuned_contest(
    config: CompareConfig,
    models: Mapping[str, str],
    data: LabelledData,
    length: int,
    engine: Engine,
    notes: list[str],
) -> Contest:
    """Each model gets the settings that `finetune` would give it."""
    entry, runs, before = _entry(config), {}, {}
    for name, place in models.items():
        values = trial_values(config, place, config.output_dir)
        values |= {"max_length": length, "calibrate": False}
        with sharing_programs(engine):
            stored = [
                trial(
                    values | {"seed": seed},
                    f"Fine-tuning {name} with seed {seed}.",
                    data,
                    engine,
                    scores_start=seed == config.seed,
                )
                for seed in range(config.seed, config.seed + config.seeds)
            ]
        runs[name] = _bootstrap(entry, data, [run[TRAINED]["predictions"] for run in stored])
        if START in stored[0]:
            start = _bootstrap(entry, data, [stored[0][START]["predictions"]])
            before[name] = float(start.scores[0])
            if before[name] > runs[name].scores.mean():
                notes.append(
                    f"Fine-tuning lowered {name} to {runs[name].scores.mean():.3f}, so its score "
                    "is the one that it began with."
                )
                runs[name] = start
    runs[bag_of_words.NAME] = _bootstrap(entry, data, [entry.baseline_predictions(data)])
    method = (
        f"Higher is better. Each model was fine-tuned {config.seeds} times, as `finetune` would, "
        f"on {counted(len(data.train), 'example')}, and scored on {sum(data.is_scored):,}. The "
        "intervals are of 95%, and count the luck of both the seeds and the examples."
    )
    measure = _measure(entry, data) + " (a training score)" * data.scores_training
    found = verdict.contest(measure, method, runs, 1)
    for own in found["scores"]:
        if own["model"] in before:
            own["before"] = before[own["model"]]
    is_probed = entry.probe and config.probe is not False
    found["before"] = "Frozen probe" if is_probed else "Before fine-tuning"
    notes += _notes(data, found)
    return found


def finished_contest(
    config: CompareConfig, models: Mapping[str, str], data: LabelledData, engine: Engine
) -> Contest:
    """Score the models as they are. `data` has the validation examples as both of its sets."""
    entry, runs = _entry(config), {}
    planned = {
        name: plan_run(_as_it_is(config, place), _with_its_labels(entry, place, data), engine)
        for name, place in models.items()
    }
    for name, run in planned.items():
        log.info("Scoring %s.", name)
        job = cast(TextJob, run.job)
        if entry.probe:  # With no seed, a weight that the file lacks is refused and not drawn.
            job.source.weights(job.task.model, None)
        _, lines = job.score_start(run.on_devices(), engine.devices.replicas)
        runs[name] = _bootstrap(entry, job.task.data, [lines])
    method = (
        f"Higher is better. Each model was scored as it is, on "
        f"{counted(len(data.validation), 'example')}. Examples that a model was trained on flatter "
        "it. The intervals are of 95%."
    )
    return verdict.contest(_measure(entry, data), method, runs, 1)


def _as_it_is(config: CompareConfig, place: str) -> FinetuneConfig:
    limit = read_text_limit(place, headless_source(place).config).tokens
    values = trial_values(config, place, storage.join(config.output_dir, "runs"))
    values |= {"train_file": config.validation_file, "max_length": config.max_length or limit}
    # No step is made. With these settled, none is planned either.
    values |= {"learning_rate": 0, "num_epochs": 1, "gradient_accumulation_steps": 1}
    values["per_replica_batch_size"] = config.per_replica_batch_size or 8
    values.update(probe=False, calibrate=False)
    return FinetuneConfig(**values)


def _with_its_labels(entry: TextEntry, place: str, data: LabelledData) -> LabelledData:
    """Refuse a model that was not trained for these examples."""
    if not entry.probe:
        return data
    head, labels = stored_head(place)
    if head != entry.task_class().head:
        raise UserError(
            f"{place} is no {entry.card.model_kind}. Pass --train_file to fine-tune it."
        )
    problem = stored_config(place).get("problem_type")
    if data.problem in PROBLEM_TYPES and problem not in (None, data.problem):
        raise UserError(f"{place} is for {problem}. Pass --problem_type {problem}.")
    if lacking := sorted(set(data.labels) - set(labels)):
        raise UserError(
            f"{place} has no label {lacking[0]}. Its labels are {', '.join(labels[:10])}"
            f"{', ...' * (len(labels) > 10)}. Name numbered labels with --label_names, or leave "
            "one out with --ignore_labels."
        )
    if data.problem == REGRESSION and len(labels) > 1:
        raise UserError(f"{place} gives classes, not a number. Pass --problem_type {SINGLE}.")
    has_labels = data.labels or data.problem == REGRESSION
    return dataclasses.replace(data, labels=tuple(labels)) if has_labels else data


def _entry(config: CompareConfig) -> TextEntry:
    return cast(TextEntry, TASKS[str(config.task)])


def _measure(entry: TextEntry, data: LabelledData) -> str:
    return score_label(entry.task_class().main_score(data), entry.card)


def _bootstrap(
    entry: TextEntry, data: LabelledData, runs: Sequence[Sequence[Prediction]]
) -> intervals.Runs:
    statistics = [entry.task_class().score(data, lines).statistics for lines in runs]
    return intervals.bootstrap(statistics, data.scored_groups())


def _notes(data: LabelledData, found: Contest) -> list[str]:
    *models, simple = (entry["value"] for entry in found["scores"])
    notes = {
        "Every validation example is also in training, so each score is a training score. It "
        "does not show which model is better on new examples.": data.scores_training,
        f"Validation examples that are also in training, and so not scored: {data.leaked:,}.": (
            not all(data.is_scored)
        ),
        f"Labels that training lacks: {len(data.untrained_labels):,}.": data.untrained_labels,
        "With so few validation examples, only a large difference can show.": sum(data.is_scored)
        < FEW_SCORED,
        "No model beats counting words. Try a model that was pretrained on more text.": max(models)
        <= simple,
    }
    return [note for note, holds in notes.items() if holds]
