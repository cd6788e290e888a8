"""Messages to the user, written around the progress bar."""

import io
import sys
import threading
from contextlib import suppress
from typing import TextIO

from tqdm import tqdm

tqdm.set_lock(threading.RLock())  # its default is a lock between processes, which `kill -9` would leak
_quiet = threading.Event()


def escape_unencodable() -> None:
    """At a process's start: have standard output escape what its encoding lacks, as standard error does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def keep_quiet() -> None:
    """From now on, this process gives only warnings and errors: another speaks for it."""
    _quiet.set()


def is_quiet() -> bool:
    return _quiet.is_set()


def say(message: str, stream: TextIO | None = None) -> None:
    if stream is None and is_quiet():
        return
    stream = stream or sys.stdout
    with suppress(OSError):  # a closed terminal must not keep a run from saving
        tqdm.write(message, file=stream)
        stream.flush()


def note(message: str) -> None:
    say(f"note: {message}")


def warn(message: str) -> None:
    say(f"warning: {message}", sys.stderr)


def format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
