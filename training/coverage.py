"""How much of its world a run has seen, in memory that does not grow with the run."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import torch

from rnd.training.heat_map import HeatMap

_INDEX_BITS = 14  # 16,384 registers, for a standard error of 0.8%


def hash_rows(parts: Iterable[np.ndarray]) -> np.ndarray:
    """[K] uint64, from arrays that are each [K, ...]. It is the same in every process and release."""
    total: Any = np.uint64(0)
    for part in parts:
        content = np.ascontiguousarray(part).reshape(len(part), math.prod(part.shape[1:])).view(np.uint8)
        # Words of half the sum's width, so that no difference is shifted out of it.
        words = content.view(f"<u{math.gcd(content.shape[1], 4)}")
        total = _mixed(total + np.einsum("kw,w->k", words, _multipliers(words.shape[1])))
    return total


@cache
def _multipliers(count: int) -> np.ndarray:
    return _mixed(np.arange(1, count + 1, dtype=np.uint64)) | np.uint64(1)


def _mixed(values: np.ndarray) -> np.ndarray:
    """The output function of SplitMix64."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def count_distinct(registers: np.ndarray, hashes: np.ndarray) -> int:
    """Add `hashes` to the `registers` of a HyperLogLog, and estimate how many differ of all that were added.

    A register holds the longest run of leading zeros, plus one, among the hashes that index it. The estimator
    is that of Ertl (2017), which has no bias at small counts.
    """
    size, rest = len(registers), (hashes >> np.uint64(_INDEX_BITS)).astype(float)
    ranks = (65 - _INDEX_BITS - np.frexp(rest)[1]).astype(np.uint8)
    np.maximum.at(registers, (hashes % np.uint64(size)).astype(int), ranks)
    shares = np.bincount(registers) / size
    if shares[0] == 1:
        return 0
    powers = 2.0 ** np.arange(1, 40)
    sigma = shares[0] + (shares[0] ** powers * powers / 2).sum()
    return round(size / (2 * math.log(2) * (sigma + (shares[1:] / 2.0 ** np.arange(1, len(shares))).sum())))


class Coverage:
    """The distinct observations, and under PositionKeys the distinct positions and their heat map."""

    def __init__(self, position_keys: tuple[str, ...], state: dict[str, Any] | None) -> None:
        """A state of None is that of a new run. A resume may have other `position_keys`, which start anew."""
        self._keys, empty = list(position_keys), np.zeros(1 << _INDEX_BITS, np.uint8)
        self._states = empty.copy() if state is None else state["states"]  # None if they were never counted
        self._states = None if self._states is None else np.asarray(self._states)
        if state and state["position_keys"] == self._keys:
            self._positions, self._map = np.asarray(state["positions"]), HeatMap.of(state["heat_map"])
        else:
            self._positions, self._map = empty, HeatMap()

    def add(self, states: np.ndarray, positions: np.ndarray, agent_steps: int) -> dict[str, int]:
        """Count an EpisodeLog's arrays, of an update that began after `agent_steps`. Returns metrics."""
        metrics = {} if self._states is None else {"coverage/states": count_distinct(self._states, states)}
        if self._keys:
            cells = np.floor(positions[:, :2]) + 0.0  # which leaves no negative zero
            metrics["coverage/positions"] = count_distinct(self._positions, hash_rows([cells]))
            self._map.add(positions, agent_steps)
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return {
            "states": None if self._states is None else torch.tensor(self._states),
            "position_keys": self._keys,
            "positions": torch.tensor(self._positions),
            "heat_map": self._map.state_dict(),
        }
