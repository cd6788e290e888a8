"""The order in which the environments take a rollout's steps. Each block goes at its own pace."""

import time
from collections.abc import Iterator

import numpy as np

from rnd.environments.episodes import Episode
from rnd.environments.vector import VectorEnvironment


class Collection:
    """Iterating plays `length` steps into a slot, and yields whenever some environments need actions.

    It yields `steps`, [N], the step that each environment is at, and `ready`, [N] bool, those that wait.
    The first time all wait at step 0. The last time all stand at the final state, and need no action.

    Args:
        group: so many neighboring environments are only ever ready together.
    """

    def __init__(self, environments: VectorEnvironment, slot: int, length: int, group: int = 1) -> None:
        self._environments, self._slot, self._length, self._group = environments, slot, length, group
        self._steps = np.zeros(len(environments.envs), np.int64)
        self._teams: list[list[range]] = []  # of the blocks that share a group
        for block in environments.blocks:
            if block.start % group == 0:
                self._teams.append([])
            self._teams[-1].append(block)
        self._busy: set[range] = set()
        self._episodes: list[tuple[int, Episode]] = []
        self.waiting_seconds = 0.0

    @property
    def episodes(self) -> list[tuple[int, Episode]]:
        """Those that ended, each after the number of its last step, by step and environment."""
        return sorted(self._episodes, key=lambda entry: (entry[0], entry[1]["env"]))

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        blocks = self._ready_blocks()
        while blocks:
            ready, began = np.zeros(len(self._steps), bool), time.perf_counter()
            for block in blocks:
                ready[block.start : block.stop] = True
            yield self._steps, ready
            acted = time.perf_counter()
            for block in blocks:
                self._environments.send(self._slot, int(self._steps[block.start]), block)
            self._busy.update(blocks)
            blocks = self._await_blocks(patience=acted - began)
            self.waiting_seconds += time.perf_counter() - acted
        yield self._steps, np.ones(len(self._steps), bool)

    def _await_blocks(self, patience: float) -> list[range]:
        """The next to act for. Waiting for more of them pays only as long as acting once more would take."""
        while self._busy and not self._ready_blocks():
            self._receive(None)
        deadline = time.perf_counter() + patience * (self._group == 1)
        while self._busy and self._receive(max(0, deadline - time.perf_counter())):
            pass
        return self._ready_blocks()

    def _receive(self, seconds: float | None) -> bool:
        stepped = self._environments.recv(seconds)
        for block, episodes in stepped.items():
            self._episodes += [(int(self._steps[block.start]), episode) for episode in episodes]
            self._steps[block.start : block.stop] += 1
            self._busy.remove(block)
        return bool(stepped)

    def _ready_blocks(self) -> list[range]:
        teams = (team for team in self._teams if self._busy.isdisjoint(team))
        return [block for team in teams if self._steps[team[0].start] < self._length for block in team]
