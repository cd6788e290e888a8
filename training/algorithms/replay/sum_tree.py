"""Drawing indices in proportion to their priorities, a whole batch at a time."""

import numpy as np

_FAN_OUT = 32  # a million leaves are four levels deep, and numpy's cost is per level


class SumTree:
    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # from the leaves up, with a row of children for each parent
        while not self._levels or size > 1:
            size = -(-size // _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))
        self.priorities = self._levels[0].reshape(-1)  # to read; `set` changes them

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, indices: np.ndarray, priorities: np.ndarray | float) -> None:
        """Parents are summed afresh, not adjusted, so no rounding builds up."""
        for level in self._levels:
            level.reshape(-1)[indices] = priorities
            indices = indices // _FAN_OUT
            priorities = level[indices].sum(axis=1)

    def find(self, draws: np.ndarray) -> np.ndarray:
        """The index under each of `draws`, in [0, 1), with the priorities laid end to end. Never one of 0."""
        rows, indices = np.arange(len(draws)), np.zeros(len(draws), np.int64)
        left = draws.astype(np.float64) * self.total
        for level in reversed(self._levels):
            children = level[indices]
            ends = children.cumsum(axis=1)
            left = np.clip(left, 0, np.nextafter(ends[:, -1], 0))  # rounding may have put it outside
            child = (ends > left[:, None]).argmax(axis=1)
            left -= ends[rows, child] - children[rows, child]
            indices = indices * _FAN_OUT + child
        return indices
