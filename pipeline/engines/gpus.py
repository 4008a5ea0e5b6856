"""Facts about the GPUs that people rent, from NVIDIA's data sheets. The rates are dense."""

import re
from typing import NamedTuple


class Gpu(NamedTuple):
    name: str
    bfloat16_flops: float | None  # None where it has no such arithmetic.
    float32_flops: float
    memory_gib: int  # What the driver offers, rounded down.

    @property
    def flops(self) -> float:
        """The peak in the precision that it trains in by default."""
        return self.bfloat16_flops or self.float32_flops


# A variant comes before the usual card of its name.
GPUS = (
    Gpu("T4", None, 8.1e12, 15),
    Gpu("L4", 121e12, 30.3e12, 22),
    Gpu("A10", 125e12, 31.2e12, 22),
    Gpu("A10G", 70e12, 35e12, 22),
    Gpu("A100-80GB", 312e12, 19.5e12, 80),
    Gpu("A100", 312e12, 19.5e12, 40),
    Gpu("H100-PCIe", 756e12, 51e12, 79),
    Gpu("H100-NVL", 835e12, 60e12, 93),
    Gpu("H100", 989e12, 67e12, 79),
    Gpu("H200-NVL", 835e12, 60e12, 140),
    Gpu("H200", 989e12, 67e12, 140),
)


def find_gpu(name: str) -> Gpu | None:
    """Match whole words, so that an L40 is no L4. A slice of a card (MIG) is not that card."""
    words = _words(name)
    return next((gpu for gpu in GPUS if _words(gpu.name) <= words and "mig" not in words), None)


def _words(name: str) -> set[str]:
    return set(re.split(r"[\s-]+", name.lower()))
