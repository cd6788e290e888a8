"""The order in which the workers take a rollout's steps. Each goes at its own pace, and changes no result."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from rnd.environments.worker import Worker
from rnd.training.pool import WorkerPool
from rnd.util.child import Child


class Collection:
    """Iterating plays `length` steps into a slot, and yields whenever some environments need actions.

    It yields `steps`, [N], the step that each environment is at, and `ready`, [N] bool, those that wait.
    The first time all wait at step 0. The last time all stand at the final state, and need no action.

    Args:
        group: so many neighboring environments are only ever ready together.
    """

    def __init__(self, pool: WorkerPool, slot: int, length: int, group: int = 1) -> None:
        self._pool, self._slot, self._length, self._group = pool, slot, length, group
        self._steps = np.zeros(len(pool.envs), np.int64)
        self._columns = {
            worker: slice(own.start, own.stop) for worker, own in zip(pool.members, pool.slices, strict=True)
        }
        self._teams: list[list[Child[Worker]]] = []  # of the workers that share a group
        for worker, own in self._columns.items():
            if own.start % group == 0:
                self._teams.append([])
            self._teams[-1].append(worker)
        self._busy: dict[Child[Worker], None] = {}  # in the order of their requests
        self._episodes: list[tuple[int, dict[str, Any]]] = []
        self.waiting_seconds = 0.0

    @property
    def episodes(self) -> list[tuple[int, dict[str, Any]]]:
        """Those that ended, each after the number of its last step, by step and environment."""
        return sorted(self._episodes, key=lambda entry: (entry[0], entry[1]["env"]))

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        workers = self._ready_workers()
        while workers:
            ready, began = np.zeros(len(self._steps), bool), time.perf_counter()
            for worker in workers:
                ready[self._columns[worker]] = True
            yield self._steps, ready
            acted = time.perf_counter()
            for worker in workers:
                worker.request(Worker.step, self._slot, self._step_of(worker))
            self._busy |= dict.fromkeys(workers)
            workers = self._await_workers(patience=acted - began)
            self.waiting_seconds += time.perf_counter() - acted
        yield self._steps, np.ones(len(self._steps), bool)

    def _await_workers(self, patience: float) -> list[Child[Worker]]:
        """The next to act for. Waiting for more of them pays only as long as acting once more would take."""
        while self._busy and not self._ready_workers():
            self._receive(None)
        deadline = time.perf_counter() + patience * (self._group == 1)
        while self._busy and self._receive(max(0, deadline - time.perf_counter())):
            pass
        return self._ready_workers()

    def _receive(self, seconds: float | None) -> bool:
        replies = self._pool.first_replies(self._busy, seconds)
        for worker, episodes in replies.items():
            self._episodes += [(self._step_of(worker), episode) for episode in episodes]
            self._steps[self._columns[worker]] += 1
            del self._busy[worker]
        return bool(replies)

    def _ready_workers(self) -> list[Child[Worker]]:
        teams = (team for team in self._teams if self._busy.keys().isdisjoint(team))
        return [worker for team in teams if self._step_of(team[0]) < self._length for worker in team]

    def _step_of(self, worker: Child[Worker]) -> int:
        return int(self._steps[self._columns[worker].start])
