"""Keep freed memory in the process, for training on a CPU.

XLA asks for a step's scratch space anew on every step. glibc serves so large a request with fresh
pages and gives them back afterwards, and faulting them in takes as long as a small model's maths.
Only the main arena can keep a large block, so this must run before any thread has made another.
"""

import contextlib
import ctypes

TRIM_THRESHOLD, MMAP_MAX, ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    with contextlib.suppress(OSError, AttributeError):  # Not glibc.
        mallopt = ctypes.CDLL("libc.so.6").mallopt
        for option, value in ((MMAP_MAX, 0), (TRIM_THRESHOLD, 2**31 - 1), (ARENA_MAX, 1)):
            mallopt(option, value)


def release_freed_memory() -> None:
    """Give back what is free now. Compiling leaves many gaps, which a step's block cannot use."""
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)
