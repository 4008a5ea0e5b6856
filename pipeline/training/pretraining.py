"""The job of `train`: a task on rows from shards."""

import functools
import math
from collections.abc import Callable

from pipeline.checkpoints import resume
from pipeline.checkpoints.state import RunState
from pipeline.config.settings import TrainConfig
from pipeline.data.cooccurrence import count_corpus
from pipeline.data.datasets import Datasets, token_log_frequencies
from pipeline.data.mixture import Mixture
from pipeline.data.order import TrainingRows, row_orders
from pipeline.engines.protocol import DeviceState
from pipeline.models.hf.tokenizer_swap import copied_tokens
from pipeline.publish.results import Evaluation, Findings
from pipeline.publish.summary import shard_facts
from pipeline.tensor import Arrays
from pipeline.training import objectives, setup
from pipeline.training.corpus_start import start_from_corpus, start_new_tokens
from pipeline.training.evaluation import Evaluator
from pipeline.training.hooks.cadence import Cadence
from pipeline.training.job import Job
from tfrecord_prep.base import storage
from tfrecord_prep.base.logs import log

EVALUATIONS, LEAST_STEPS_APART = 10, 100


class Pretraining(Job):
    def __init__(
        self,
        config: TrainConfig,
        datasets: Datasets,
        mixture: Mixture,
        make_task: objectives.MakeTask | None = None,
    ) -> None:
        self._config, self._datasets, self.mixture = config, datasets, mixture
        self.source = resume.starting_model(
            storage.absolute(config.output_dir),
            config.resume_from_checkpoint,
            setup.model_choice(config),
            datasets.tokenizer,
            datasets.length,
        )
        self._log_frequencies = functools.cache(
            lambda: token_log_frequencies(datasets, mixture.shares)
        )
        self.task = (make_task or objectives.make_task)(
            config, self.source, datasets.length, self._log_frequencies
        )
        self.settings, self.data = config.deciding_values(), shard_facts(datasets.train)
        self.train_keys, self.train_weights = datasets.train_keys, list(config.train_weights)
        self.validation_keys = [folder.fingerprint for folder in datasets.validation]
        self.validation_rows = sum(folder.rows for folder in datasets.validation)
        self.unit, self.main_score = f"row of {datasets.length} tokens", "eval_accuracy"
        self.row_length, self.counts, self.final_files = datasets.length, {}, ()
        self.scores_first = bool(config.model_name_or_path)
        self.is_pretraining, self.ends_with_best = True, config.load_best_model_at_end

    def first_weights(self) -> Arrays:
        frequencies = self._log_frequencies() if self.source.before_swap else None
        model, seed, datasets = self.task.model, self._config.seed, self._datasets
        weights = self.source.weights(model, seed, frequencies)
        swap = self.source.before_swap
        if self._config.corpus_start and (swap or not self.source.pretrained):
            log.info("Counting the corpus, to start the embeddings from it.")
            counts = count_corpus(datasets.train, self.mixture.shares, datasets.tokenizer, seed)
            if swap:
                is_copy = copied_tokens(swap[1], datasets.tokenizer)
                start_new_tokens(model, weights, counts, is_copy, seed)
            else:
                start_from_corpus(model, weights, counts, seed)
        return weights

    def rows_left(self, state: RunState, batch_size: int) -> TrainingRows:
        config, datasets, first = self._config, self._datasets, state.counters.rows
        orders = row_orders(
            datasets.train, self.mixture.shares, config.seed, config.shuffle_buffer_size
        )
        count = state.schedule.rows - first
        return TrainingRows(
            orders, self.mixture, first, count, state.positions, datasets.tokenizer.size
        )

    def evaluator(
        self, state: DeviceState, replicas: int, microbatch: int
    ) -> Callable[[], Evaluation] | None:
        if not (folders := self._datasets.validation):
            return None
        config = self._config
        rows = config.per_replica_eval_batch_size or microbatch
        score = Evaluator(self.task, state, self._datasets.tokenizer.size, rows)
        return lambda: Evaluation(
            score(folders), self.findings(state.weights()) if config.report_samples else Findings()
        )

    def findings(self, weights: Arrays) -> Findings:
        count = self._config.report_samples
        return Findings(
            self.task.samples(weights, self._datasets.validation[0], count) if count else []
        )

    def usual_cadence(self, steps: int, epochs: float) -> Cadence:
        return Cadence(max(math.ceil(steps / EVALUATIONS), LEAST_STEPS_APART))
