"""Where a run's agents have been in Montezuma's pyramid, in a size that does not grow with the run."""

import io
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

from rnd.environments.montezuma import ROOMS, SCREEN

FILE = "map.npz"
CELL = 4  # pixels a side
_CELLS = (-(-SCREEN[0] // CELL), SCREEN[1] // CELL)
_PICTURE = (84, 84)


class Tally(NamedTuple):
    """The visits to one room in a rollout."""

    room: int
    counts: np.ndarray  # of each cell
    first_step: int  # in agent steps from the rollout's start
    picture: np.ndarray | None


def tally_rooms(places: np.ndarray, frames: np.ndarray, ended: np.ndarray, envs: int) -> list[Tally]:
    """From what followed each step of a rollout, in a run of `envs` environments.

    Args:
        places: [T, N, 3]: room, row and column.
        frames: [T, N, 1, H, W] uint8.
        ended: [T, N] bool: the frame is of the next episode.
    """
    tallies = []
    rooms, rows, columns = np.moveaxis(places, -1, 0)
    for room in ROOMS.keys() & np.unique(rooms).tolist():
        here, counts, picture = rooms == room, np.zeros(_CELLS, np.int32), None
        cells = (
            np.minimum(rows[here] // CELL, _CELLS[0] - 1),
            np.minimum(columns[here] // CELL, _CELLS[1] - 1),
        )
        np.add.at(counts, cells, 1)
        if len(shown := np.argwhere(here & ~ended)):
            step, env = shown[len(shown) // 2]  # the first may show the change of rooms
            picture = cv2.resize(frames[step, env, 0], _PICTURE, interpolation=cv2.INTER_AREA)
        tallies.append(Tally(room, counts, int(here.any(axis=1).argmax() + 1) * envs, picture))
    return tallies


class RoomMap:
    """docs/run-folder.md explains the arrays."""

    def __init__(self, state: dict[str, torch.Tensor] | None) -> None:
        self._arrays: dict[str, Any] = {
            "visits": np.zeros((len(ROOMS), *_CELLS), np.int64),
            "first_steps": np.full(len(ROOMS), -1, np.int64),
            "pictures": np.zeros((len(ROOMS), *_PICTURE), np.uint8),
        }
        self._arrays |= {name: tensor.numpy() for name, tensor in (state or {}).items()}

    def add(self, tallies: list[Tally], agent_steps: int) -> None:
        """Count an update that began after `agent_steps`."""
        visits, first_steps, pictures = (self._arrays[name] for name in ("visits", "first_steps", "pictures"))
        for room, counts, first_step, picture in sorted(tallies, key=lambda tally: tally.first_step):
            visits[room] += counts
            if first_steps[room] < 0:
                first_steps[room] = agent_steps + first_step
            if picture is not None:
                pictures[room] = picture

    def state_dict(self) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(array) for name, array in self._arrays.items()}

    def encode(self) -> bytes:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **self._arrays)
        return buffer.getvalue()
