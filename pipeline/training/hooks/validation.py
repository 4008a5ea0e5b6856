"""Evaluate now and then, and at the end."""

import math

from pipeline.training.evaluation import Evaluator
from pipeline.training.hooks.guards import Diverged
from pipeline.training.loop import Hook
from pipeline.training.run import Run
from pipeline.training.samples import sample_predictions

EVALUATIONS, LEAST_STEPS_APART = 10, 100


class Validation(Hook):
    def __init__(self, run: Run) -> None:
        config, self._run = run.config, run
        self._every = config.eval_steps
        if not self._every and not config.checkpointing_steps:
            self._every = max(math.ceil(run.state.schedule.steps / EVALUATIONS), LEAST_STEPS_APART)
        self._evaluator = None
        if run.datasets.validation:
            rows = config.per_replica_eval_batch_size or config.per_replica_batch_size
            strategy, model = run.devices.strategy, run.trainer.model
            self._evaluator = Evaluator(strategy, model, run.datasets, rows, run.log_frequencies)

    def steps_until_due(self) -> int:
        run = self._run
        return run.steps_to_multiple(self._every) if self._every else run.steps_to_checkpoint()

    def after_steps(self) -> None:
        run = self._run
        due = run.state.step % self._every == 0 if self._every else run.checkpoint_is_due()
        if due or run.state.finished:
            self.evaluate()

    def evaluate(self) -> None:
        run, state = self._run, self._run.state
        if self._evaluator is None:
            return
        with run.timing("evaluation"):
            scores = self._evaluator()
            if run.config.report_samples:
                run.samples = sample_predictions(run)
        if not math.isfinite(scores["eval_loss"]):
            raise Diverged(f"the validation loss at step {state.step} is not finite")
        state.scores, state.scored_at = scores, state.step
