"""A run's logs: append-only JSONL records and TensorBoard, all of which a resume cuts back.

No file stays open between writes, since a synced folder such as Google Drive may upload only closed files.
"""

import json
import struct
import time
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from util.console import note, warn
from util.files import append, set_aside, write_atomically

METRICS, EPISODES = RECORDS = ("metrics.jsonl", "episodes.jsonl")
EVALUATIONS = "evaluations.jsonl"
Position = dict[str, int]  # the "bytes" of a record so far, and their "crc32"


class Record:
    """A JSONL file, continued from `position`. Lines after that were never committed, and go."""

    def __init__(self, path: Path, position: Position | None) -> None:
        self._bytes, self._crc32 = (position["bytes"], position["crc32"]) if position else (0, 0)
        if self._bytes and not (path.exists() and path.stat().st_size):
            note(f"the checkpoint came without its {path.name}, which starts empty")
            self._bytes = self._crc32 = 0
        elif self._bytes and _checksum(path, self._bytes) != self._crc32:
            warn(f"{path} is not the log of this checkpoint; it is kept as {set_aside(path, 'kept').name}")
            self._bytes = self._crc32 = 0
        self._path = path
        with path.open("ab") as file:
            file.truncate(self._bytes)

    def append(self, lines: Iterable[Mapping[str, Any]]) -> None:
        content = "".join(json.dumps(line) + "\n" for line in lines).encode()
        append(self._path, content)
        self._bytes, self._crc32 = self._bytes + len(content), zlib.crc32(content, self._crc32)

    def sync(self) -> Position:
        append(self._path, b"", sync=True)
        return {"bytes": self._bytes, "crc32": self._crc32}


class Board:
    """Scalars for TensorBoard, against agent steps.

    It writes records itself, because SummaryWriter queues events for a thread: a kill would lose some
    that a checkpoint counts as written.
    """

    def __init__(self, folder: Path, agent_steps: int) -> None:
        folder.mkdir(exist_ok=True)
        # TensorBoard reads files in the order of their names, which a count keeps right under any clock.
        count = len(list(folder.glob("events.out.tfevents.*")))
        self._path = folder / f"events.out.tfevents.{count:06d}.{int(time.time())}"
        self._write(file_version="brain.Event:2")
        # The purge step: readers drop what earlier starts logged from here on.
        self._write(step=agent_steps + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, agent_steps: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(step=agent_steps, summary=Summary(value=values))

    def _write(self, **fields: Any) -> None:
        event = Event(wall_time=time.time(), **fields).SerializeToString()
        parts = (struct.pack("<Q", len(event)), event)  # a TFRecord: length and data, each with its checksum
        append(self._path, b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts))


class Logs:
    def __init__(self, folder: Path, positions: Mapping[str, Position], agent_steps: int) -> None:
        self._records = {name: Record(folder / name, positions.get(name)) for name in RECORDS}
        self._board = Board(folder / "tensorboard", agent_steps)
        self._evaluations = folder / EVALUATIONS
        _cut_evaluations(self._evaluations, agent_steps)

    def write(self, metrics: Mapping[str, Any], episodes: Iterable[Mapping[str, Any]]) -> None:
        """Log one update and the episodes that ended in its rollout."""
        self._records[EPISODES].append(episodes)
        self._records[METRICS].append([metrics])
        self._board.add(metrics["agent_steps"], metrics)

    def write_evaluation(self, evaluation: Mapping[str, Any]) -> None:
        append(self._evaluations, json.dumps(evaluation).encode() + b"\n")
        self._board.add(evaluation["agent_steps"], {"evaluation/score": evaluation["mean"]})

    def sync(self) -> dict[str, Position]:
        """Put the records on disk, and return where they end, for a checkpoint to hold."""
        return {name: record.sync() for name, record in self._records.items()}


def _cut_evaluations(path: Path, agent_steps: int) -> None:
    """By step, not by position: a copy's result may arrive after the checkpoint that follows it."""
    if path.exists():
        kept = []
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):  # a kill cut it short
                if json.loads(line)["agent_steps"] <= agent_steps:
                    kept.append(line + b"\n")
        write_atomically(path, b"".join(kept))


def _checksum(path: Path, length: int) -> int | None:
    """The CRC-32 of a file's first `length` bytes, or None when it is shorter."""
    crc32 = 0
    with path.open("rb") as file:
        while length and (block := file.read(min(length, 1 << 20))):
            crc32, length = zlib.crc32(block, crc32), length - len(block)
    return None if length else crc32
