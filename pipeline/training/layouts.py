"""The ways in which a replica can work through its rows, in the order of their likely speed.

All give the same sums, up to rounding. They differ in speed, in memory and in time to compile.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pipeline.engines.protocol import Remat

# A larger microbatch gains under 1% on a chip, and on a CPU it only takes more memory.
MOST_TOKENS = {"CPU": 2048, "GPU": 65_536, "TPU": 65_536}
# Reading the weights and adding to their gradients takes as long as training on so many tokens.
TOKENS_A_MICROBATCH_COSTS = {"CPU": 32, "GPU": 512, "TPU": 512}
REMAT_COST: dict[Remat, float] = {"none": 1.0, "light": 1.05, "full": 1.33}
# Roughly what the backward pass keeps for each number of a layer's input, in numbers of its type.
KEPT_NUMBERS: dict[Remat, int] = {"none": 24, "light": 11, "full": 2}
LEAST_SCANNED_LAYERS = 12  # A shallower model compiles quickly as it is.
# One microbatch of a narrow model leaves cores idle between its products, and a second fills them.
WIDEST_PAIRED, PAIRED_TOKENS = 384, 1024


class Layout(NamedTuple):
    rows: int  # In a microbatch.
    remat: Remat = "none"
    scan: bool = False
    side_by_side: int = 1


class Work(NamedTuple):
    """What one replica does in a step."""

    rows: int
    length: int
    layers: int
    width: int
    bfloat16: bool
    microbatches: Sequence[int]  # The numbers of rows that it may take at once.

    def kept_bytes(self, layout: Layout) -> int:
        """A first guess, which saves compiling what cannot fit."""
        numbers = layout.rows * layout.side_by_side * self.length * self.layers * self.width
        return numbers * KEPT_NUMBERS[layout.remat] * (2 if self.bfloat16 else 4)


def divisors(number: int) -> list[int]:
    return [part for part in range(1, number + 1) if number % part == 0]


def ranked_layouts(
    work: Work, device: str, can_scan: bool, asked_remat: bool | None, unrolled: bool = False
) -> list[Layout]:
    """The likeliest to be fastest comes first, and the one that needs least memory last."""
    scan = can_scan and work.layers >= LEAST_SCANNED_LAYERS and device != "CPU"
    scan &= not unrolled and asked_remat is not False
    remats: list[Remat] = ["none", "light", "full"] if can_scan else ["none", "full"]
    if asked_remat is not None:
        remats = ["full" if asked_remat else "none"]
    elif scan:  # A loop would write every intermediate result to memory.
        remats.remove("none")
    least = min(work.microbatches)
    sizes = [r for r in work.microbatches if r * work.length <= MOST_TOKENS[device] or r == least]
    layouts = [Layout(rows, remat, scan) for remat in remats for rows in sizes]

    def cost(layout: Layout) -> float:
        overhead = TOKENS_A_MICROBATCH_COSTS[device] / (layout.rows * work.length)
        return REMAT_COST[layout.remat] * (1 + overhead)

    layouts.sort(key=cost)
    paired = [rows for rows in sizes if work.rows % (2 * rows) == 0]
    paired = [rows for rows in paired if PAIRED_TOKENS / 2 < rows * work.length <= PAIRED_TOKENS]
    if device == "CPU" and work.width <= WIDEST_PAIRED and paired:
        return [Layout(max(paired), remats[0], side_by_side=2), *layouts]
    return layouts


def first_that_fits(
    layouts: Sequence[Layout], work: Work, limit: float, needed_bytes: Callable[[Layout], float]
) -> Layout | None:
    """`needed_bytes` compiles, so it is asked seldom. It gives infinity where it cannot say."""
    most_rows = dict.fromkeys(REMAT_COST, math.inf)
    for layout in layouts:
        rows = layout.rows * layout.side_by_side
        is_hopeless = rows > most_rows[layout.remat] or work.kept_bytes(layout) > limit
        if is_hopeless and layout != layouts[-1]:
            continue
        if (needed := needed_bytes(layout)) <= limit:
            return layout
        # Part of the memory does not grow with the rows, so no more than this many can fit.
        most_rows[layout.remat] = rows * (limit / needed if math.isfinite(needed) else 0.5)
    return None
