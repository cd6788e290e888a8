"""Reading run folders for the report. Memory does not grow with a run's length."""

import itertools
import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rnd.training.heat_map import HeatMap
from rnd.training.runs.identity import differences
from rnd.training.runs.inputs import route_digest
from rnd.training.settings import read_config, stored_config, written_config
from rnd.util.checkpoints import Checkpoint, CheckpointFolder
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput
from rnd.util.jsonl import Line, read_lines
from rnd.util.metrics import evaluation_scalars
from rnd.util.run_folder import (
    CONFIG,
    EVALUATIONS,
    MAP,
    METRICS,
    find_runs,
    folders_within,
    has_begun,
    saved_updates,
)

_MOST_LINES = 4000  # of a record; a longer one is thinned evenly


@dataclass(frozen=True, eq=False)
class RunRecord:
    """episodes.jsonl is not read: the metrics hold the means over its last 100 episodes."""

    folder: Path
    config: Config
    metrics: dict[str, np.ndarray]  # a value per line that was kept, NaN where the line has none
    evaluations: dict[str, np.ndarray]  # also under TensorBoard's names, such as evaluation/score
    map: dict[str, np.ndarray] | None
    heat_map: HeatMap  # these four as in its checkpoint
    position_keys: list[str]
    registration: dict[str, str] | None
    origin: dict[str, Any]
    digests: dict[str, str]  # of the route and the parent run that it was given, by their settings
    caveats: list[str]

    def last(self, field: str) -> float | None:
        values = self.metrics.get(field)
        return None if values is None or np.isnan(values[-1]) else float(values[-1])

    @property
    def agent_steps(self) -> int:
        return int(self.last("agent_steps") or 0)

    @property
    def is_search(self) -> bool:
        return self.config.algorithm == "search"

    @property
    def finished(self) -> bool:
        update = int(self.last("update") or 0)
        return update >= self.config.last_update(update, self.agent_steps)

    def lines(self) -> Iterator[Line]:
        """All of its metrics, read again."""
        return filter(None, read_lines(self.folder / METRICS))

    def evaluation_lines(self) -> list[Line]:
        rows = zip(*self.evaluations.values(), strict=True)
        return [dict(zip(self.evaluations, row, strict=True)) for row in rows]

    def line_at(self, agent_steps: int) -> Line:
        """Its metrics at that step. They are empty where its log has a gap."""
        if self.is_at(self.agent_steps, agent_steps):
            return {field: self.last(field) for field in self.metrics}
        line = next((line for line in self.lines() if line["agent_steps"] >= agent_steps), {})
        return line if line and self.is_at(line["agent_steps"], agent_steps) else {}

    def is_at(self, own_steps: float, agent_steps: float) -> bool:
        """To within an update, since A3C's end at slightly different steps."""
        return abs(own_steps - agent_steps) < self.config.steps_per_update


def read_runs(paths: Sequence[Path]) -> list[RunRecord]:
    if not paths:
        raise BadInput("the list of runs is empty")
    if not (folders := list(filter(_can_be_drawn, find_runs(paths)))):
        raise BadInput(f"{paths[0]} holds no run that has both {CONFIG} and {METRICS}")
    return list(map(_read_run, folders))


def passed_over(paths: Sequence[Path], runs: Sequence[RunRecord]) -> Iterator[str]:
    """A warning for each folder within `paths` that has something of a run, and is not among `runs`."""
    read = {run.folder.resolve() for run in runs}
    for path in paths:
        logged = (log.parent for log in path.glob(f"*/*/*/**/{METRICS}"))
        if deep := next((folder for folder in logged if folder.resolve() not in read), None):
            yield f"the runs within {deep.parent} lie too deep, and are left out. Name that folder too"
        for folder in folders_within(path):
            has_log = (folder / METRICS).is_file()
            if folder.resolve() not in read and (has_log or has_begun(folder)):
                yield f"{folder} is left out, as it has no {CONFIG if has_log else METRICS}"


def _can_be_drawn(folder: Path) -> bool:
    return (folder / METRICS).is_file() and ((folder / CONFIG).is_file() or bool(saved_updates(folder)))


def _read_run(folder: Path) -> RunRecord:
    saved: Checkpoint = {}
    with suppress(BadInput):  # the logs can be drawn without it
        saved = CheckpointFolder(folder).load_newest()[0] or {}
    config, caveats = _read_config(folder, saved)
    metrics, lines = _columns(folder / METRICS)
    updates = max(saved["progress"]["update"] if saved else 0, int(np.nanmax(metrics.get("update", 0))))
    if lines < updates:
        caveats.append(
            f"the log of {folder} has {lines:,} of its {updates:,} updates, so its curves have a gap"
        )
    evaluations: dict[str, np.ndarray] = {}
    if (folder / EVALUATIONS).exists():
        evaluations = _columns(folder / EVALUATIONS, lambda line: line | dict(evaluation_scalars(line)[1]))[0]
    rooms = _read_map(folder / MAP)
    origin = saved.get("origin") or {}
    digests = {name: known["digest"] for name, known in saved.get("inputs", {}).items()}
    if route := saved.get("state", {}).get("demonstration"):
        digests["demonstrations"] = route_digest(route)
    coverage = saved.get("coverage", {})
    positions = HeatMap.of(coverage.get("heat_map", {})), coverage.get("position_keys") or []
    return RunRecord(
        folder,
        config,
        metrics,
        evaluations,
        rooms,
        *positions,
        saved.get("registration"),
        origin,
        digests,
        caveats,
    )


def _read_config(folder: Path, saved: Checkpoint) -> tuple[Config, list[str]]:
    """A checkpoint knows how the run was trained, whatever has become of its config.yaml."""
    path, written = folder / CONFIG, written_config(folder)
    if not saved:
        return written or read_config(path), []
    trained = stored_config(saved["settings"])
    if written is None:
        return trained, [f"{path} cannot be read; the checkpoint's settings are shown"]
    changes = differences(written, trained, places=("there", "in the checkpoint, which counts"))
    return (trained, [f"{path} was edited: {changes}"]) if changes else (written, [])


def _columns(path: Path, fields_of: Callable[[Line], Line] = dict) -> tuple[dict[str, np.ndarray], int]:
    """Also the number of lines in the file."""
    with path.open("rb") as file:
        count = sum(1 for _ in file)
    lines = list(map(fields_of, _thinned(path, count)))
    names = {name for line in lines for name, value in line.items() if isinstance(value, int | float)}
    return {
        name: np.array(
            [v if isinstance(v := line.get(name), int | float) else np.nan for line in lines], float
        )
        for name in names
    }, count


def _thinned(path: Path, count: int) -> Iterator[dict[str, Any]]:
    """Evenly spaced lines, with the last whole one. A run may be writing the one after it."""
    with path.open("rb") as file:
        stride = (
            count // _MOST_LINES + 1
        ) | 1  # odd, or it could miss all rows of one kind where two take turns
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
