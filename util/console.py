"""Messages to the user, written around the progress bar."""

import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from tqdm import tqdm

from util.errors import RunFailed

tqdm.set_lock(threading.RLock())  # its default is a lock between processes, which `kill -9` would leak
_quiet = threading.Event()
_lost: dict[int, str] = {}  # why output to a descriptor went nowhere


class _Forgiving(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            _lost[self.fileno()] = str(error.strerror)
            return len(content)


def prepare_streams() -> None:
    """At a process's start: no `print`, ours or an environment's, may fail because nobody reads it."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:  # closed, so the next file or pipe would take its number, and get the output
            os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        if (stream := getattr(sys, name)) is getattr(sys, f"__{name}__"):
            buffer, encoding = (
                io.BufferedWriter(_Forgiving(descriptor, "w", closefd=False)),
                stream and stream.encoding,
            )
            setattr(sys, name, io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True))


@contextmanager
def delivering() -> Iterator[None]:
    """What this block prints is a command's result, so losing it is a failure."""
    _lost.pop(1, None)
    try:
        yield
    finally:
        sys.stdout.flush()
        if 1 in _lost:
            raise RunFailed(f"the result could not be written to standard output: {_lost[1]}")


def keep_quiet() -> None:
    """From now on, this process gives only warnings and errors: another speaks for it."""
    _quiet.set()


def is_quiet() -> bool:
    return _quiet.is_set()


def say(message: str, stream: TextIO | None = None) -> None:
    if stream is None and is_quiet():
        return
    stream = stream or sys.stdout
    tqdm.write(message, file=stream)
    stream.flush()


def note(message: str) -> None:
    say(f"note: {message}")


def warn(message: str) -> None:
    say(f"warning: {message}", sys.stderr)


def format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
