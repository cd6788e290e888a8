"""Reading run folders for the report. Memory does not grow with a run's length."""

import itertools
import json
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from training.runs import room_map
from training.settings import stored_config
from util.config.files import read_file
from util.config.schema import Config
from util.errors import BadInput
from util.metrics import EVALUATIONS, METRICS

_MOST_LINES = 4000  # of a record; a longer one is thinned evenly


@dataclass(frozen=True)
class RunRecord:
    """episodes.jsonl is not read: the metrics hold the means over its last 100 episodes."""

    folder: Path
    config: Config
    metrics: dict[str, np.ndarray]  # a value per line that was kept, NaN where the line has none
    evaluations: dict[str, np.ndarray]
    map: dict[str, np.ndarray] | None

    def last(self, field: str) -> float | None:
        values = self.metrics.get(field)
        return None if values is None or np.isnan(values[-1]) else float(values[-1])

    @property
    def finished(self) -> bool:
        update, steps = int(self.last("update") or 0), int(self.last("agent_steps") or 0)
        return update >= self.config.last_update(update, steps)


def read_runs(paths: Sequence[Path]) -> list[RunRecord]:
    folders = {folder.resolve(): folder for path in paths for folder in _run_folders(path)}
    return [_read_run(folder) for folder in folders.values()]


def _run_folders(path: Path) -> list[Path]:
    if not path.exists():
        raise BadInput(f"{path} does not exist")
    if not path.is_dir():
        raise BadInput(f"{path} is a file, and the report needs run folders")
    inside = sorted(path.iterdir())
    folders = [
        folder
        for folder in (path, *inside)
        if (folder / "config.yaml").is_file() and (folder / METRICS).is_file()
    ]
    if not folders:
        cause = f"neither it nor a folder in it has config.yaml and {METRICS}" if inside else "it is empty"
        raise BadInput(f"{path} holds no run: {cause}")
    return folders


def _read_run(folder: Path) -> RunRecord:
    path = folder / "config.yaml"
    if not (settings := {entry.key: entry.value for entry in read_file(path)}):
        raise BadInput(f"{path} is empty")
    evaluations = _columns(folder / EVALUATIONS) if (folder / EVALUATIONS).exists() else {}
    config = stored_config(settings, str(path))
    return RunRecord(
        folder, config, _columns(folder / METRICS), evaluations, _read_map(folder / room_map.FILE)
    )


def _columns(path: Path) -> dict[str, np.ndarray]:
    lines = list(_thinned(path))
    names = {name for line in lines for name, value in line.items() if isinstance(value, int | float)}
    return {
        name: np.array(
            [v if isinstance(v := line.get(name), int | float) else np.nan for line in lines], float
        )
        for name in names
    }


def _thinned(path: Path) -> Iterator[dict[str, Any]]:
    """Evenly spaced lines, with the last whole one. A run may be writing the one after it."""
    with path.open("rb") as file:
        count = sum(1 for _ in file)
        file.seek(0)
        stride = count // _MOST_LINES + 1
        for index, text in enumerate(itertools.islice(file, count)):
            if (index % stride and index < count - 2) or not text.strip():
                continue
            try:
                line = json.loads(text)
            except ValueError:
                if index == count - 1:
                    return
                line = None
            if not (isinstance(line, dict) and isinstance(line.get("agent_steps"), int)):
                raise BadInput(f"{path}, line {index + 1}, is damaged or is not of rnd-ppo")
            yield line


def _read_map(path: Path) -> dict[str, np.ndarray] | None:
    if not path.exists():
        return None
    try:
        with np.load(path) as arrays:
            return {name: arrays[name] for name in ("visits", "first_steps", "pictures")}
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise BadInput(
            f"{path} is damaged ({error}). Delete it; the run writes it again when resumed"
        ) from None
