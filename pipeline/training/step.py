"""The training step: collate, forward, backward, update. It is pure, and the same on any device."""

import functools
import operator
from dataclasses import dataclass

import numpy as np
from keras import ops, tree

from pipeline.data.batch import Batch, Pack, map_fields
from pipeline.engines.protocol import Differentiate, StepResult, TrainState
from pipeline.optim.clipping import clipping_factor, global_norm
from pipeline.optim.learning_rate import LearningRate
from pipeline.optim.optimizer import Optimizer
from pipeline.tasks.protocol import AnyTask
from pipeline.tensor import MapMatrices, Tensor, Tensors


@dataclass(frozen=True)
class TrainStep:
    task: AnyTask
    optimizer: Optimizer
    learning_rate: LearningRate
    max_grad_norm: float = 0.0  # 0 does not clip.
    accumulation_steps: int = 1
    side_by_side: int = 1  # Microbatches that share a turn of the loop, so that they can overlap.

    def blank_state(self) -> TrainState:
        """All zeros, for compiling."""
        shapes = self.task.model.shapes
        weights = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        return TrainState(weights, self.optimizer.initial_state(shapes), np.int32(0))

    @property
    def rounded_weights(self) -> tuple[str, ...]:
        model = self.task.model
        return model.large_matrices if model.encoder.compute_dtype == "bfloat16" else ()

    def gradients(
        self, state: TrainState, batch: Batch | Pack, differentiate: Differentiate
    ) -> tuple[Tensor, Tensors]:
        """Return [loss, targets, tokens] and the gradients, as sums over one replica's rows."""
        progress = ops.cast(state.step, "float32") / max(self.learning_rate.schedule.steps - 1, 1)

        def of_rows(rows: Batch | Pack) -> tuple[Tensor, Tensors]:
            inputs, targets = self.task.collate(rows, progress)
            (loss, count), gradients = differentiate(
                lambda weights: self.task.loss(self.task.call(weights, inputs, targets), targets),
                {name: ops.cast(weight, "float32") for name, weight in state.weights.items()},
            )
            tokens = ops.cast(ops.sum(rows.attention_mask), "float32")
            return ops.stack([loss, count, tokens]), gradients

        parts = map_fields(
            lambda x: ops.reshape(x, (self.accumulation_steps, -1, *x.shape[1:])), batch
        )

        def of_part(index: Tensor) -> tuple[Tensor, Tensors]:
            return of_rows(map_fields(lambda x: x[index], parts))

        def of_turn(turn: Tensor) -> tuple[Tensor, Tensors]:
            first = turn * self.side_by_side
            return functools.reduce(_add, (of_part(first + n) for n in range(self.side_by_side)))

        turns = self.accumulation_steps // self.side_by_side
        if turns == 1:
            return of_turn(0)
        zeros = ops.zeros(3), {name: ops.zeros(x.shape) for name, x in state.weights.items()}
        sums, gradients = ops.fori_loop(0, turns, lambda turn, x: _add(x, of_turn(turn)), zeros)
        return sums, gradients

    def update(
        self,
        state: TrainState,
        sums: Tensor,
        gradients: Tensors,
        map_matrices: MapMatrices = operator.call,
    ) -> tuple[TrainState, Tensor]:
        """From the sums over the global batch, return the next state and a `StepResult`."""
        loss, targets, tokens = ops.unstack(sums)
        # The loss is the mean over the global batch's targets.
        scale = 1 / ops.maximum(targets, 1.0)
        norm = scale * global_norm(gradients[name] for name in self.task.model.shapes)
        if self.max_grad_norm:
            scale *= clipping_factor(norm, self.max_grad_norm)
        rate, old = self.learning_rate(state.step), (state.weights, state.optimizer)
        scaled = {name: gradient * scale for name, gradient in gradients.items()}
        new = self.optimizer.update(*old, scaled, rate, map_matrices)
        is_finite = ops.isfinite(loss) & ops.isfinite(norm)
        should_update = is_finite & (targets > 0)
        weights, optimizer = tree.map_structure(
            functools.partial(ops.where, should_update), new, old
        )
        result = StepResult(loss, targets, tokens, norm, rate, ops.cast(~is_finite, "float32"))
        return TrainState(weights, optimizer, state.step + 1), ops.stack(list(result))


def _add(left: tuple[Tensor, Tensors], right: tuple[Tensor, Tensors]) -> tuple[Tensor, Tensors]:
    sums, gradients = tree.map_structure(operator.add, left, right)
    return sums, gradients
