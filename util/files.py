"""Writing files so that a kill or a full disk loses nothing."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import filelock

from util.errors import BadInput, RunFailed


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """After a crash at any moment, `path` holds either all that the block wrote or what it held before."""
    path = path.resolve()  # through a link, not over it
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise RunFailed(f"cannot write {path}: {error.strerror}. What was saved before is whole") from error
    with suppress(OSError):  # network drives may refuse to sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def append(path: Path, content: bytes, sync: bool = False) -> None:
    try:
        with path.open("ab") as file:
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
    except OSError as error:
        raise RunFailed(f"cannot write {path}: {error.strerror}. The checkpoints are whole") from error


@contextmanager
def locked(path: Path, what: str) -> Iterator[None]:
    """Hold the lock file `path`, which guards `what`. The system releases it when the process dies."""
    lock = filelock.FileLock(path, timeout=0)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
        lock.acquire()
    except filelock.Timeout:
        raise BadInput(f"{what} is in use by another process: it is locked while that one trains") from None
    except OSError as error:
        raise BadInput(f"{what} cannot be written: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def set_aside(path: Path, label: str) -> Path:
    """Rename `path` to `<name>.<label>-<n>`, with the first n that is free."""
    names = (path.with_name(f"{path.name}.{label}-{number}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))
