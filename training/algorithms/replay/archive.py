"""A replay as a file: an uncompressed zip of its arrays' bytes, streamed so that it is never held twice.

The sizes in its header, and its parts, are known by their order. Their names are for people.
"""

import dataclasses
import json
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from rnd.training.algorithms.replay.store import Replay
from rnd.util.files import write_atomically

_BLOCK_BYTES = 1 << 24


def save(replay: Replay, path: Path, token: str, heartbeat: Callable[[], None]) -> None:
    """`token` ties the file to the checkpoint that holds it too."""

    def write(file: BinaryIO) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("header.json", json.dumps(_header(replay, token)))
            for name, blocks in _parts(replay):
                with archive.open(name, "w", force_zip64=True) as part:
                    for block in blocks:
                        part.write(block.data)
                        heartbeat()

    write_atomically(path, write)


def load(replay: Replay, path: Path, token: str, heartbeat: Callable[[], None]) -> None:
    """Into a new replay. Raises ValueError with the cause when that cannot be, and leaves it of no use."""
    try:
        with zipfile.ZipFile(path) as archive:
            header, *names = archive.namelist()
            theirs, ours = json.loads(archive.read(header)), json.loads(json.dumps(_header(replay, token)))
            if list(theirs.values()) != list(ours.values()) or len(names) != len(list(_parts(replay))):
                raise ValueError(f"{path} is of another checkpoint, or of a replay of other sizes")
            for name, (_, blocks) in zip(names, _parts(replay), strict=True):
                with archive.open(name) as part:
                    for block in blocks:
                        block[:] = np.frombuffer(part.read(len(block)), np.uint8)
                        heartbeat()
    except FileNotFoundError:
        raise ValueError(f"{path} is not there") from None
    except (zipfile.BadZipFile, KeyError, EOFError) as error:
        raise ValueError(f"{path} is damaged ({error})") from None
    priorities = replay.tree.priorities
    for leaves in np.array_split(np.arange(len(priorities)), len(priorities) // 100_000 + 1):
        replay.tree.set(leaves, priorities[leaves])


def _header(replay: Replay, token: str) -> dict[str, object]:
    sizes = dataclasses.asdict(replay.geometry)
    del sizes["stores_intrinsic"]  # the parts show it
    return {"token": token, **sizes}


def _parts(replay: Replay) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Views of the bytes in use. `written` comes first, since it decides how many those are."""
    yield "written", _blocks(replay.written)
    yield "priorities", _blocks(replay.tree.priorities)
    for name, array in replay.arrays.items():
        rows_each = replay.geometry.rows // len(array)
        yield name, _blocks(array[: -(-replay.written.max() // rows_each)])


def _blocks(array: np.ndarray) -> list[np.ndarray]:
    flat = array.reshape(-1).view(np.uint8)
    return [flat[start : start + _BLOCK_BYTES] for start in range(0, len(flat), _BLOCK_BYTES)]
