"""`tpu-mlm run`: tokenizer, shards, training and export, in one go."""

from typing import cast

from pipeline.checkpoints.store import (
    required_checkpoint,
)
from pipeline.commands import compare, prepare, tokenizer, train
from pipeline.commands.corpus_size import with_text_files
from pipeline.commands.devices import start_best_devices
from pipeline.commands.run_choices import (
    asked_training,
    choose,
    dry_run,
    has_begun,
    read_choices,
    row_length,
)
from pipeline.commands.run_demo import DEMO_FOLDER, demo_config
from pipeline.commands.run_search import RunSearch
from pipeline.commands.run_task import RunTask
from pipeline.commands.stored_settings import as_begun
from pipeline.config.settings import RunConfig, TrainConfig
from pipeline.engines.protocol import Devices, Engine
from pipeline.engines.selection import prepare_process
from pipeline.finetuning.registry import SEARCH_TASK
from pipeline.models.hf.names import CHOICES
from pipeline.planning.autoconfig import (
    Choices,
    choose_length,
    training_settings,
)
from pipeline.planning.corpus import Corpus
from pipeline.planning.forecast import Forecast, describe_forecast
from pipeline.publish.hub import Pusher
from pipeline.publish.hub_checkpoint import restore_choices
from pipeline.publish.score_rows import describe_tuned
from pipeline.results import OnMetrics, Results
from pipeline.training.time_limit import TimeLimit
from tfrecord_prep.base import repository, storage
from tfrecord_prep.base.config import SettingValues, describe_changes
from tfrecord_prep.base.errors import UserError
from tfrecord_prep.base.logs import log
from tfrecord_prep.job.plan import read_plan
from tfrecord_prep.settings import PrepareConfig, TokenizerConfig, VocabularySettings
from tfrecord_prep.shards.folder import TOKENIZER
from tfrecord_prep.tokenizer.loading import load_tokenizer, refuse_foreign_tokenizer


@repository.asking_once()
def run(config: RunConfig, *, on_metrics: OnMetrics | None = None) -> Results:
    """From text to a model in `config.output_dir`. Its result and `on_metrics` are `train`'s.

    With a task, the result also has the `comparison` with the model that the run began from.
    With `dry_run`, it has only the `plan`.
    """
    limit = TimeLimit.from_now(config.max_hours, config.fits_schedule())
    config = with_text_files(as_begun(config))
    if not config.demo and not (config.output_dir and (config.input or config.dataset_name)):
        raise UserError("run needs --input and --output_dir, or --demo.")
    if config.demo and (config.input or config.dataset_name):
        raise UserError("--demo brings its own text. Leave out --demo or --input.")
    folder = storage.absolute(config.output_dir or DEMO_FOLDER)
    storage.refuse_file(folder)
    prepare_process(config.engine)
    if config.task == SEARCH_TASK:
        return _run_for_search(config, folder, on_metrics, limit)
    read_choices(folder)  # A refusal need not wait for the devices.
    task = RunTask(config, folder) if config.task else None
    engine = start_best_devices(config)
    if config.dry_run:
        return dry_run(config, folder, engine.devices)
    results = run_on(config, engine, on_metrics, limit)
    if task and "unfinished" not in results:
        results["comparison"] = task.compare(engine)
    return results


def _run_for_search(
    config: RunConfig, folder: str, on_metrics: OnMetrics | None, limit: TimeLimit | None
) -> Results:
    if config.demo:
        raise UserError(f"--task {config.task} needs your documents. Give --input, and no --demo.")
    search, engine = RunSearch(config, folder), start_best_devices(config)
    if config.dry_run and not search.pretraining:
        raise UserError("--dry_run estimates pretraining, and there is none. Leave it out.")
    if first := search.pretraining:
        if config.dry_run:
            return dry_run(first, str(first.output_dir), engine.devices)
        if "unfinished" in (results := run_on(first, engine, None, limit)):
            return results
    return search.finish(engine, on_metrics)


def run_on(
    config: RunConfig,
    engine: Engine,
    on_metrics: OnMetrics | None = None,
    limit: TimeLimit | None = None,
) -> Results:
    folder = storage.absolute(config.output_dir or DEMO_FOLDER)
    with engine.hosts.failing_together():
        values = engine.hosts.from_first(lambda: _prepare_training(config, folder, engine.devices))
    values.update(host_index=config.host_index, output_dir=folder)
    return train.train_on(TrainConfig(**values), lambda: engine, on_metrics, limit=limit)


def describe(results: Results, config: RunConfig) -> str:
    if "plan" in results:
        lines = describe_forecast(cast(Forecast, results["plan"]))
        return "\n".join([*lines, "These are estimates. Nothing was changed."])
    if "main_score" in results:
        return describe_tuned(results)
    verdict = [compare.describe(results["comparison"], config)] if "comparison" in results else []
    return "\n\n".join([train.describe(results, config), *verdict])


