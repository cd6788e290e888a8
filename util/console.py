"""Messages to the user, written around the progress bar, and copied to a log."""

import io
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

from rnd.util.errors import RunFailed

tqdm.set_lock(threading.RLock())  # its default is a lock between processes, which `kill -9` would leak
_quiet = threading.Event()
_lost: dict[int, str] = {}  # why output to a descriptor went nowhere
_LOG_VARIABLE = "RND_CONSOLE_LOG"  # in the environment, so that children copy their output too
_unlogged: deque[tuple[bytes, int]] = deque(maxlen=1000)  # the last output from before there was a log


class _Forgiving(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            written = super().write(content)
        except OSError as error:
            _lost[self.fileno()] = str(error.strerror)
            written = len(content)
        log(bytes(content[:written]), self.fileno())
        return written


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
def logging_to(path: Path) -> Iterator[None]:
    """Append to `path` what this process has printed so far, and what it and new children print from now."""
    os.environ[_LOG_VARIABLE] = str(path)
    try:
        log_earlier_output()
        yield
    finally:
        del os.environ[_LOG_VARIABLE]


def log_earlier_output() -> None:
    for _ in range(len(_unlogged)):
        log(*_unlogged.popleft())


def log(content: bytes, descriptor: int) -> None:
    """Add to the log what is meant for `descriptor`, unless that leads to the log already."""
    if content.startswith(b"\r"):  # a progress bar
        return
    if _LOG_VARIABLE not in os.environ:
        _unlogged.append((content, descriptor))
        return
    with suppress(OSError), Path(os.environ[_LOG_VARIABLE]).open("ab") as file:
        if not os.path.sameopenfile(descriptor, file.fileno()):
            file.write(content)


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


@cache
def warn_once(message: str) -> None:
    warn(message)


def format_table(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """The first `text_columns` are aligned to the left, and the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'<' if index < text_columns else '>'}{width}" for index, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
