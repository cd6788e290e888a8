"""Where and when a run's agents have been, and what the bonus paid there, for positions of unknown range."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from rnd.util.shared import SharedArrays

MOST_CELLS = np.array([8, 64, 64])  # along the agent steps, x and y
_FINEST = 2.0**-20


def positions_of(slot: SharedArrays) -> np.ndarray:
    """[K, 3], of a rollout that was learned from: x, y, and the raw bonus for getting there.

    At an episode's end the bonus is NaN, since it is of the next episode's first observation.
    """
    area, y, x = np.moveaxis(slot["positions"], -1, 0)
    counts = (area == 0) & np.isfinite(x + y)
    if "lengths" in slot:
        counts &= np.arange(len(x))[:, None] < slot["lengths"]
    return np.stack([x, y, np.where(slot["ages"][1:] == 0, np.nan, slot["intrinsic"])], -1)[counts]


@dataclass
class HeatMap:
    """A sparse grid over agent steps, x and y. Where it would span over MOST_CELLS, its cells double.

    Attributes:
        cells: [K, 3] whole numbers. A cell begins at its numbers times `sizes`.
        sums: [K, 3]: its visits, those of them that had a bonus, and the sum of those bonuses.
    """

    sizes: np.ndarray = field(default_factory=lambda: np.ones(3))
    cells: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    sums: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))

    @classmethod
    def of(cls, state: dict[str, Any]) -> "HeatMap":
        return cls(**{name: tensor.numpy() for name, tensor in state.items()})

    def add(self, positions: np.ndarray, agent_steps: int) -> None:
        """`positions` are as `positions_of` gives them."""
        if not len(positions):
            return
        points, bonuses = (
            np.column_stack([np.full(len(positions), agent_steps), positions[:, :2]]),
            positions[:, 2],
        )
        if not len(self.cells):  # finer cells would only leave gaps between whole numbers
            self.sizes = np.where((points % 1).any(0), _FINEST, 1)
        sums = np.column_stack([np.ones_like(bonuses), ~np.isnan(bonuses), np.nan_to_num(bonuses)])
        self._keep(np.concatenate([self.cells, points // self.sizes]), np.concatenate([self.sums, sums]))

    def merge(self, other: "HeatMap") -> "HeatMap":
        joint, parts = HeatMap(np.maximum(self.sizes, other.sizes)), (self, other)
        cells = [part.cells // (joint.sizes / part.sizes) for part in parts]
        joint._keep(np.concatenate(cells), np.concatenate([part.sums for part in parts]))
        return joint

    def _keep(self, cells: np.ndarray, sums: np.ndarray) -> None:
        factors, ends = np.ones(3), np.stack([cells.min(0), cells.max(0)])
        while (is_wide := np.ptp(ends // factors, axis=0) >= MOST_CELLS).any():
            factors[is_wide] *= 2
        first = ends[0] // factors
        places = np.ravel_multi_index(tuple((cells // factors - first).astype(int).T), tuple(MOST_CELLS))
        totals = np.column_stack([np.bincount(places, column) for column in sums.T])
        visited = np.flatnonzero(totals[:, 0])
        self.cells = np.column_stack(np.unravel_index(visited, tuple(MOST_CELLS))) + first
        self.sizes, self.sums = self.sizes * factors, totals[visited]

    def state_dict(self) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(array) for name, array in vars(self).items()}
