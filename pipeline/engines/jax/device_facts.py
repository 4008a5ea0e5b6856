"""The speed and the memory of JAX's devices."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from pipeline.engines.gpus import find_gpu
from pipeline.engines.machine import cpu_has_bfloat16, memory_bytes
from pipeline.engines.product_rate import DEVICE_SIZE, product_rate
from pipeline.engines.protocol import Devices

# Dense bfloat16 FLOP/s of one device, by a part of its name. A v3 or 7x chip is two devices.
TPU_FLOPS = {
    "TPU v3": 61.5e12,
    "TPU v4": 275e12,
    "TPU v5 lite": 197e12,
    "TPU v5": 459e12,
    "TPU v6": 918e12,
    "TPU7x": 1155e12,
}


def describe_devices(own: Sequence[jax.Device], count: int) -> Devices:
    """`own` are this host's, and all hosts have `count` together."""
    first, name = own[0], own[0].device_kind
    if first.platform == "cpu":
        return Devices("CPU", count, cpu_has_bfloat16(), memory_bytes=memory_bytes() // len(own))
    if first.platform == "gpu":
        has_bfloat16, gpu = float(first.compute_capability) >= 8, find_gpu(name)
        peak = gpu.flops if gpu else None
    else:
        has_bfloat16 = True
        peak = next((flops for part, flops in TPU_FLOPS.items() if part in name), None)
    return Devices(
        first.platform.upper(),
        count,
        has_bfloat16,
        peak and peak * count,
        name=name,
        memory_bytes=(first.memory_stats() or {}).get("bytes_limit"),
        measured_flops=None if peak else count * measure(first, has_bfloat16),
    )


def measure(device: jax.Device, bfloat16: bool) -> float:
    matrix = jnp.ones((DEVICE_SIZE,) * 2, "bfloat16" if bfloat16 else "float32", device=device)
    return product_rate(lambda: (matrix @ matrix).block_until_ready(), DEVICE_SIZE)
