"""The FLOPs, memory and time of a run, by estimate. docs/planning.md has the method."""

import bisect
import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

from pipeline.config.spans import USUAL_SPAN, target_length
from pipeline.planning.corpus import Corpus
from pipeline.planning.hardware import Hardware, Range
from pipeline.planning.shape import Shape

# Bytes that the backward pass keeps, for each number of that kind, in bfloat16 and in float32.
STATE_BYTES = {True: Range(10, 70), False: Range(20, 70)}
MLP_BYTES = {True: Range(2, 18), False: Range(4, 18)}
SCORE_BYTES = {True: Range(2, 9), False: Range(4, 9)}
LOGIT_BYTES = Range(2, 14)
PARAMETER_BYTES = Range(2, 24)  # Gradients and copies, beside the weights and the moments.
SCORES_AT_ONCE = 1 << 22  # As in models/attention.py.
LOGITS_AT_ONCE = 1 << 26  # As in tasks/token_loss.py.
EVALUATION_COST, EVALUATIONS, LEAST_STEPS_APART = 1 / 3, 10, 100
START_SECONDS = {"CPU": Range(8, 60), "GPU": Range(30, 300), "TPU": Range(60, 600)}
OTHER_WORK = 1.1  # At worst, for checkpoints and reports.
PREPARED_BYTES = Range(0.7e6, 10e6)  # In a second, on a core.


class Part(NamedTuple):
    """A stack of layers that a step runs."""

    shape: Shape
    length: int
    share: float  # Of its tokens, those that its head sees.


@dataclass(frozen=True)
class Workload:
    shape: Shape
    length: int
    masked: float
    optimizer: str
    bfloat16: bool
    remat: bool = False
    objective: str = "mlm"
    mean_span: float = USUAL_SPAN

    @property
    def parts(self) -> list[Part]:
        """A generator is taken to be half as deep as its model."""
        shape, length = self.shape, self.length
        headless = Part(shape._replace(vocab_size=0, decoder_layers=0), length, 1.0)
        if self.objective == "rtd":
            generator = shape._replace(windows=shape.windows[: max(len(shape.windows) // 2, 1)])
            return [headless, Part(generator, length, self.masked)]
        if self.objective == "span":
            targets = target_length(length, self.masked, self.mean_span)
            return [headless, Part(shape.decoder(length), targets, 1.0)]
        return [Part(shape, length, 1.0 if self.objective == "clm" else self.masked)]

    def row_flops(self) -> float:
        return sum(
            shape.row_flops(length, share, self.remat) for shape, length, share in self.parts
        )

    def step_flops(self, batch: int) -> float:
        """Over all replicas."""
        updating = sum(part.shape.update_flops(self.optimizer) for part in self.parts)
        return batch * self.row_flops() + updating

    def memory_bytes(self, rows: int) -> Range:
        """On a replica that takes `rows` at once. At best the moments are spread over many."""
        return functools.reduce(Range.plus, (self._memory_of(*part, rows) for part in self.parts))

    def least_memory_bytes(self) -> Range:
        """With one row at a time and full remat, which a run falls back to."""
        return replace(self, remat=True).memory_bytes(1)

    def _memory_of(self, shape: Shape, length: int, share: float, rows: int) -> Range:
        half = self.bfloat16
        a_token = STATE_BYTES[half].times(shape.width)
        a_token = a_token.plus(MLP_BYTES[half].times(shape.mlp_width * (1 + shape.is_gated)))
        layers = [
            a_token.times(length).plus(
                SCORE_BYTES[half].times(
                    shape.heads * min(length * (keys + shape.source_length), SCORES_AT_ONCE)
                )
            )
            for keys in shape.keys(length)
        ]
        kept = Range(*map(sum, zip(*layers, strict=True)))
        if self.remat:
            inputs = Range(2, 4).times(len(layers) * length * shape.width)
            kept = Range(max(layers).low + inputs.low, kept.high)  # XLA may recompute early.
        logits = rows * share * length * shape.vocab_size
        if self.objective != "rtd":
            logits = min(logits, LOGITS_AT_ONCE)
        state = Range(4, 12).plus(PARAMETER_BYTES).times(shape.parameters)
        return state.plus(kept.times(rows)).plus(LOGIT_BYTES.times(logits))

    def seconds(self, hardware: Hardware, corpus: Corpus, steps: int, batch: int) -> Range:
        """Of the whole command."""
        speed = hardware.flops_a_second(self.shape.width, self.bfloat16)
        evaluations = min(EVALUATIONS, steps // LEAST_STEPS_APART + 1)
        a_row = replace(self, masked=0.15, remat=False).row_flops()
        evaluated = evaluations * corpus.validation_rows * a_row
        flops = steps * self.step_flops(batch) + EVALUATION_COST * evaluated
        text = corpus.text_bytes / hardware.cores
        preparing = Range(text / PREPARED_BYTES.high, text / PREPARED_BYTES.low)
        training = Range(flops / speed.high, OTHER_WORK * flops / speed.low)
        return training.plus(preparing).plus(START_SECONDS[hardware.devices.kind])

    def steps_within(
        self, limit: float | None, hardware: Hardware, corpus: Corpus, steps: int, batch: int
    ) -> int:
        """How many of the steps fit into so many seconds, at the slowest."""

        def slowest(count: int) -> float:
            return self.seconds(hardware, corpus, count, batch).high

        return max(bisect.bisect(range(1, steps + 1), limit, key=slowest), 1) if limit else steps
