"""Where a run's agents have been, in a size that does not grow with the run. See `EnvSpec.map_shape`."""

import io
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

_PICTURE = (84, 84)


class Tally(NamedTuple):
    """The visits to one area in a rollout."""

    area: int
    counts: np.ndarray  # by row and column
    first_step: int  # in agent steps from the rollout's start
    picture: np.ndarray | None


def tally_positions(
    map_shape: tuple[int, ...], positions: np.ndarray, frames: np.ndarray, is_elsewhere: np.ndarray, envs: int
) -> list[Tally]:
    """From what followed each step of a rollout, in a run of `envs` environments.

    Args:
        positions: [T, N, 3]: area, row and column. Those outside the map's areas do not count.
        frames: [T, N, 1, H, W] uint8.
        is_elsewhere: [T, N] bool: the frame does not show that position.
    """
    tallies = []
    areas, rows, columns = np.moveaxis(positions, -1, 0)
    for area in np.intersect1d(areas, range(map_shape[0])).tolist():
        here, counts, picture = areas == area, np.zeros(map_shape[1:], np.int32), None
        np.add.at(counts, (rows[here], columns[here]), 1)
        if len(shown := np.argwhere(here & ~is_elsewhere)):
            step, env = shown[len(shown) // 2]  # the first may show the change of areas
            picture = cv2.resize(frames[step, env, 0], _PICTURE, interpolation=cv2.INTER_AREA)
        tallies.append(Tally(area, counts, int(here.any(axis=1).argmax() + 1) * envs, picture))
    return tallies


class PositionMap:
    """docs/run-folder.md explains the arrays."""

    def __init__(self, map_shape: tuple[int, ...], state: dict[str, torch.Tensor] | None) -> None:
        self._arrays: dict[str, Any] = {
            "visits": np.zeros(map_shape, np.int64),
            "first_steps": np.full(map_shape[0], -1, np.int64),
            "pictures": np.zeros((map_shape[0], *_PICTURE), np.uint8),
        }
        self._arrays |= {name: tensor.numpy() for name, tensor in (state or {}).items()}

    def add(self, tallies: list[Tally], agent_steps: int) -> int:
        """Count an update that began after `agent_steps`. Returns how many cells have been visited."""
        visits, first_steps, pictures = (self._arrays[name] for name in ("visits", "first_steps", "pictures"))
        for area, counts, first_step, picture in sorted(tallies, key=lambda tally: tally.first_step):
            visits[area] += counts
            if first_steps[area] < 0:
                first_steps[area] = agent_steps + first_step
            if picture is not None:
                pictures[area] = picture
        return int(np.count_nonzero(visits))

    def state_dict(self) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(array) for name, array in self._arrays.items()}

    def encode(self) -> bytes:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **self._arrays)
        return buffer.getvalue()
