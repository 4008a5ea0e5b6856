"""A pure step as one program over a mesh."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as Spec

from pipeline.data.batch import Batch, TokenRows, batch_shapes
from pipeline.engines.jax.attention import KERNELS, SAVED_AS, LayerKind
from pipeline.engines.jax.cpu_bfloat16 import BFLOAT16_KERNELS
from pipeline.engines.jax.cpu_products import CPU_KERNELS, in_cached_groups
from pipeline.engines.jax.gpu_products import GPU_COMPILER_OPTIONS, GPU_KERNELS
from pipeline.engines.jax.mesh import ALL, ROWS, STEPS_OF_ROWS, Mesh
from pipeline.engines.machine import cpu_has_bfloat16
from pipeline.engines.protocol import (
    Compilation,
    Forward,
    Loss,
    Remat,
    Score,
    Step,
    StepResult,
    TrainState,
)
from pipeline.models.kernels import Dropout, Function, Kernels, using
from pipeline.tensor import Tensor, Tensors

_policies = jax.checkpoint_policies
KEPT_BY: dict[Remat, object] = {
    "light": _policies.save_from_both_policies(
        _policies.dots_with_no_batch_dims_saveable, _policies.save_only_these_names(SAVED_AS)
    ),
    "full": _policies.nothing_saveable,
}


def differentiate(loss: Loss, weights: Tensors) -> tuple[tuple[Tensor, Tensor], Tensors]:
    value_and_count, gradients = jax.value_and_grad(loss, has_aux=True)(weights)
    return value_and_count, gradients


@dataclass(frozen=True)
class Programs:
    mesh: Mesh
    platform: str
    compilation: Compilation
    # Gives the kernel's block size for a kind of layer, or 0. Without it, the likeliest is taken.
    choose_block: Callable[[LayerKind], int] | None = None

    def train(self, step: Step, state: TrainState) -> jax.stages.Wrapped:
        """It takes a state, which it uses up, [steps, ...] of batches, and how many to use."""
        mesh, shardings = self.mesh, self.mesh.state_sharding(state)
        cuts, frozen_cuts = jax.tree.map(mesh.cut, (state.weights, state.frozen))
        rounded = frozenset(step.rounded_weights)

        def summed(parts: Tensors, frozen: Tensors, number: Tensor, batch: Batch) -> Tensor:
            weights = {n: mesh.gathered(x, cuts[n], n in rounded) for n, x in parts.items()}
            frozen = {n: mesh.gathered(x, frozen_cuts[n], False) for n, x in frozen.items()}
            whole = TrainState(weights, {}, number, frozen)
            sums, gradients = step.gradients(whole, batch, differentiate, mesh.all_gather)
            return jax.lax.psum(sums, ALL), jax.tree.map(mesh.sum_and_cut, gradients)

        def one_step(state: TrainState, batch: Batch) -> tuple[TrainState, Tensor]:
            on_each = mesh.on_each_device(summed, (cuts, frozen_cuts, Spec(), ROWS), (Spec(), cuts))
            sums, gradients = on_each(state.weights, state.frozen, state.step, batch)
            state, result = step.update(state, sums, gradients, self._map_matrices)
            return jax.lax.with_sharding_constraint(state, shardings), result

        def train_steps(state: TrainState, batches: Batch, count: Tensor) -> Tensor:
            def body(index: Tensor, so_far: tuple[TrainState, Tensor]) -> tuple[TrainState, Tensor]:
                state, result = one_step(so_far[0], jax.tree.map(lambda x: x[index], batches))
                return state, so_far[1].at[index].set(result)

            steps = len(jax.tree.leaves(batches)[0])
            start = state, jnp.zeros((steps, len(StepResult._fields)))
            with self._tracing():
                return body(0, start) if steps == 1 else jax.lax.fori_loop(0, count, body, start)

        return self._jit(train_steps, donate_argnums=0, out_shardings=(shardings, mesh.whole))

    def score(self, score: Score) -> jax.stages.Wrapped:
        """It takes whole weights, and a stack of one batch."""

        def score_batch(weights: Tensors, batches: Batch) -> Tensor:
            with self._tracing():
                return jax.lax.psum(score(weights, jax.tree.map(lambda x: x[0], batches)), ALL)

        return self._jit(self.mesh.on_each_device(score_batch, (Spec(), STEPS_OF_ROWS), Spec()))

    def predict(self, forward: Forward) -> jax.stages.Wrapped:
        def predict_batch(weights: Tensors, batch: Batch) -> tuple[Tensor, ...]:
            with self._tracing():
                return forward(weights, batch)

        on_each = self.mesh.on_each_device(predict_batch, (Spec(), ROWS), ROWS)
        return self._jit(on_each, out_shardings=self.mesh.whole)

    def trace_train(
        self, step: Step, state: TrainState, replica_rows: int, length: int, steps: int = 1
    ) -> jax.stages.Traced:
        """From shapes alone, so it needs no device."""
        return self.trace_on(step, state, self.described_batch(replica_rows, length, steps))

    def trace_on(self, step: Step, state: TrainState, batches: Batch) -> jax.stages.Traced:
        shapes = jax.tree.map(described, state, self.mesh.state_sharding(state))
        return self.train(step, state).trace(shapes, batches, jax.ShapeDtypeStruct((), "int32"))

    def trace_score(
        self, score: Score, weights: Tensors, replica_rows: int, length: int
    ) -> jax.stages.Traced:
        shapes = {name: described(weight, self.mesh.whole) for name, weight in weights.items()}
        return self.score(score).trace(shapes, self.described_batch(replica_rows, length))

    def described_steps(self, batch: Batch, steps: int) -> Batch:
        sharding = self.mesh.sharding(STEPS_OF_ROWS)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((steps, *x.shape), x.dtype, sharding=sharding), batch
        )

    def described_batch(self, replica_rows: int, length: int, steps: int = 1) -> TokenRows:
        sharding = self.mesh.sharding(STEPS_OF_ROWS)
        shapes = batch_shapes(replica_rows * self.mesh.size, length)
        return TokenRows(
            *(jax.ShapeDtypeStruct((steps, *s), "int32", sharding=sharding) for s in shapes)
        )

    def _jit(self, function: Function, **how: Any) -> jax.stages.Wrapped:
        options = GPU_COMPILER_OPTIONS if self.platform == "gpu" else None
        return jax.jit(function, compiler_options=options, **how)

    @contextlib.contextmanager
    def _tracing(self) -> Iterator[None]:
        """Unless asked, TPUs and GPUs multiply float32 with fewer bits."""
        how = self.compilation
        if self.platform != "cpu":
            products = GPU_KERNELS if self.platform == "gpu" else Kernels()
            kernels = products._replace(attention=self._attention)
        else:
            kernels = BFLOAT16_KERNELS if how.bfloat16 and cpu_has_bfloat16() else CPU_KERNELS
        kernels = kernels._replace(remat=self._remat(), scan=jax.lax.scan if how.scan else None)
        with using(kernels), jax.default_matmul_precision("default" if how.bfloat16 else "highest"):
            yield

    def _map_matrices(self, function: Callable[[Tensor], Tensor], matrices: Tensor) -> Tensor:
        own = in_cached_groups(function) if self.platform == "cpu" else function
        return self.mesh.map_matrices(own, matrices)

    def _remat(self) -> Callable[[Function], Function] | None:
        if self.compilation.remat == "none":
            return None
        return functools.partial(jax.checkpoint, policy=KEPT_BY[self.compilation.remat])

    def _attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        segment_ids: Tensor,
        window: int | None,
        is_causal: bool,
        dropout: Dropout | None,
    ) -> Tensor | None:
        (_, heads, size, length), rate = query.shape, dropout.rate if dropout else 0.0
        kind = LayerKind(heads, size, length, window, is_causal, query.dtype.name, rate)
        kernel, settled = KERNELS[self.platform], self.compilation.kernels
        if settled is not None:
            block = settled[kind.key]["block"] if kind.key in settled else 0
        elif self.compilation.fused_attention is False or not kernel.blocks(kind):
            block = 0
        else:
            block = self.choose_block(kind) if self.choose_block else kernel.blocks(kind)[0]
        tensors = query, key, value, segment_ids
        return kernel.attend(kind, block, *tensors, dropout=dropout) if block else None


def described(tensor: Tensor, sharding: jax.sharding.Sharding) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(tensor.shape, tensor.dtype, sharding=sharding)
