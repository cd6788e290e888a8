"""Writing files so that a kill or a full disk loses nothing."""

import errno
import fcntl
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import filelock

from rnd.util.errors import BadInput, RunFailed

RETRY_PAUSES = (0.1, 0.5, 2.0, 5.0)  # seconds
_LASTING = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EISDIR, errno.ENOTDIR)
Content = bytes | Callable[[BinaryIO], object]  # a function that writes it may be called more than once


def write_atomically(path: Path, content: Content) -> None:
    """After a crash at any moment, `path` holds either all of `content` or what it held before."""
    write_together({path: content})


def write_together(files: Mapping[Path, Content]) -> None:
    """As `write_atomically`. No file is replaced until all are written, so a full disk changes none."""
    contents = {path.resolve(): content for path, content in files.items()}  # through a link, not over it
    drafts = {path: path.with_name(f".{path.name}.partial") for path in contents}

    def write(path: Path, content: Content) -> None:
        with path.open("wb") as file:
            file.write(content) if isinstance(content, bytes) else content(file)
            file.flush()
            os.fsync(file.fileno())

    try:
        for path, content in contents.items():
            retrying(partial(write, drafts[path], content), path)
        for path, draft in drafts.items():
            retrying(partial(draft.replace, path), path)
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
    for parent in {path.parent for path in contents}:
        with suppress(OSError):  # network drives may refuse to sync a folder
            folder = os.open(parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def append(path: Path, content: bytes, sync: bool = False) -> None:
    start = None

    def attempt() -> None:
        nonlocal start
        with path.open("ab") as file:
            if start is None:
                start = file.tell()
            else:  # the last attempt may have written a part
                file.truncate(min(start, file.tell()))
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())

    retrying(attempt, path)


def delete(path: Path) -> None:
    retrying(lambda: path.unlink(missing_ok=True), path)


def retrying(change: Callable[[], object], path: Path) -> None:
    """Make a change to `path`. A network drive fails now and then, but a full disk stays full."""
    for pause in (*RETRY_PAUSES, None):
        try:
            change()
            return
        except OSError as error:
            if pause is None or error.errno in _LASTING:
                cause = error.strerror or error
                raise RunFailed(f"cannot write {path}: {cause}. What was saved before is whole") from error
            time.sleep(pause)


def require_writable(folder: Path, what: str) -> None:
    """Refuse now a folder that could not be made, or written into, later."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        cause = "is not writable" if nearest.is_dir() else "is a file"
        raise BadInput(f"{what} {folder} cannot be made a folder for the results: {nearest} {cause}")


@contextmanager
def locked(path: Path, what: str) -> Iterator[None]:
    """Hold the lock file `path`, which guards `what`. The system releases it when the process dies."""
    lock = filelock.FileLock(path, timeout=0.25)  # `is_locked` holds it for a moment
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


def is_locked(path: Path) -> bool:
    """Whether a living process holds the lock file. It needs no right to write, and makes no file."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def set_aside(path: Path, label: str) -> Path:
    """Rename `path` to `<name>.<label>-<n>`, with the first n that is free."""
    names = (path.with_name(f"{path.name}.{label}-{number}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))
