"""The environment workers, addressed as one."""

import itertools
from collections.abc import Sequence
from typing import Any

from environments.contract import EnvSettings, EnvSpec
from environments.worker import Probe, Worker
from util.child import Children
from util.config import Config
from util.errors import RunFailed
from util.shared import SharedArrays
from util.signals import StopFlag


def probe_environment(config: Config) -> tuple[EnvSpec, int]:
    """Try the environment in a child. Returns its spec, and the bytes of a worker that holds one."""
    with Children(config.in_process, config.hang_seconds) as children:
        probe = children.start("probe", Probe, config.section(EnvSettings))
        probe.reply()
        fields, worker_bytes = probe.call("describe")
    return EnvSpec(**fields), worker_bytes


class WorkerPool:
    """Each worker has a contiguous slice of the environments, so that joined replies are in their order."""

    def __init__(
        self,
        children: Children,
        config: Config,
        envs: range,
        processes: int,
        slots: Sequence[SharedArrays],
        stop: StopFlag,
    ) -> None:
        edges = [len(envs) * number // processes for number in range(processes + 1)]
        self._slices = list(itertools.pairwise(edges))
        self.envs, self._stop = envs, stop
        settings = config.section(EnvSettings)
        self._workers = [
            children.start(f"worker {number}", Worker, settings, envs.start, range(*edge), slots)
            for number, edge in enumerate(self._slices)
        ]

    def await_replies(self) -> list[Any]:
        """Join the lists that the workers return. A stop request does not wait for a slow environment."""
        try:
            return [item for worker in self._workers for item in worker.reply(unless=self._stop) or ()]
        except RunFailed:
            self._stop.check()  # a Ctrl-C reaches an environment's own subprocesses too, and may break it
            raise

    def call(self, method: str, *arguments: Any) -> list[Any]:
        for worker in self._workers:
            worker.request(method, *arguments)
        return self.await_replies()

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for worker, (first, end) in zip(self._workers, self._slices, strict=True):
            worker.request("load_state_dict", states[first:end])
        self.await_replies()
