"""What a run learns, and from what: pretraining on shards, or fine-tuning on labelled examples."""

from collections.abc import Callable, Mapping
from typing import Protocol

from pipeline.checkpoints.state import RunState
from pipeline.data.mixture import Mixture
from pipeline.data.order import TrainingRows
from pipeline.engines.protocol import DeviceState, Packs
from pipeline.models.hf.source import ModelSource
from pipeline.publish.results import Evaluation, Findings
from pipeline.publish.summary import DataFacts
from pipeline.tasks.protocol import AnyTask
from pipeline.tensor import Arrays
from pipeline.training.hooks.cadence import Cadence
from tfrecord_prep.base.config import SettingValues


class Job(Protocol):
    source: ModelSource
    task: AnyTask
    settings: SettingValues  # Those that decide the weights.
    data: tuple[DataFacts, ...]
    train_keys: list[str]  # A name for each training set, wherever it is moved.
    train_weights: list[float]
    validation_keys: list[str]
    validation_rows: int
    mixture: Mixture
    unit: str  # What a batch counts, such as "row of 512 tokens".
    row_length: int  # The tokens of a row, or an example's share of a pack.
    main_score: str
    counts: Mapping[str, object]  # They join the results.
    scores_first: bool  # Whether the model is worth evaluating before the first step.
    final_files: tuple[str, ...]  # Those that the last evaluation leaves.
    is_pretraining: bool = False  # Only then does the loss alone tell how well the run goes.
    ends_with_best: bool | None = False  # None does so only if the run ends worse than it began.

    def findings(self, weights: Arrays) -> Findings:
        """Of other weights than the last."""
        return Findings()

    def first_weights(self) -> Arrays: ...

    def rows_left(self, state: RunState, batch_size: int) -> TrainingRows | Packs: ...

    def evaluator(
        self, state: DeviceState, replicas: int, microbatch: int
    ) -> Callable[[], Evaluation] | None: ...

    def usual_cadence(self, steps: int, epochs: float) -> Cadence:
        """Of evaluating."""
