"""How much memory and how many cores this process may use, in a container too."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

import psutil

CORES_VARIABLE = "RND_CORES"  # how a sweep tells each run its share
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def available_bytes() -> int:
    """With what this process and its children hold already, which a run's estimate counts."""
    held = resident_bytes()
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            held += child.memory_info().rss
    limits = [*_cgroup_numbers("", "memory.max"), *_cgroup_numbers("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().available + held, *(limit for (limit,) in limits)])


def available_cores() -> int:
    if CORES_VARIABLE in os.environ:
        return int(os.environ[CORES_VARIABLE])
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Microseconds of CPU, and of the period that they are for.
    quotas = [
        *_cgroup_numbers("", "cpu.max"),
        *_cgroup_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])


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


def _cgroup_numbers(controller: str, *names: str) -> Iterator[list[int]]:
    """The limits in these files, of this process's cgroup, such as a Slurm job's, and of those above it.

    `controller` is empty for version 2 of cgroups.
    """
    groups = [PurePath("/")]
    with suppress(OSError):
        entries = (line.split(":", 2) for line in _OWN_CGROUPS.read_text().splitlines())
        groups += [PurePath(path) for _, controllers, path in entries if controller in controllers.split(",")]
    for group in {above for own in groups for above in (own, *own.parents)}:
        with suppress(OSError):
            folder = _CGROUPS / controller / group.relative_to("/")
            words = [word for name in names for word in (folder / name).read_text().split()]
            if words and all(map(str.isdigit, words)):  # no limit is max or -1
                yield list(map(int, words))
