"""Worker processes as a VectorEnvironment. Each has a block of the columns, in shared memory."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rnd.environments.backends.batch_worker import BatchWorker
from rnd.environments.backends.multi_agent_worker import MultiAgentWorker
from rnd.environments.backends.worker import Worker
from rnd.environments.contract import EnvSettings, EnvSpec
from rnd.environments.episodes import Episode
from rnd.environments.recording import Shot
from rnd.environments.starts import MakeStarts
from rnd.environments.vector import SavedEpisode
from rnd.util.child import Child, ChildGroup, Children
from rnd.util.shared import SharedArrays
from rnd.util.signals import StopFlag


def split_evenly(envs: int, parts: int) -> list[range]:
    """Contiguous slices, so that joined replies are in the environments' order."""
    edges = [envs * number // parts for number in range(parts + 1)]
    return [range(*edge) for edge in itertools.pairwise(edges)]


class WorkerPool:
    """The first call waits until the workers have made their environments. A stop request waits for none."""

    def __init__(
        self,
        children: Children,
        settings: EnvSettings,
        spec: EnvSpec,
        envs: range,
        processes: int,
        slots: Sequence[SharedArrays],
        stop: StopFlag,
        video: bool = False,
    ) -> None:
        self.envs = envs
        self.blocks: Sequence[range] = split_evenly(len(envs), processes)
        kind: Any = BatchWorker if spec.batched else MultiAgentWorker if spec.agents else Worker
        settings, renders = replace(settings, trained_on=spec.signature), video and spec.renders
        self._workers: dict[range, Child[Worker]] = {
            block: children.start(
                f"worker {number}", kind, settings, envs.start, block, slots, video, renders
            )
            for number, block in enumerate(self.blocks)
        }
        self._group = ChildGroup(list(self._workers.values()), settings.env_name, stop)
        self._busy: dict[Child[Worker], range] = {}  # in the order of their requests
        self._are_made = False

    def set_starts(self, make: MakeStarts) -> None:
        self._call(Worker.set_starts, make)

    def reset(self, slot: int, purpose: str, columns: list[int] | None = None) -> None:
        self._call(Worker.reset, slot, purpose, columns)

    def send(self, slot: int, step: int, block: range) -> None:
        self._workers[block].request(Worker.step, slot, step)
        self._busy[self._workers[block]] = block

    def recv(self, seconds: float | None) -> dict[range, list[Episode]]:
        replies = self._group.first_replies(self._busy, seconds)
        return {self._busy.pop(worker): episodes for worker, episodes in replies.items()}

    def snapshot(self) -> list[SavedEpisode]:
        """A stop request does wait for this, since the update that it saves needs it."""
        workers = ChildGroup(self._group.members, self._group.env_name)
        return [saved for block in workers.call(Worker.snapshot) for saved in block]

    def restore(self, saved: list[SavedEpisode]) -> dict[int, str]:
        self._await_environments()
        for block, worker in self._workers.items():
            worker.request(Worker.restore, saved[block.start : block.stop])
        return {column: cause for causes in self._group.replies() for column, cause in causes.items()}

    def retire(self, columns: list[int]) -> None:
        self._call(Worker.retire, columns)

    def take_shots(self) -> list[Shot]:
        return self._call(Worker.take_shots)[0]

    def _call(self, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        self._await_environments()
        return self._group.call(method, *arguments)

    def _await_environments(self) -> None:
        if not self._are_made:
            self._group.replies()
            self._are_made = True
