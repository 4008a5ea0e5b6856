"""The job of `finetune`: a task on labelled examples."""

import itertools
import json
import math
from collections.abc import Callable, Sequence
from typing import cast

from pipeline.checkpoints.state import RunState
from pipeline.config.groups import OptimizerSettings
from pipeline.config.labels import PROBLEM_TYPES, SIMILARITY
from pipeline.config.task_settings import TaskSettings
from pipeline.data.labelled.examples import LabelledData
from pipeline.data.mixture import Mixture
from pipeline.data.packing import Feature, Packer
from pipeline.engines.protocol import DeviceState, Packs
from pipeline.models.config import longest_row, position_offset
from pipeline.models.hf import task_source
from pipeline.models.hf.build import build_encoder
from pipeline.models.hf.names import PREDICTIONS
from pipeline.models.hf.sentence_modules import read_pooling
from pipeline.models.hf.stored_config import stored_config
from pipeline.models.hf.task_heads import SPANS, TEXT, TOKENS
from pipeline.publish.results import Evaluation, Findings, Scores
from pipeline.publish.summary import DataFacts
from pipeline.tasks.fine_tuning import Cutting
from pipeline.tasks.registry import FINE_TUNING
from pipeline.tasks.scoring import Prediction, main_score
from pipeline.tensor import Arrays
from pipeline.training.hooks.cadence import Cadence
from pipeline.training.job import Job
from tfrecord_prep.base.errors import UserError
from tfrecord_prep.base.logs import log

MOST_EVALUATIONS = 10
OF_ANSWERING = ("doc_stride", "max_answer_length")
OF_WRITING = ("max_target_length", "source_prefix")


