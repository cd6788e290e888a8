"""What notebooks/colab_tpu.ipynb needs beyond the public names: its hardware, a forecast, and Drive."""

import os
import shutil
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from rnd.commands import train
from rnd.training.settings import Request
from rnd.util import xla
from rnd.util.config.layers import entries_of
from rnd.util.console import warn
from rnd.util.jsonl import read_lines
from rnd.util.run_folder import CONFIG, CONSOLE, EVALUATIONS, MAP, METRICS, RECORDS, ROUTES, saved_updates

_TRIAL_UPDATES = 4  # XLA compiles in the first two
_POLL_SECONDS = 5.0


def find_hardware() -> str:
    """xla, cuda or cpu, without opening a device: only the learner may hold a TPU."""
    if xla.has_tpu() or "PJRT_DEVICE" in os.environ:
        return "xla"
    return "cuda" if torch.cuda.is_available() else "cpu"


def forecast(preset: str, **settings: Any) -> str:
    """How long a run would take here, from a trial of its first few updates."""
    request = Request.read(preset, entries_of(settings, "SETTINGS"))
    config = request.finalize(request.on_preset())
    steps = config.last_update(0, 0) * config.steps_per_update
    with tempfile.TemporaryDirectory() as folder:
        brief: dict[str, Any] = {
            "num_epochs": _TRIAL_UPDATES,
            "total_steps": None,
            "num_init_steps": 0,
            "save_path": None,
        }
        brief["run_dir"] = folder
        train(preset, **settings | brief)
        *_, before, _, last = (
            line["time/elapsed_seconds"] for line in read_lines(Path(folder, METRICS)) if line
        )
    rate = 2 * config.steps_per_update / (last - before)
    return f"{steps:,} steps at {rate:,.0f} steps/s: about {steps / rate / 3600:,.1f} hours"


@contextmanager
def mirrored(drive: Path, local: Path) -> Iterator[None]:
    """Bring the run in `drive` to `local`, and copy it back at each checkpoint and at the end.

    Drive uploads late and out of order, and keeps what is deleted in its bin. So a copy is one archive, which
    is whole or else fails its checksums, and two of them are overwritten in turn.
    """
    drive.mkdir(parents=True, exist_ok=True)
    spare, newest = archives = sorted((drive / "run-a.zip", drive / "run-b.zip"), key=_update_in)
    if (copied := _update_in(newest)) > _update_of(local):
        shutil.unpack_archive(newest, local)
    elif copied < 0 and _update_of(drive) > _update_of(local):
        raise ValueError(f"{drive} is itself a run folder. To go on with it, first copy it to {local}")
    elif copied < 0 and _update_of(local) < 0 and all(archive.exists() for archive in archives):
        raise ValueError(f"both copies in {drive} are damaged. To start from zero, choose another RUN_DIR")

    def copy() -> None:
        nonlocal spare, newest, copied
        if (saved := saved_updates(local)) and saved[0][0] > copied:
            _pack(local, saved[0][1], spare)
            spare, newest, copied = newest, spare, saved[0][0]

    def keep_copying() -> None:
        while not has_ended.wait(_POLL_SECONDS):
            try:
                copy()
            except OSError as error:
                warn(f"the run was not copied to {drive}: {error}. Training goes on, and it is tried again")
                has_ended.wait(12 * _POLL_SECONDS)

    has_ended, thread = threading.Event(), threading.Thread(target=keep_copying, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
        copy()


def _pack(folder: Path, checkpoint: Path, archive: Path) -> None:
    """The logs come after the checkpoint, so they reach at least as far. A resume cuts them back."""
    others = (checkpoint.with_suffix(".replay"), checkpoint.with_name("best.pt"))
    logs = (folder / name for name in (CONFIG, *RECORDS, EVALUATIONS, CONSOLE, MAP, *ROUTES))
    with tempfile.TemporaryFile() as packed:  # a failure here must not leave a part that passes for the whole
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as files:
            for path in (checkpoint, *filter(Path.exists, (*others, *logs))):
                files.write(path, path.relative_to(folder))
        packed.seek(0)
        with archive.open("wb") as file:
            shutil.copyfileobj(packed, file)


def _update_of(folder: Path) -> int:
    return max((update for update, _ in saved_updates(folder)), default=-1)


def _update_in(archive: Path) -> int:
    """Of its checkpoint, or -1 if it is missing or damaged."""
    try:
        with zipfile.ZipFile(archive) as files:
            return -1 if files.testzip() else int(Path(files.namelist()[0]).stem.removeprefix("update-"))
    except (FileNotFoundError, zipfile.BadZipFile, zlib.error, EOFError):
        return -1
