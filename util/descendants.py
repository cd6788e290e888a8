"""Ending the processes that environments start, even after `kill -9`.

They may leave the process group, lose their parent and clear their variables, but they keep their resource
limits. So the limit on file locks, which Linux ignores, serves as a mark: a random family number, and under
it the id of the child that they descend from. As a script, this file ends a family when its input closes.
"""

import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache

_RLIMIT_LOCKS, _PID_BITS = 10, 22
_MARKED = 1 << 39  # in every family number, so that a limit that someone really set is not taken for one


@cache
def follow_this_process() -> None:
    """Whatever descends from this process from now on ends when it does."""
    import subprocess

    if (hard := resource.getrlimit(_RLIMIT_LOCKS)[1]) != resource.RLIM_INFINITY:
        return
    family, (far_end, _open_for_life) = _MARKED | int.from_bytes(os.urandom(4)), os.pipe()
    script, nowhere = [sys.executable, "-I", "-S", __file__, str(family)], subprocess.DEVNULL
    subprocess.run(script, stdin=far_end, stdout=nowhere, stderr=nowhere, start_new_session=True)
    os.close(far_end)
    resource.setrlimit(_RLIMIT_LOCKS, (family << _PID_BITS, hard))


def mark_as_child() -> None:
    if mark := _mark_of_child(os.getpid()):
        resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.RLIM_INFINITY))


def end_descendants_of(child: int) -> None:
    if mark := _mark_of_child(child):
        _end(lambda limit: limit == mark)


def _mark_of_child(pid: int) -> int | None:
    family = resource.getrlimit(_RLIMIT_LOCKS)[0] >> _PID_BITS
    return family << _PID_BITS | pid if family >> 32 == _MARKED >> 32 else None


def _end(is_ours: Callable[[int], bool]) -> None:
    """Until none is new, since one may have started another meanwhile."""
    ended: set[int] = set()
    while True:
        before = len(ended)
        for pid in {int(name) for name in os.listdir("/proc") if name.isdigit()} - ended:  # noqa: PTH208
            with suppress(OSError):  # gone, or another user's
                if is_ours(resource.prlimit(pid, _RLIMIT_LOCKS)[0]):
                    os.kill(pid, signal.SIGKILL)
                    ended.add(pid)
        if len(ended) == before:
            return


if __name__ == "__main__":
    # It belongs to no family: the watcher of a run must outlive the sweep that started that run.
    resource.setrlimit(_RLIMIT_LOCKS, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    if os.fork() == 0:  # detached, so that nobody has to wait for it
        os.read(0, 1)
        _end(lambda limit: limit >> _PID_BITS == int(sys.argv[1]))