class FineTuningJob(Job):
    def __init__(self, config: TaskSettings, model: str, data: LabelledData) -> None:
        self._config, kind = config, FINE_TUNING[data.task]
        source = task_source.source_for(kind.head, model, config.config_overrides)
        usual = min(kind.usual_length(source.tokenizer, data), longest_row(source.config))
        length = config.max_length or usual
        problem = data.problem if data.problem in PROBLEM_TYPES else None
        self.source, is_mean = task_source.with_task(
            source,
            kind.head,
            data.labels,
            problem,
            length,
            kind.fit_tokenizer(source.tokenizer, data),
        )
        order = self.source.config.id2label.values()
        self._data = data = data.with_labels(list(order)) if data.labels else data
        encoder = build_encoder(self.source.config, self.source.tokenizer, bool(config.bfloat16))
        cutting = Cutting(
            length, config.doc_stride, config.max_answer_length, config.max_target_length
        )
        self.task = self._task = kind(encoder, self.source.tokenizer, data, cutting, is_mean)
        train, validation = map(self._task.encode, (data.train, data.validation))
        encoder.pad_id_is_text |= self._check_ids([*train.features, *validation.features])

        size, pad_id = config.per_replica_batch_size, self.source.tokenizer.framing.pad
        self.packer = Packer(train.features, size, pad_id, mixes=True)
        self.row_length = math.ceil(self.packer.rows * self.packer.length / size)
        size = config.per_replica_eval_batch_size or size
        self._validation = Packer(validation.features, size, pad_id, mixes=False)
        # A pack's size decides which examples meet, so a run cannot go on with another.
        self.settings = config.values_for(OptimizerSettings) | {
            "per_replica_batch_size": config.per_replica_batch_size,
            "max_length": length,
            **{name: getattr(config, name) for name in OF_ANSWERING if kind.head == SPANS},
            **{name: getattr(config, name) for name in OF_WRITING if kind.head == TEXT},
        }
        if kind.head == TOKENS:  # It decides the scores that a finished run has stored.
            self.settings["outside_tag"] = (
                " ".join(data.scheme.outside if data.scheme else ()) or None
            )
        if kind.head == TEXT and config.source_prefix is None:
            _advise_prefix(model, data.task)
        if kind.head == TEXT and config.source_prefix:
            self.source.config.task_specific_params = {data.task: {"prefix": config.source_prefix}}
        self.train_keys, self.validation_keys = ([key] for key in data.fingerprints)
        self.train_weights, self.unit, self.main_score = [], "example", main_score(data)
        self.scores_first = data.task == SIMILARITY and _starts_as_its_parent(model)
        self.final_files = (PREDICTIONS,)
        self._describe(len(train.truncated), len(validation.truncated), length)
        self.mixture, self.validation_rows = Mixture([self.data[0].rows]), len(validation.features)

    def _check_ids(self, features: Sequence[Feature]) -> bool:
        """Return whether a text spells the pad token, which moves RoBERTa's positions."""
        config = self.source.config
        sequences = [tokens.ids for feature in features for tokens in feature.sequences]
        if self.source.tokenizer.size > config.vocab_size <= max(ids.max() for ids in sequences):
            raise UserError("A text spells a special token that the model lacks. Leave it out.")
        return bool(position_offset(config)) and any(
            config.pad_token_id in ids for ids in sequences
        )

    def _describe(self, train_cut: int, validation_cut: int, length: int) -> None:
        data, packer = self._data, self.packer
        self.counts = {
            "train_samples": len(data.train),
            "eval_samples": len(data.validation),
            "train_truncated": train_cut,
            "eval_truncated": validation_cut,
            "eval_in_training": data.leaked,
            "eval_scored_samples": sum(data.is_scored),
            "is_training_score": data.scores_training,
            "records_left_out": data.left_out,
            "labels_not_in_training": data.untrained_labels,
            "padding_share": packer.padding_share,
        }
        limit, flags = f"{length}", "--max_length"
        if self._task.head == TEXT:
            limit, flags = (
                f"{length} or {self._config.max_target_length}",
                f"{flags}, --max_target_length",
            )
        cells = {
            "Set": data.name,
            "Examples": f"{len(data.train):,}",
            "Validation examples": f"{len(data.validation):,}",
            "Of those, also in training": f"{data.leaked:,}",
            f"Truncated at {limit} tokens": f"{train_cut:,} and {validation_cut:,}",
            "Labels that training lacks": f"{len(data.untrained_labels):,}",
            "Records left out": f"{data.left_out:,}",
        }
        self.data = (DataFacts(packer.packs * self._config.per_replica_batch_size, cells),)
        (log.warning if train_cut + validation_cut else log.info)(
            "Truncated at %s tokens (%s): %s training and %s validation examples.",
            *(limit, flags, f"{train_cut:,}", f"{validation_cut:,}"),
        )
        shape = packer.rows, packer.length, 100 * packer.padding_share
        log.info(
            "A replica's batch is packed into %d x %d tokens, of which %.0f%% are padding.", *shape
        )

    def first_weights(self) -> Arrays:
        return self.source.weights(self.task.model, self._config.seed)

    def rows_left(self, state: RunState, batch_size: int) -> Packs:
        size = self._config.per_replica_batch_size
        first, end = state.positions[0] // size, math.ceil(state.schedule.rows / size)
        end += (
            first - state.counters.rows // size
        )  # After a branch, earlier rows were of other data.
        batches = self.packer.batches(self._config.seed, first, end, batch_size // size)
        return (pack for pack, _ in batches)

    def evaluator(
        self, state: DeviceState, replicas: int, microbatch: int
    ) -> Callable[[], Evaluation]:
        task, packer, predict = self._task, self._validation, state.predictor(self._task.forward)
        is_scored = [self._data.is_scored[feature.example] for feature in packer.features]

        def evaluate() -> Evaluation:
            loss, outputs = task.outputs(predict, packer, replicas, is_scored)
            if not math.isfinite(loss):
                return Evaluation({"eval_loss": loss}, Findings())
            counts = task.counts([*itertools.compress(outputs, is_scored)])
            if not all(is_scored):  # The others add nothing to the loss, but get a prediction.
                _, others = task.outputs(predict, packer, replicas, [not x for x in is_scored])
                outputs = [own or other for own, other in zip(outputs, others, strict=True)]
            predictions = task.decode(packer.features, outputs)
            scored = task.score(self._data, predictions)
            findings = Findings((), scored.tables, {PREDICTIONS: self._lines(predictions)})
            return Evaluation(
                cast(Scores, {"eval_loss": loss, **scored.scores, **counts}), findings
            )

        return evaluate

    def _lines(self, predictions: Sequence[Prediction]) -> bytes:
        data = self._data
        lines = (
            ({"id": example.id} if example.id else {})
            | self._task.shown(example)
            | prediction
            | ({"in_training": True} if is_known else {})
            for example, prediction, is_known in zip(
                data.validation, predictions, data.in_training, strict=True
            )
        )
        return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode(
            errors="replace"
        )

    def usual_cadence(self, steps: int, epochs: float) -> Cadence:
        if epochs <= MOST_EVALUATIONS:
            return Cadence(each_epoch=True)
        return Cadence(math.ceil(steps / MOST_EVALUATIONS))


def _starts_as_its_parent(model: str) -> bool:
    """Fine-tuning drops what it cannot train, such as a dense layer after the pooling."""
    pooling = read_pooling(model)
    return not (pooling and (pooling.unsupported or pooling.lowers_case))


def _advise_prefix(model: str, task: str) -> None:
    known = stored_config(model).get("task_specific_params") or {}
    prefixes = [own["prefix"] for name, own in known.items() if task in name and own.get("prefix")]
    if prefixes:
        shown = " or ".join(map(repr, prefixes))
        log.warning(
            "%s was trained with a prefix for this task. Give --source_prefix %s.", model, shown
        )