def _prepare_training(config: RunConfig, folder: str, devices: Devices) -> SettingValues:
    """Make the tokenizer and the shards. Return the settings for `train`."""
    choices_file, shards = storage.join(folder, CHOICES), storage.join(folder, "shards")
    is_restored = False
    if config.hub_model_id and config.hub_push_optimizer and not has_begun(folder):
        pusher = Pusher(config.hub_model_id, config.hub_public, config.hub_timeout)
        pusher.check_access()
        is_restored = restore_choices(pusher, folder)
    stored = read_choices(folder)
    if config.demo:
        config = demo_config(config, folder, is_new=stored is None)
    choices = (stored or Choices()).copy()
    parent = None
    if config.resume_from_checkpoint and not has_begun(folder):
        parent = required_checkpoint(config.resume_from_checkpoint)
    if plan := read_plan(shards):
        choices["max_length"] = cast(int, plan.settings["max_length"])
    else:
        usual = choices.get("max_length") or (row_length(parent.path) if parent else None)
        choices["max_length"] = config.max_length or usual or choose_length(devices)
    length = config.max_length or choices["max_length"]
    if not has_begun(folder):
        _check_model(config, length)

    name = config.tokenizer or config.model_name_or_path
    asks_vocabulary = config.given().keys() & {"vocab_size", "algorithm", "sentinels"}
    if not config.tokenizer and (not name or asks_vocabulary or config.resume_from_checkpoint):
        name = (
            _own_tokenizer(config, folder, choices, parent.path if parent else None, length) or name
        )
    name = name or storage.join(shards, "train", TOKENIZER)
    if not has_begun(folder) and (not parent or "objective" in config.given()):
        objective = config.chosen_objective()
        objective.task_class().check_tokenizer(objective, load_tokenizer(name), length)
    if choices != stored:
        storage.write_json(choices_file, choices)

    values = config.values_for(PrepareConfig)
    values.update(tokenizer=name, output_dir=shards, max_length=length)
    values.update(separate_inputs=len(config.input_weights) > 1)
    prepared = prepare.prepare_for_run(PrepareConfig(**values), folder)
    log.info("%s", prepare.describe(prepared, config))

    asked = asked_training(config)
    if "training" not in choices or not (has_begun(folder) or is_restored):
        train_split, held_out = prepared["train"], prepared["validation"]
        sizes = train_split["rows"], held_out["rows"], length, train_split["tokenizer"]["size"]
        corpus = Corpus(train_split["tokens"] + held_out["tokens"], *sizes)
        choices |= choose(config, devices, corpus, parent).choices
        storage.write_json(choices_file, choices | {"max_length": length})
    values = {"load_best_model_at_end": True} | training_settings(choices, asked, devices)
    return values | _datasets(shards, prepared, config.input_weights)


def _datasets(
    shards: str, prepared: prepare.PrepareResult, weights: tuple[float, ...]
) -> SettingValues:
    """Each part of a mixture is scored by itself, if it has validation text."""
    whole = {"train_dataset": f"{shards}/train", "eval_dataset": f"{shards}/validation"}
    if len(weights) < 2:
        return whole
    parts = enumerate(prepared["validation"]["inputs"], 1)
    scored = [f"{shards}/validation#{number}" for number, part in parts if part["tokens"]]
    return {
        "train_dataset": [f"{shards}/train#{number + 1}" for number in range(len(weights))],
        "train_weights": weights,
        "eval_dataset": scored or whole["eval_dataset"],
    }


def _check_model(config: RunConfig, length: int) -> None:
    """Before the shards are made, after which another --max_length would need another folder."""
    from pipeline.models.hf.longer_rows import fit_length
    from pipeline.objectives.start import starting_config
    from pipeline.training.setup import model_choice

    if config.model_name_or_path or config.pretrained_model_config:
        model = starting_config(model_choice(config))
        fit_length(model, length, config.model_name_or_path, config.extend_context)


def _own_tokenizer(
    config: RunConfig, folder: str, choices: Choices, checkpoint: str | None, length: int
) -> str | None:
    """Return the run's folder for its tokenizer, unless it has always had a pretrained model's."""
    path, wanted = storage.join(folder, "tokenizer"), config.values_for(VocabularySettings)
    if "sentinels" not in config.given() and (
        count := config.chosen_objective().wanted_sentinels(length)
    ):
        wanted["sentinels"] = count
    refuse_foreign_tokenizer(path)
    is_there = storage.exists(storage.join(path, "tokenizer.json"))
    if config.resume_from_checkpoint:
        if checkpoint and not is_there:  # A copy, because the checkpoint may not last.
            load_tokenizer(checkpoint).save(path)
        return path if checkpoint or is_there else None
    if not is_there:
        values = config.values_for(TokenizerConfig)
        values.update(wanted, output_dir=path)
        tokenizer.train_beside(TokenizerConfig(**values), folder)
    elif changes := describe_changes(choices.get("vocabulary", {}), wanted):
        raise UserError(
            f"{folder} holds a run with another tokenizer. Changed: {'; '.join(changes)}. "
            "Undo that, or choose another --output_dir."
        )
    choices["vocabulary"] = wanted
    return path
