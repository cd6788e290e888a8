"""Scalars for TensorBoard, against agent steps."""

import itertools
import re
import struct
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from rnd.util.files import append, write_atomically

Scalars = tuple[int, Mapping[str, Any]]  # an agent step, and the values there


class Board:
    """It writes records itself, because SummaryWriter queues events for a thread: a kill would lose some
    that a checkpoint counts as written.
    """

    def __init__(self, folder: Path, agent_steps: int, history: Callable[[], Iterable[Scalars]]) -> None:
        """An empty folder, as that of a branch, begins with the `history` up to `agent_steps`."""
        folder.mkdir(exist_ok=True)
        # TensorBoard reads files in the order of their names, which a count keeps right under any clock.
        names = (re.match(r"events\.out\.tfevents\.(\d{6})\.", path.name) for path in folder.iterdir())
        count = max((int(match[1]) + 1 for match in names if match), default=0)
        self._path = folder / f"events.out.tfevents.{count:06d}.{int(time.time())}"

        def begin(file: BinaryIO) -> None:
            file.write(_event(file_version="brain.Event:2"))
            file.writelines(itertools.starmap(_scalars, () if count else history()))
            # The purge step: readers drop what earlier starts logged from here on.
            file.write(_event(step=agent_steps + 1, session_log=SessionLog(status=SessionLog.START)))

        write_atomically(self._path, begin)

    def add(self, agent_steps: int, scalars: Mapping[str, Any]) -> None:
        append(self._path, _scalars(agent_steps, scalars))


def _scalars(agent_steps: int, scalars: Mapping[str, Any]) -> bytes:
    values = [
        Summary.Value(tag=tag, simple_value=x) for tag, x in scalars.items() if isinstance(x, int | float)
    ]
    return _event(step=agent_steps, summary=Summary(value=values))


def _event(**fields: Any) -> bytes:
    event = Event(wall_time=time.time(), **fields).SerializeToString()
    parts = (struct.pack("<Q", len(event)), event)  # a TFRecord: length and data, each with its checksum
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
