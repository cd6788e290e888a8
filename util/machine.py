"""How much memory and how many cores this process may use, in a container too."""

import ctypes
import math
import os
import platform
from pathlib import Path

import psutil

CORES_VARIABLE = "RND_CORES"  # how a sweep tells each run its share
_CGROUP = Path("/sys/fs/cgroup")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def available_bytes() -> int:
    limits = [*_cgroup_numbers("memory.max"), *_cgroup_numbers("memory/memory.limit_in_bytes")]
    return min([psutil.virtual_memory().available + resident_bytes(), *limits])


def available_cores() -> int:
    if CORES_VARIABLE in os.environ:
        return int(os.environ[CORES_VARIABLE])
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _cgroup_numbers("cpu.max")  # microseconds of CPU, and of the period that they are for
    return min(cores, math.ceil(quota[0] / quota[1])) if len(quota) == 2 else cores


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. It would return each to the kernel, and fault it in again each time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it accepts
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_M_ARENA_MAX, 1)  # or each thread would keep a heap of its own


def release_freed_memory() -> None:
    """Give back what was kept, around a save, so that its copies do not come on top of the microbatches'."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _cgroup_numbers(name: str) -> list[int]:
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split() if word.isdigit()]
    except OSError:
        return []
