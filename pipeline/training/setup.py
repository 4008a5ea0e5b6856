"""From a config to the values that the other modules take. None of them sees the config."""

import json
from dataclasses import replace
from typing import TypeVar, cast

from pipeline.checkpoints.output_folder import read_record
from pipeline.checkpoints.state import Identity, RunState
from pipeline.config.groups import LoopSettings, OptimizerSettings, StepSettings
from pipeline.config.settings import TrainingSettings
from pipeline.engines.protocol import Devices, Engine
from pipeline.models.hf.fingerprints import model_fingerprints
from pipeline.models.hf.source import ModelChoice
from pipeline.optim.learning_rate import LearningRate
from pipeline.optim.optimizer import Optimizer
from pipeline.optim.schedule import Schedule, ScheduleRequest
from pipeline.publish.card import read_lineage
from pipeline.publish.summary import Lineage, ModelFacts, RunFacts
from pipeline.tasks.protocol import AnyTask
from pipeline.training.hooks.cadence import Cadence
from pipeline.training.job import Job
from pipeline.training.layouts import Work, divisors
from pipeline.training.step import TrainStep
from tfrecord_prep.base import storage

_Settings = TypeVar("_Settings", bound=StepSettings)


def model_choice(config: TrainingSettings) -> ModelChoice:
    return ModelChoice(
        config.model_name_or_path,
        config.pretrained_model_config,
        config.config_overrides,
        config.objective,
        config.generator_name_or_path,
        config.extend_context,
    )


def schedule_request(
    config: OptimizerSettings, epoch_rows: int, batch_size: int
) -> ScheduleRequest:
    phases = config.num_epochs, config.max_steps, config.num_warmup_steps, config.num_decay_steps
    return ScheduleRequest(epoch_rows, batch_size, config.lr_schedule, *phases)


def train_step(config: StepSettings, task: AnyTask, schedule: Schedule) -> TrainStep:
    optimizer = Optimizer(
        config.weight_decay_rate,
        (config.adam_beta1, config.adam_beta2),
        config.adam_epsilon,
        task.model.block_matrices if config.optimizer == "muon" else (),
        task.model.encoder.compute_dtype,
    )
    rate = LearningRate(config.learning_rate, config.lr_schedule, schedule)
    return TrainStep(
        task, optimizer, rate, config.max_grad_norm, config.gradient_accumulation_steps
    )


def with_precision(config: _Settings, folder: str, engine: Engine) -> _Settings:
    """Take bfloat16 where the devices have it, unless the folder's run began there in float32."""

    def choose() -> bool:
        record = read_record(folder)
        if record and record["devices"] == str(engine.devices):
            return engine.devices.has_bfloat16 and bool(record["settings"]["bfloat16"])
        return engine.devices.has_bfloat16

    is_open = config.bfloat16 is None
    return replace(config, bfloat16=engine.hosts.from_first(choose)) if is_open else config


def replica_work(config: StepSettings, job: Job) -> Work:
    size, parts = config.per_replica_batch_size, config.gradient_accumulation_steps
    encoder, sizes = job.task.model.encoder, divisors(size) if job.is_pretraining else [size]
    shape = job.row_length, len(encoder.blocks), encoder.config.hidden_size
    return Work(size * parts, *shape, bool(config.bfloat16), sizes)


def run_identity(job: Job, batch_size: int) -> Identity:
    model = job.source.config.to_dict()
    for key in ("transformers_version", "problem_type"):  # They decide nothing.
        model.pop(key, None)
    identity = Identity(
        task=job.task.card.name,
        global_batch_size=batch_size,
        train_dataset=job.train_keys,
        train_weights=job.train_weights,
        eval_dataset=job.validation_keys,
        tokenizer=job.source.tokenizer.fingerprint,
        model_name_or_path=job.source.pretrained,
        model=model,
    )
    if job.source.pretrained and not job.source.is_branch:
        identity["pretrained_files"] = model_fingerprints(job.source.pretrained)
    if job.source.generator:
        identity["generator_files"] = model_fingerprints(job.source.generator)
    if job.source.checkpoint:
        identity["starting_checkpoint"] = job.source.checkpoint
    generator = {"generator_name_or_path": job.source.generator} if job.source.generator else {}
    return cast(Identity, json.loads(json.dumps({**job.settings, **identity, **generator})))


def checkpoint_cadence(config: LoopSettings) -> Cadence:
    every = config.checkpointing_steps
    return Cadence(each_epoch=True) if every == "epoch" else Cadence(int(every) if every else None)


def evaluation_cadence(config: LoopSettings, usual: Cadence) -> Cadence:
    if config.eval_steps:
        return Cadence(config.eval_steps)
    return checkpoint_cadence(config) if config.checkpointing_steps else usual


def run_facts(
    config: LoopSettings, folder: str, job: Job, state: RunState, devices: Devices
) -> RunFacts:
    task, source, sizes, schedule = job.task, job.source, job.source.config, state.schedule
    model = ModelFacts(
        sizes.model_type,
        task.card.model_kind,
        task.card.pipeline_tag,
        task.model.parameters,
        sizes.num_hidden_layers,
        sizes.hidden_size,
        sizes.vocab_size,
        source.tokenizer.token("mask") if "mask" in source.tokenizer.ids else None,
    )
    lineage = read_lineage(source.pretrained) if source.pretrained else Lineage()
    lineage = lineage._replace(
        # A new tokenizer is mostly for a new language.
        language=config.card_language or (() if source.before_swap else lineage.language),
        license=config.card_license or lineage.license,
    )
    rows = sum(state.positions) + schedule.rows - state.counters.rows
    recipe = job.settings | {
        "num_epochs": rows / sum(data.rows for data in job.data),
        "max_steps": schedule.steps,
        "num_warmup_steps": schedule.warmup_steps,
        "global_batch_size": state.identity["global_batch_size"],
        "bfloat16": config.bfloat16,
    }
    name = config.hub_model_id or storage.basename(folder)
    return RunFacts(
        name,
        model,
        lineage,
        recipe,
        schedule.steps,
        str(devices),
        job.data,
        job.main_score,
        job.counts,
        job.is_pretraining,
    )
