"""Estimate a score by cross-validation, so that a few labels can all be trained on."""

import dataclasses
import statistics
from collections.abc import Sequence
from typing import NamedTuple, cast

from pipeline.commands.finetune_choices import begun_identity
from pipeline.commands.finetune_trial import sharing_programs, trial, trial_values
from pipeline.comparison import intervals
from pipeline.comparison.run_store import START, TRAINED, Stage, StoredRun
from pipeline.config.task_settings import FinetuneConfig
from pipeline.data.labelled.examples import LabelledData
from pipeline.engines.protocol import Engine
from pipeline.finetuning.text_task import TextTask
from pipeline.finetuning.validation import scored
from pipeline.results import Evaluation, Scores
from tfrecord_prep.base import storage
from tfrecord_prep.base.config import SettingValues

STORED = "folds.json"


class Estimate(NamedTuple):
    stage: str  # The one to end with.
    evaluation: Evaluation


def cross_validate(
    config: FinetuneConfig, task: TextTask, data: LabelledData, texts: Sequence[str], engine: Engine
) -> Estimate:
    """Each example is scored by a model that was trained on the other folds."""
    folds = [data.fold(number) for number in sorted(set(data.folds))]
    runs = _runs(config, folds, texts, engine)
    held = [example for fold in folds for example in fold.validation]
    whole = dataclasses.replace(data, validation=held, is_cross_validated=True)
    stages = {name: _joined([run[name] for run in runs]) for name in runs[0]}
    found = {name: task.score(whole, stage["predictions"]) for name, stage in stages.items()}
    main = {name: own.scores[task.main_score(data)] for name, own in found.items()}
    best = list(stages)[-1]
    if config.load_best_model_at_end is not False:
        best = max(reversed(stages), key=main.__getitem__)
    scores, findings = scored(task, whole, stages[best]["predictions"])
    interval = intervals.estimate(
        intervals.bootstrap([found[best].statistics], whole.scored_groups())
    )
    more: SettingValues = {
        "folds": len(folds),
        "score_interval": [interval["low"], interval["high"]],
        "eval_samples": len(held),
        "eval_scored_samples": len(held),
    }
    more |= {"first_score": main[START]} if START in main else {}
    more |= {"labels_only_score": main[TRAINED]} if texts else {}
    return Estimate(
        best, Evaluation(cast(Scores, {**stages[best]["scores"], **scores, **more}), findings)
    )


def _runs(
    config: FinetuneConfig, folds: Sequence[LabelledData], texts: Sequence[str], engine: Engine
) -> list[StoredRun]:
    """Once the model itself has begun, they stand, whichever flags are now left to its folder."""
    folder = storage.absolute(config.output_dir)
    path = storage.join(folder, STORED)
    stored = engine.hosts.from_first(lambda: storage.read_own_json(path, ["runs"]))
    if stored and begun_identity(config):
        return cast(list[StoredRun], stored["runs"])
    values = trial_values(config, config.model_name_or_path, folder) | {
        "calibrate": config.calibrate
    }
    with sharing_programs(engine):
        runs = [
            trial(values, f"Cross-validating: fold {number} of {len(folds)}.", fold, engine, texts)
            for number, fold in enumerate(folds, 1)
        ]
    engine.hosts.from_first(lambda: storage.write_bytes(path, storage.json_bytes({"runs": runs})))
    return runs


def _joined(stages: Sequence[Stage]) -> Stage:
    sizes = [len(stage["predictions"]) for stage in stages]
    scores = Scores(eval_loss=statistics.fmean([s["scores"]["eval_loss"] for s in stages], sizes))
    if found := [own for stage in stages if (own := stage["scores"].get("temperature"))]:
        scores["temperature"] = statistics.geometric_mean(found)
    return Stage(scores=scores, predictions=[x for stage in stages for x in stage["predictions"]])
