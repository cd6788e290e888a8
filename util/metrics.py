"""A run's logs: append-only JSONL records and TensorBoard, all of which a resume cuts back.

No file stays open between writes, since a synced folder such as Google Drive may upload only closed files.
"""

import heapq
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rnd.util.board import Board, Scalars
from rnd.util.console import warn
from rnd.util.files import append, retrying, set_aside, write_atomically
from rnd.util.jsonl import Line, read_lines
from rnd.util.run_folder import EPISODES, EVALUATIONS, METRICS

Position = dict[str, int]  # the "bytes" of a record so far, and their "crc32"


class Record:
    """A JSONL file, continued from where it ends."""

    def __init__(self, path: Path, position: Position) -> None:
        self._path, self._bytes, self._crc32 = path, position["bytes"], position["crc32"]

    def append(self, lines: Iterable[Mapping[str, Any]]) -> None:
        content = b"".join(map(_encode, lines))
        append(self._path, content)
        self._bytes, self._crc32 = self._bytes + len(content), zlib.crc32(content, self._crc32)

    def sync(self) -> Position:
        append(self._path, b"", sync=True)
        return {"bytes": self._bytes, "crc32": self._crc32}


class Logs:
    def __init__(self, folder: Path, positions: Mapping[str, Position], progress: Mapping[str, Any]) -> None:
        """Cut the logs back to a checkpoint's `positions` and `progress`. The rest was never committed."""
        self._folder, steps = folder, progress["agent_steps"]
        counts = {METRICS: progress["update"], EPISODES: progress["episodes"]}
        wanted = {name: positions.get(name, {"bytes": 0, "crc32": 0}) for name in counts}
        changed = [name for name in counts if not _cut_by_position(folder / name, wanted[name])]
        if METRICS in changed and _is_of_another_run(folder / METRICS, progress):
            for path in filter(Path.exists, (folder / name for name in changed)):
                warn(
                    f"{path} is not the log of this checkpoint; it is kept as {set_aside(path, 'kept').name}"
                )
        for name in changed:
            _cut_by_step(path := folder / name, steps)
            expected, wanted[name] = wanted[name], _position(path, path.stat().st_size)
            if (count := sum(1 for _ in read_lines(path))) < counts[name] and wanted[name] != expected:
                warn(f"{path} has {count:,} of the run's {counts[name]:,} lines, and goes on after that gap")
            elif wanted[name] != expected:
                warn(f"{path} was edited, and goes on as it is")
        if (
            folder / EVALUATIONS
        ).exists():  # it has no position: a result may arrive after the next checkpoint
            _cut_by_step(folder / EVALUATIONS, steps)
        self._records = {name: Record(folder / name, position) for name, position in wanted.items()}
        self._board = Board(folder / "tensorboard", steps, self._history)

    def write(self, metrics: Mapping[str, Any], episodes: Iterable[Mapping[str, Any]]) -> None:
        """Log one update and the episodes that ended in its rollout."""
        self._records[EPISODES].append(episodes)
        self._records[METRICS].append([metrics])
        self._board.add(metrics["agent_steps"], metrics)

    def write_evaluation(self, evaluation: Line) -> None:
        append(self._folder / EVALUATIONS, _encode(evaluation))
        self._board.add(*evaluation_scalars(evaluation))

    def sync(self) -> dict[str, Position]:
        """Put the records on disk, and return where they end, for a checkpoint to hold."""
        return {name: record.sync() for name, record in self._records.items()}

    def _history(self) -> Iterator[Scalars]:
        updates = ((line["agent_steps"], line) for line in read_lines(self._folder / METRICS) if line)
        evaluations = map(evaluation_scalars, filter(None, read_lines(self._folder / EVALUATIONS)))
        return heapq.merge(updates, evaluations, key=lambda scalars: scalars[0])


def _encode(line: Mapping[str, Any]) -> bytes:
    return json.dumps(line).encode() + b"\n"


def evaluation_scalars(evaluation: Line) -> Scalars:
    info = {f"evaluation/info/{key}": mean for key, mean in evaluation.get("info", {}).items()}
    info |= {f"evaluation/info_episodes/{key}": n for key, n in evaluation.get("info_episodes", {}).items()}
    agents = {f"evaluation/scores/{name}": own["mean"] for name, own in evaluation.get("agents", {}).items()}
    return evaluation["agent_steps"], {"evaluation/score": evaluation.get("mean"), **agents, **info}


def _cut_by_position(path: Path, position: Position) -> bool:
    """False unless the file is as the run left it."""
    append(path, b"")
    if _position(path, position["bytes"]) != position or not all(read_lines(path, position["bytes"])):
        return False
    retrying(lambda: os.truncate(path, position["bytes"]), path)
    return True


def _cut_by_step(path: Path, agent_steps: int) -> None:
    whole = path
    if not all(read_lines(path)):
        whole = set_aside(path, "kept")
        warn(f"{path} goes on without the lines that are not the run's; all of it is kept as {whole.name}")
    write_atomically(
        path,
        lambda file: file.writelines(
            _encode(line) for line in read_lines(whole) if line and line["agent_steps"] <= agent_steps
        ),
    )


def _is_of_another_run(metrics: Path, progress: Mapping[str, Any]) -> bool:
    """No two runs reach an update after the very same time."""
    seconds = progress["elapsed_seconds"]
    return any(
        line.get("update") == progress["update"] and line.get("time/elapsed_seconds", seconds) != seconds
        for line in filter(None, read_lines(metrics))
    )


def _position(path: Path, most_bytes: int) -> Position:
    length = crc32 = 0
    with path.open("rb") as file:
        while block := file.read(min(most_bytes - length, 1 << 20)):
            length, crc32 = length + len(block), zlib.crc32(block, crc32)
    return {"bytes": length, "crc32": crc32}
