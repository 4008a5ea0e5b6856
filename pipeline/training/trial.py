"""Time some training steps on a blank state, which is then thrown away."""

import gc
import time
from typing import NamedTuple

from pipeline.engines.protocol import Compilation, Engine, Feed
from pipeline.training.step import TrainStep


class Speed(NamedTuple):
    compile_seconds: float
    step_seconds: float


def time_steps(
    engine: Engine, step: TrainStep, how: Compilation, feed: Feed, steps: int, seconds: float
) -> Speed:
    """Time for about `seconds`, and use no more than `steps` of the feed. Every host calls it."""
    count, made, began = max(min(feed.most_at_once, steps // 2), 1), 0, time.monotonic()
    with engine.place(step.blank_state(), how).trainer(step, feed) as trainer:
        trainer(count)
        compiled = time.monotonic()
        while made + 2 * count <= steps:
            made += len(trainer(count)[0])
            if engine.hosts.highest(time.monotonic() - compiled >= seconds):
                break
        step_seconds = (time.monotonic() - compiled) / max(made, 1)
    del trainer
    gc.collect()  # The next state needs this one's memory on the devices.
    return Speed(max(compiled - began - count * step_seconds, 0), step_seconds)
