"""The replay buffer: frames stored once, and windows of them drawn by priority. See `geometry`.

A row is a step if the next row follows from its action. The one kind that is not is the last state of a
truncated episode, which is there to bootstrap from. It shows in the ages: the next is not one more.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rnd.training.algorithms.replay.geometry import Geometry
from rnd.training.algorithms.replay.sum_tree import SumTree
from rnd.util.shared import SharedArrays

LARGEST_ERROR_SHARE = 0.9  # of a window's priority; the rest is its mean error (Kapturowski et al., 2019)
_LEAST_ERROR = 1e-6


@dataclass(frozen=True)
class ReplaySettings:
    """The settings of the same names in docs/settings.md."""

    priority_exponent: float
    priority_limit: float | None
    bootstrap_time_limit: bool


class Items(NamedTuple):
    """A number counts all the windows that its lane ever had, so it is never used again."""

    lanes: np.ndarray
    numbers: np.ndarray


class Replay:
    def __init__(self, geometry: Geometry, settings: ReplaySettings) -> None:
        self.geometry, self._settings = geometry, settings
        self.arrays = {name: np.zeros(*entry) for name, entry in geometry.layout().items()}
        self.written = np.zeros(geometry.lanes, np.int64)  # rows, ever
        self.tree = SumTree(geometry.lanes * geometry.items_per_lane)

    def __len__(self) -> int:
        """The rows that it holds."""
        return int(np.minimum(self.written, self.geometry.rows).sum())

    def add(self, slot: SharedArrays) -> None:
        """Append a rollout, which must follow the one before or begin new episodes."""
        old_first, old_end = self._whole_items()
        self._write(slot)
        first, end = self._whole_items()
        self.tree.set(self._leaves(_between(old_first, np.minimum(first, old_end))), 0.0)

        new, shape = _between(np.maximum(first, old_end), end), self.geometry
        rows = self._rows(new, shape.burn_in, shape.burn_in + shape.length + 1)
        errors = self.arrays["errors"][rows[:-1], new.lanes]
        if self._settings.priority_limit:
            errors[:] = self._settings.priority_limit
        self.reprioritize(new, errors, self._is_step(rows, new.lanes))

    def sample(self, batch: SharedArrays, importance_exponent: float) -> Items:
        """Fill `batch` with an item from each of as many equal parts of the priorities."""
        shape, arrays, size = self.geometry, self.arrays, len(batch["draws"])
        leaves = self.tree.find((np.arange(size) + batch["draws"]) / size)
        lanes, places = np.divmod(leaves, shape.items_per_lane)
        first = self._whole_items()[0][lanes]
        items = Items(lanes, first + (places - first) % shape.items_per_lane)

        with_history = self._rows(items, -shape.history, shape.span)
        rows, before = with_history[-shape.span :], with_history[-shape.span - 1 : -1]
        for name, frame in shape.shapes.items():
            flat = with_history[-len(batch[name]) :] * shape.lanes + lanes
            arrays[name].reshape(-1, *frame).take(flat, axis=0, out=batch[name], mode="clip")
        for column, name in enumerate(("actions", "rewards")):
            values = batch["previous"][..., column] = arrays[name][before, lanes]
            batch[name][:] = values[1:]
        batch["ages"][:], batch["hidden_states"][0] = (
            arrays["ages"][rows, lanes],
            arrays["hidden_states"][places, lanes],
        )
        batch["terminated"][:] = arrays["terminated"][rows[:-1], lanes]
        if shape.stores_intrinsic:
            batch["intrinsic"][:] = arrays["intrinsic"][rows[:-1], lanes]
        batch["is_step"][:] = self._is_step(rows, lanes)
        priorities = self.tree.priorities[leaves]
        batch["weights"][:] = (priorities.min() / priorities) ** importance_exponent
        return items

    def reprioritize(self, items: Items, errors: np.ndarray, is_step: np.ndarray) -> None:
        """From the absolute errors of their steps, [length, B]. Items overwritten since are left out."""
        # An error that is not finite must leave its item drawable, so that the learner meets and reports it.
        errors, counts = np.where(np.isfinite(errors), errors, 1) * is_step, is_step.sum(axis=0)
        mean = errors.sum(axis=0, dtype=np.float64) / np.maximum(counts, 1)
        mixed = LARGEST_ERROR_SHARE * errors.max(axis=0) + (1 - LARGEST_ERROR_SHARE) * mean + _LEAST_ERROR
        limited = np.minimum(mixed, self._settings.priority_limit or np.inf)
        priorities = limited**self._settings.priority_exponent * (counts > 0)
        alive = items.numbers >= self._whole_items()[0][items.lanes]
        self.tree.set(self._leaves(items)[alive], priorities[alive])

    def _write(self, slot: SharedArrays) -> None:
        shape, arrays, (steps, lanes) = self.geometry, self.arrays, slot["actions"].shape
        played = np.arange(steps)[:, None] < (slot["lengths"] if "lengths" in slot else np.full(lanes, steps))
        cut = slot["truncated"] & played & self._settings.bootstrap_time_limit  # an extra row follows each
        rows = self.written + np.arange(steps)[:, None] + cut.cumsum(axis=0) - cut
        columns = np.broadcast_to(np.arange(lanes), rows.shape)
        place, after = (
            (rows[played] % shape.rows, columns[played]),
            ((rows[cut] + 1) % shape.rows, columns[cut]),
        )
        for name in shape.shapes:
            arrays[name][place] = slot[name][-steps - 1 : -1][played]
            arrays[name][after] = slot[f"final_{name}"][cut]
        for name in arrays.keys() & {"actions", "rewards", "errors", "intrinsic"}:
            arrays[name][place], arrays[name][after] = slot[name][played], 0
        arrays["ages"][place], arrays["ages"][after] = slot["ages"][:-1][played], slot["ages"][:-1][cut] + 1
        arrays["terminated"][place] = (slot["terminated"] | (slot["truncated"] & ~cut))[played]
        arrays["terminated"][after] = False
        for (at, lane), hidden_states in (
            (place, slot["hidden_states"][:-1][played]),
            (after, slot["hidden_states"][1:][cut]),
        ):
            begins = at % shape.period == 0
            arrays["hidden_states"][at[begins] // shape.period, lane[begins]] = hidden_states[begins]
        self.written += played.sum(axis=0) + cut.sum(axis=0)

    def _whole_items(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each lane, the first item that nothing has overwritten, and the first that is not complete."""
        shape = self.geometry
        first = -(-(np.maximum(self.written - shape.rows, 0) + shape.history) // shape.period)
        return first, (self.written - shape.span) // shape.period + 1

    def _rows(self, items: Items, first: int, end: int) -> np.ndarray:
        """[end - first, B]: the rows at these distances from the start of each window."""
        return (items.numbers * self.geometry.period + np.arange(first, end)[:, None]) % self.geometry.rows

    def _is_step(self, rows: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        """Of all but the last of `rows`."""
        ages = self.arrays["ages"][rows, lanes]
        return self.arrays["terminated"][rows[:-1], lanes] | (ages[1:] == ages[:-1] + 1)

    def _leaves(self, items: Items) -> np.ndarray:
        return items.lanes * self.geometry.items_per_lane + items.numbers % self.geometry.items_per_lane


def _between(first: np.ndarray, end: np.ndarray) -> Items:
    """In each lane, the items from its `first` up to its `end`."""
    lanes, offsets = np.nonzero(np.arange(max(0, (end - first).max())) < (end - first)[:, None])
    return Items(lanes, first[lanes] + offsets)
