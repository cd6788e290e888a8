"""The states that the search can return to: one for each cell, a bounded number, and each with a weight."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from rnd.environments.frames import Frame, Shapes, pack_frame, unpack_frame
from rnd.training.search.cells import BUCKETS, Description
from rnd.training.search.particles import State
from rnd.training.search.routes import Route, pack_routes, unpack_routes

_FEATURES_PER_STATE = 8  # its rarest, when it is admitted
_COLUMNS = np.dtype(
    [
        ("cell", "i8"),
        ("scene", "i4"),
        ("features", "i4", _FEATURES_PER_STATE),
        ("length", "i4"),
        ("score", "f8"),
        ("positive_return", "f8"),
        ("tries", "i4"),
    ]
)
_PRIOR_COUNT, _PRIOR_SCENE_COUNT = 2, 100
_DETOUR_STEPS = 20  # a detour of so many halves a state's weight
_LONGEST_DETOUR = 100  # a longer one may well be to another place that looks alike
_SHORTCUT_STEPS = 24  # a feature that is reached so much sooner is worth exploring from again
_KEPT_IN_EVICTION = 7 / 8
_SURPASSED_FACTOR = 6  # by which a positive return weighs less once a route has gone on to a higher one


class _Entry(NamedTuple):
    frame: bytes  # compressed
    emulator: bytes
    route: Route


class Archive:
    """States are addressed by their rows, which hold until the next `admit`."""

    def __init__(self, shapes: Shapes, capacity: int) -> None:
        self._shapes, self._capacity = shapes, capacity
        self._table = np.zeros(capacity, _COLUMNS)
        self._entries: list[_Entry] = []
        self._rows: dict[int, int] = {}  # by cell
        # By bucket: the particles that saw a feature or began in a scene, and a feature's shortest route.
        self._counts, self._shortest = np.zeros(BUCKETS, np.int32), np.zeros(BUCKETS, np.int32)
        self.surpassed: set[float] = set()  # the positive returns from which a particle survived a reward

    def __len__(self) -> int:
        return len(self._entries)

    def at(self, row: int) -> tuple[State, Route]:
        length, score, positive_return = self._table[["length", "score", "positive_return"]][row].item()
        _, emulator, route = self._entries[row]
        return State(self.frame(row), emulator, length, score, positive_return), route

    def frame(self, row: int) -> Frame:
        return unpack_frame(zlib.decompress(self._entries[row].frame), self._shapes)

    def positive_returns(self) -> np.ndarray:
        return self._table["positive_return"][: len(self)]

    def weights(self) -> np.ndarray:
        """How promising each state is, [states]. It falls with each of these:

        - the particles that have seen its rarest feature, and those that began at the state itself;
        - the higher positive returns that nothing has surpassed. They come first, and once they are explored
          the search goes back to lower ones, which is how it leaves a dead end;
        - the particles that began in its scene, at any return. A scene that pays several times would
          otherwise be explored to the end at each return;
        - its detour: how much sooner other routes had its features. The median is taken, since a rare pose
          may be first seen late, and an enemy's place long before the player arrives.
        """
        table = self._table[: len(self)]
        soonest = np.sort(self._shortest[table["features"]], axis=1)[:, _FEATURES_PER_STATE // 2] - 1
        detours = np.minimum(table["length"] - soonest, _LONGEST_DETOUR)
        positive_returns, levels = np.unique(table["positive_return"], return_inverse=True)
        is_surpassed = np.isin(positive_returns, list(self.surpassed))
        ranks = np.cumsum(~is_surpassed[::-1])[::-1].clip(1) * np.where(is_surpassed, _SURPASSED_FACTOR, 1)
        return 1 / (
            (self._counts[self._rarest_features()] + float(_PRIOR_COUNT))
            * (1 + table["tries"])
            * ranks[levels]
            * (self._counts[table["scene"]] + _PRIOR_SCENE_COUNT)
            * (1 + detours / _DETOUR_STEPS)
        )

    def count(self, row: int, tries: int, seen: Sequence[Description]) -> None:
        """Record a particle that began at `row`."""
        self._table["tries"][row] += tries
        self._counts[self._table["scene"][row]] += 1
        buckets = np.concatenate([self._table["features"][row], *(each.features for each in seen)])
        self._counts[buckets] += 1  # once, however often it is named

    def admit(self, state: State, route: Route, description: Description) -> None:
        """Keep it if its cell is new, or if it has a higher score there, or the same by a shorter route."""
        self._note_arrival(description.features, state.length)
        row = self._rows.get(description.cell)
        if row is not None:
            held = self._table[row]
            if (state.score, -state.length) <= (held["score"], -held["length"]):
                return
        entry = _Entry(zlib.compress(pack_frame(state.frame), 1), state.emulator, route)
        if row is None:
            self._make_room()
            row = self._rows[description.cell] = len(self)
            self._entries.append(entry)
        order = np.argsort(self._counts[description.features], kind="stable")
        features = np.resize(description.features[order[:_FEATURES_PER_STATE]], _FEATURES_PER_STATE)
        self._entries[row] = entry
        self._table[row] = description.cell, description.scene, features, *state[2:], 0

    def _note_arrival(self, features: np.ndarray, length: int) -> None:
        """Halving the counts behind a shortcut draws particles there, which carry it along the route."""
        before = self._shortest[features]  # one more than the length, and 0 for never
        self._counts[features[before > length + _SHORTCUT_STEPS]] //= 2
        self._shortest[features[(before == 0) | (before > length)]] = length + 1

    def _rarest_features(self) -> np.ndarray:
        features = self._table["features"][: len(self)]
        return features[np.arange(len(self)), self._counts[features].argmin(1)]

    def _make_room(self) -> None:
        if len(self) >= self._capacity:
            self._keep_only(int(_KEPT_IN_EVICTION * self._capacity))

    def _keep_only(self, count: int) -> None:
        """First the best state of each rarest feature, so that no place is lost while another has two."""
        by_weight = np.argsort(-self.weights(), kind="stable")
        is_spare = np.ones(len(self), bool)
        is_spare[np.unique(self._rarest_features()[by_weight], return_index=True)[1]] = False
        rows = np.sort(by_weight[np.argsort(is_spare, kind="stable")[:count]])
        self._entries = [self._entries[row] for row in rows]
        self._table[: len(rows)] = self._table[rows]
        self._index_cells()

    def _index_cells(self) -> None:
        self._rows = {cell: row for row, cell in enumerate(self._table["cell"][: len(self)].tolist())}

    def state_dict(self) -> dict[str, Any]:
        buckets = np.flatnonzero(self._counts | self._shortest)
        return {
            "table": {
                name: torch.tensor(self._table[name][: len(self)].copy()) for name in _COLUMNS.names or ()
            },
            "frames": _pack_bytes([entry.frame for entry in self._entries]),
            "snapshots": _pack_bytes([entry.emulator for entry in self._entries]),
            "routes": pack_routes(entry.route for entry in self._entries),
            "surpassed": sorted(self.surpassed),
            "buckets": torch.tensor(
                np.stack([buckets, self._counts[buckets], self._shortest[buckets]], dtype=np.int32)
            ),
        }

    def load_state_dict(self, state: dict[str, Any], with_snapshots: bool) -> None:
        """Without its snapshot, a state is restored by replaying its route."""
        frames, routes = _unpack_bytes(state["frames"]), unpack_routes(state["routes"])
        snapshots = _unpack_bytes(state["snapshots"]) if with_snapshots else [b""] * len(frames)
        self._entries = list(map(_Entry, frames, snapshots, routes))
        self._table = np.zeros(max(len(self), self._capacity), _COLUMNS)
        for name, column in state["table"].items():
            self._table[name][: len(self)] = column.numpy()
        buckets, self._counts[buckets], self._shortest[buckets] = state["buckets"].numpy()
        self.surpassed = set(state["surpassed"])
        self._keep_only(self._capacity)  # a branch may have a smaller one


def _pack_bytes(items: Sequence[bytes]) -> dict[str, torch.Tensor]:
    """Two tensors load far faster than many strings."""
    content = np.frombuffer(bytearray().join(items), np.uint8)
    return {
        "content": torch.from_numpy(content),
        "sizes": torch.tensor(list(map(len, items)), dtype=torch.int64),
    }


def _unpack_bytes(packed: dict[str, torch.Tensor]) -> list[bytes]:
    content, sizes = packed["content"].numpy(), packed["sizes"].numpy()
    return [content[end - size : end].tobytes() for end, size in zip(sizes.cumsum(), sizes, strict=True)]
