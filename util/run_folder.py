"""The names in a run folder, and how to know one. It imports nothing heavy."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from rnd.util.errors import BadInput

CONFIG, EVALUATIONS = "config.yaml", "evaluations.jsonl"
METRICS, EPISODES = RECORDS = ("metrics.jsonl", "episodes.jsonl")
CONSOLE, MAP = "console.log", "map.npz"
BEST, SHORTEST = ROUTES = ("routes/best.json", "routes/shortest.jsonl")
LOCK = ".lock"  # held by the process that trains
CLAIM = ".claim"  # held by a sweep, from before it starts that process
FAILURE = ".failure"  # the error that ended the last start


def saved_updates(folder: Path) -> list[tuple[int, Path]]:
    """The run's numbered checkpoints with their updates, the newest first."""
    paths = folder.glob("checkpoints/update-*.pt")
    saved = [
        (int(match[1]), path) for path in paths if (match := re.fullmatch(r"update-(\d+)\.pt", path.name))
    ]
    return sorted(saved, key=lambda each: -each[0])


def is_run_folder(folder: Path) -> bool:
    """A run has both logs from its start. Many projects have a config.yaml or a metrics.jsonl."""
    return all((folder / name).exists() for name in RECORDS) or bool(saved_updates(folder))


def has_begun(folder: Path) -> bool:
    """Also a run that a sweep is starting or could not start, and a copy of a run's settings and log."""
    names = {path.name for path in folder.iterdir()}
    return is_run_folder(folder) or names >= {CONFIG, METRICS} or bool(names & {CLAIM, FAILURE})


def folders_within(path: Path) -> list[Path]:
    """It and those down to a sweep's runs in a folder of sweeps, but for such as lost+found."""
    inside = sorted([*path.glob("*"), *path.glob("*/*")])
    return [folder for folder in (path, *inside) if os.access(folder, os.R_OK | os.X_OK) and folder.is_dir()]


def find_runs(paths: Sequence[Path]) -> list[Path]:
    """For `rnd status` and `rnd report`."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.is_dir():
            raise BadInput(f"{path} {'is a file, not a run folder' if path.exists() else 'does not exist'}")
        if not (runs := list(filter(has_begun, folders_within(path)))):
            cause = (
                f"no folder down to two levels has {CONFIG} and {METRICS}"
                if any(path.iterdir())
                else "it is empty"
            )
            raise BadInput(f"{path} is no run folder, and holds none: {cause}")
        found |= {folder.resolve(): folder for folder in runs}
    return list(found.values())
