"""Checkpoint files: a versioned envelope of CPU tensors and builtins, and a folder of the last few."""

import copy
import io
import math
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from rnd.util.console import warn
from rnd.util.errors import BadInput, RunFailed
from rnd.util.files import delete, set_aside, write_atomically
from rnd.util.migration import migrate
from rnd.util.run_folder import saved_updates

FORMAT, VERSION = "rnd-ppo checkpoint", 2
Checkpoint = dict[str, Any]  # docs/run-folder.md lists its fields
_FIELDS = {"id", "run", "origin", "settings", "environment", "progress", "logs", "state"}


class UnreadableCheckpoint(BadInput):
    """The file is damaged, or never was a checkpoint."""


def copy_to_host(tree: Any) -> Any:
    """The same nest of builtins with a compact CPU copy of every tensor: a view would save all its base."""
    if isinstance(tree, torch.Tensor):
        return tree.detach().to("cpu", copy=True)
    if isinstance(tree, dict):
        twin = copy.copy(tree)  # a bonus's Counter stays one
        for key, value in tree.items():
            twin[key] = copy_to_host(value)
        return twin
    return type(tree)(map(copy_to_host, tree)) if type(tree) in (list, tuple, set) else tree


def encode(checkpoint: Checkpoint) -> bytes:
    if place := next(non_finite(checkpoint, "checkpoint"), None):
        raise RunFailed(f"{place} holds NaN or infinity, so it was not saved. Earlier checkpoints are kept")
    buffer = io.BytesIO()
    torch.save({**checkpoint, "format": FORMAT, "version": VERSION}, buffer)
    return buffer.getvalue()


def load(path: Path) -> Checkpoint:
    """Read a checkpoint, without running any code that the file may hold."""
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):  # without reading all of what may be anything
                raise UnreadableCheckpoint(f"{path} is damaged or is not a checkpoint")
            file.seek(0)
            content = io.BytesIO(file.read())
    except OSError as error:  # a drive's trouble must not pass for damage, which moves the file aside
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    try:
        if damaged := zipfile.ZipFile(content).testzip():  # torch writes checksums, but does not check them
            raise zipfile.BadZipFile(f"wrong checksum in {damaged}")
        content.seek(0)
        checkpoint = torch.load(content, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except pickle.UnpicklingError as error:
        raise UnreadableCheckpoint(
            f"{path} holds pickled code, which was not run: it is no checkpoint"
        ) from error
    except Exception as error:  # damage shows as almost any error
        cause = str(error).partition("\n")[0]
        raise UnreadableCheckpoint(f"{path} is damaged or is not a checkpoint ({cause})") from error
    if not isinstance(checkpoint, dict) or checkpoint.get("format") != FORMAT:
        raise UnreadableCheckpoint(f"{path} is a torch file, but not a checkpoint of rnd-ppo")
    if checkpoint.get("version") not in range(1, VERSION + 1):
        raise BadInput(
            f"{path} has checkpoint format {checkpoint.get('version')}, and this release reads up to "
            f"{VERSION}: upgrade rnd-ppo"
        )
    if missing := _FIELDS - checkpoint.keys():
        raise UnreadableCheckpoint(f"{path} is a checkpoint without its {', '.join(sorted(missing))}")
    return checkpoint if checkpoint["version"] == VERSION else migrate(checkpoint)


class CheckpointFolder:
    """`update-<n>.pt` for the last few saves, and `best.pt`."""

    def __init__(self, run_folder: Path) -> None:
        self.path = run_folder / "checkpoints"
        self.best = self.path / "best.pt"

    def replay_file(self, update: int) -> Path:
        """Beside a checkpoint, for the replay buffer, which is too large to go into it. The newest has it."""
        return self.path / f"update-{update:09d}.replay"

    def newest_first(self) -> list[Path]:
        return [path for _, path in saved_updates(self.path.parent)]

    def load_newest(self) -> tuple[Checkpoint | None, dict[Path, str]]:
        """The newest checkpoint that is whole, and what is wrong with each that is newer."""
        damaged: dict[Path, str] = {}
        for path in self.newest_first():
            try:
                return load(path), damaged
            except UnreadableCheckpoint as error:
                damaged[path] = str(error)
            except BadInput:
                if path.exists() or path.is_symlink():
                    raise
                return self.load_newest()  # a run that is training has just replaced it
        return None, damaged

    def tidy(self, damaged: dict[Path, str]) -> None:
        """Make the folder ready for new checkpoints: out of the way with damaged and half-written ones."""
        self.path.mkdir(exist_ok=True)
        for path, problem in damaged.items():
            warn(
                f"{problem}. Falling back to an earlier one; it is kept as {set_aside(path, 'damaged').name}"
            )
        for path in self.path.glob(".*.partial"):
            path.unlink()

    def add(self, update: int, content: bytes, keep: int, spare: Path | None = None) -> None:
        """Write a checkpoint, then delete all but the newest `keep` and the file `spare`."""
        write_atomically(self.path / f"update-{update:09d}.pt", content)
        for path in self.newest_first()[keep:]:
            if spare is None or path.resolve() != spare.resolve():
                delete(path)
        for path in set(self.path.glob("update-*.replay")) - {self.replay_file(update)}:
            delete(path)


def non_finite(tree: Any, place: str) -> Iterator[str]:
    if isinstance(tree, dict | list):
        for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from non_finite(value, f"{place}/{key}")
    elif isinstance(tree, torch.Tensor):
        if tree.is_floating_point() and not tree.isfinite().all():
            yield place
    elif isinstance(tree, float) and not math.isfinite(tree):
        yield place
