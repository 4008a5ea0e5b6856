"""What this machine has, found without starting any framework."""

import contextlib
import glob
import os
import re
import shutil
from importlib import metadata
from pathlib import Path

PCI_DEVICES = "/sys/bus/pci/devices"
CPU_INFO = "/proc/cpuinfo"
CONTAINER_MEMORY = "/sys/fs/cgroup/memory.max"
GOOGLE_VENDOR = "0x1ae0"
CHIP_BY_PCI_ID = {
    "0x0027": "v3",
    "0x005e": "v4",
    "0x0062": "v5p",
    "0x0063": "v5e",
    "0x006f": "v6e",
    "0x0076": "7x",
}
WITHOUT_TPU = "To train on the GPUs or the CPU, pass --no_tpu."


def local_chips() -> list[str]:
    """The TPU chips of this machine, read from the PCI bus: asking libtpu would claim them."""
    chips = []
    for device in map(Path, glob.glob(f"{PCI_DEVICES}/*")):
        with contextlib.suppress(OSError, KeyError):
            if (device / "vendor").read_text().strip() == GOOGLE_VENDOR:
                chips.append(CHIP_BY_PCI_ID[(device / "device").read_text().strip()])
    return chips


def best_local_device() -> str:
    return "tpu" if local_chips() else "gpu" if shutil.which("nvidia-smi") else "cpu"


def cpu_features() -> frozenset[str]:
    with contextlib.suppress(OSError):
        if found := re.search(r"(?m)^(?:flags|Features)\s*:(.*)", Path(CPU_INFO).read_text()):
            return frozenset(found[1].split())
    return frozenset()


def cpu_has_bfloat16() -> bool:
    """Whether it multiplies in bfloat16 itself. Elsewhere that is slower than float32."""
    return not cpu_features().isdisjoint({"avx512_bf16", "amx_bf16"})


def memory_bytes() -> int:
    """The machine's memory, or a container's share of it."""
    whole = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with contextlib.suppress(OSError, ValueError):  # With no limit, the file says "max".
        return min(whole, int(Path(CONTAINER_MEMORY).read_text()))
    return whole


def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
