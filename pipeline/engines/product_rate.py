"""Measure a device whose speed is in no table."""

import statistics
import time
from collections.abc import Callable

DEVICE_SIZE = 4096  # The side of a matrix that fills any GPU or TPU.
SECONDS = 0.5


def product_rate(multiply: Callable[[], object], size: int) -> float:
    """Return the median FLOP/s of `multiply`, which waits for a product of square matrices."""
    multiply()  # It may compile.
    began, rates = time.perf_counter(), list[float]()
    while (now := time.perf_counter()) < began + SECONDS or not rates:
        multiply()
        rates.append(2 * size**3 / (time.perf_counter() - now))
    return statistics.median(rates)
