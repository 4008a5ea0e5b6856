"""Run a pure step under JAX."""

import collections
import contextlib
import functools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

from pipeline.data.batch import Batch
from pipeline.data.order import TrainingRows
from pipeline.engines.allocator import release_freed_memory
from pipeline.engines.hosts import Hosts, OneHost
from pipeline.engines.jax.attention import KERNELS, LayerKind
from pipeline.engines.jax.device_facts import describe_devices
from pipeline.engines.jax.hosts import ManyHosts
from pipeline.engines.jax.kernel_trial import KernelTrials
from pipeline.engines.jax.mesh import Mesh
from pipeline.engines.jax.mesh_state import MeshState
from pipeline.engines.jax.programs import Programs
from pipeline.engines.protocol import Compilation, Feed, KernelChoice, Step, TrainState
from tfrecord_prep.base import storage
from tfrecord_prep.base.errors import UserError

KEPT_STEPS = 4  # Tuning compiles a few, and the run takes one of them.
# A kernel that overflows one of these is at fault, however small the batch.
ON_CHIP_MEMORIES = ("vmem", "smem", "shared memory")


class JaxEngine:
    version, can_scan = f"JAX {jax.__version__}", True

    def __init__(self, devices: Sequence[jax.Device]) -> None:
        owners = [device.process_index for device in devices]
        if len(set(map(owners.count, owners))) > 1:
            raise UserError("The hosts have different numbers of devices. Give each as many.")
        own = [device for device in devices if device.process_index == jax.process_index()]
        self._mesh, self._platform = Mesh(devices), own[0].platform
        self._host_count, self._device = len(set(owners)), own[0]
        self.hosts: Hosts = ManyHosts() if self._host_count > 1 else OneHost()
        self.devices = describe_devices(own, len(devices))
        self._compiled = collections.deque[tuple[object, jax.stages.Compiled]](maxlen=KEPT_STEPS)

    @functools.cached_property
    def _trials(self) -> KernelTrials:
        return KernelTrials(KERNELS[self._platform], self._device, self.hosts)

    def place(self, state: TrainState, compilation: Compilation) -> MeshState:
        programs = self._programs(compilation, {})
        return MeshState(
            state, programs, functools.partial(self._compile, programs), self._host_count
        )

    def choose_kernels(
        self, step: Step, state: TrainState, compilation: Compilation, feed: Feed
    ) -> dict[str, KernelChoice]:
        chosen: dict[str, KernelChoice] = {}
        if self._platform in KERNELS and compilation.fused_attention is not False:
            programs = self._programs(compilation, chosen)
            programs.trace_on(step, state, _described_feed(programs, feed))
            note = "plain attention (no kernel here has this model's attention dropout or bias)"
            return chosen or {"all": KernelChoice(block=0, note=note)}
        return chosen

    def step_bytes(
        self, step: Step, state: TrainState, compilation: Compilation, feed: Feed
    ) -> int:
        programs = self._programs(compilation, {})
        return needed_bytes(self._compile(programs, step, state, _described_feed(programs, feed)))

    def _programs(self, compilation: Compilation, chosen: dict[str, KernelChoice]) -> Programs:
        """Tracing one tries the kernel on each kind of layer that is open, and adds to `chosen`."""

        def choose_block(kind: LayerKind) -> int:
            chosen[kind.key] = self._trials.choose(kind, compilation.fused_attention is None)
            return chosen[kind.key]["block"]

        return Programs(self._mesh, self._platform, compilation, choose_block)

    def _compile(
        self, programs: Programs, step: Step, state: TrainState, batches: Batch
    ) -> jax.stages.Compiled:
        key = step, programs.compilation, [field.shape for field in jax.tree.leaves(batches)]
        if not (found := [compiled for own, compiled in self._compiled if own == key]):
            found = [programs.trace_on(step, state, batches).lower().compile()]
            self._compiled.append((key, found[0]))
            release_freed_memory()
        return found[0]

    def lower(
        self, step: Step, state: TrainState, compilation: Compilation, rows: int, length: int
    ) -> str:
        traced = Programs(Mesh(1), "tpu", compilation).trace_train(step, state, rows, length)
        return str(traced.lower(lowering_platforms=("tpu",)).as_text())

    @contextlib.contextmanager
    def compilation_cache(self, folder: str) -> Iterator[None]:
        if jax.config.jax_compilation_cache_dir:  # The user's own.
            yield
            return
        # XLA's further caches would put the folder's path into the key.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
        try:
            _use_cache(folder)
            yield
        finally:
            _use_cache(None)

    @contextlib.contextmanager
    def profile(self, folder: str) -> Iterator[None]:
        """JAX writes only to a disk."""
        with tempfile.TemporaryDirectory() as local:
            with jax.profiler.trace(local):
                yield
            for file in filter(Path.is_file, Path(local).rglob("*")):
                name = file.relative_to(local).as_posix()
                storage.write_bytes(storage.join(folder, name), file.read_bytes())

    def is_out_of_memory(self, error: Exception) -> bool:
        text = str(error).lower().partition("\n")[0]
        is_exhausted = isinstance(error, RuntimeError | ValueError) and "resource_exhausted" in text
        return is_exhausted and not any(name in text for name in ON_CHIP_MEMORIES)


def needed_bytes(compiled: jax.stages.Compiled) -> int:
    """Return what XLA says that one device needs. The new state takes the place of the old."""
    memory = compiled.memory_analysis()
    fresh_outputs = memory.output_size_in_bytes - memory.alias_size_in_bytes
    scratch = memory.temp_size_in_bytes + memory.generated_code_size_in_bytes
    return int(memory.argument_size_in_bytes + fresh_outputs + scratch)


def _described_feed(programs: Programs, feed: Feed) -> Batch:
    if isinstance(feed.rows, TrainingRows):
        return programs.described_batch(feed.replica_rows, feed.rows.length, feed.most_at_once)
    return programs.described_steps(next(feed.rows), feed.most_at_once)


def _use_cache(folder: str | None) -> None:
    jax.config.update("jax_compilation_cache_dir", folder)
    compilation_cache.reset_cache()
