"""`Bonus: count`: visits within the episode."""

import math
import zlib

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rnd.bonus.base import Bonus, Transitions
from rnd.networks.encoders import Preprocessor
from rnd.spec import Spec, check_option


class CountBonus(Bonus):
    """r = 1 / sqrt(N_e(s')), where N_e counts the visits to a cell in this episode, its first state included.

    Args:
        side, levels: an image's cell is the image at about this many pixels a side, and levels a channel.
        bins: how many cells a standard deviation of a vector's number spans. Whole numbers count exactly.
        window: a longer episode counts over its last so many states.
    """

    environment_state = ("visited", "lengths")

    def __init__(
        self, spec: Spec, side: int = 12, levels: int = 16, bins: int = 2, window: int = 8192
    ) -> None:
        super().__init__()
        for name, size in {"side": side, "levels": levels, "bins": bins, "window": window}.items():
            check_option(name, size, 1, 1_000_000)
        self.side, self.levels, self.bins = side, levels, bins
        vector = {name: shape for name, shape in spec.shapes.items() if name == "vector"}
        self.preprocessor = Preprocessor(Spec(vector, spec.actions))
        self.visited = torch.zeros(spec.num_envs, window, dtype=torch.int32)  # a ring of each episode's cells
        self.lengths = torch.zeros(spec.num_envs, dtype=torch.int64)

    def rewards(self, transitions: Transitions) -> Tensor:
        return self.visits(transitions).rsqrt() * ~transitions.to_host(transitions.resets)

    def visits(self, transitions: Transitions) -> Tensor:
        """Count these steps, and return N_e(s'): [T, N] float32, on the host."""
        first, rest = transitions.map_observations(self.cells)
        hashes = _hashes(transitions.to_host(torch.cat([first[:1], rest])))
        starts = transitions.to_host(transitions.episode_starts).numpy()
        visited, lengths = self.visited.numpy(), self.lengths.numpy()
        (envs, window), visits = visited.shape, np.zeros(starts.shape, np.float32)
        for step, start in enumerate(starts):
            visited[start, 0], lengths[start] = hashes[step, start], 1
            visited[np.arange(envs), lengths % window] = hashes[step + 1]
            lengths += 1
            rows, places = np.nonzero(visited[:, : lengths.max()] == hashes[step + 1, :, None])
            visits[step] = np.bincount(rows[places < lengths[rows]], minlength=envs)
        return torch.from_numpy(visits)

    def cells(self, frames: dict[str, Tensor]) -> Tensor:
        """[B, K] float32, equal for the frames of one cell."""
        parts = []
        if (image := frames.get("image")) is not None:
            block = [math.ceil(size / self.side) for size in image.shape[2:]]
            small = functional.avg_pool2d(image.float(), block, ceil_mode=True)
            parts.append((small * (self.levels / 256)).floor().flatten(1))
        if (vector := frames.get("vector")) is not None:
            # A power of two, so that the cells stay where they are while the statistics drift.
            inverse_std = self.preprocessor.get_buffer("standardizers.vector.inverse_std")
            per_unit = 2 ** (self.bins * inverse_std).log2().round()
            parts.append(vector.where(vector == vector.round(), (vector * per_unit).floor() / per_unit))
        return torch.cat(parts, dim=1)


def _hashes(cells: Tensor) -> np.ndarray:
    """[T, N, K] -> [T, N] int32."""
    rows = cells.flatten(0, 1).numpy() + 0.0  # -0.0 has other bits than 0.0
    return np.fromiter(map(zlib.crc32, rows), np.uint32).view(np.int32).reshape(cells.shape[:2])
