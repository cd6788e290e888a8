"""The names in a run folder, and how to know one. It imports nothing heavy."""

import re
from pathlib import Path

CONFIG, EVALUATIONS = "config.yaml", "evaluations.jsonl"
METRICS, EPISODES = RECORDS = ("metrics.jsonl", "episodes.jsonl")
CONSOLE, MAP = "console.log", "map.npz"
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
