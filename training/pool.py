"""The environment workers, addressed as one."""

from collections.abc import Sequence
from typing import Any

from environments.contract import EnvSettings, EnvSpec
from environments.worker import Probe, Worker
from training.team import Team, split_evenly
from util.child import Children
from util.config import Config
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
    """Each worker steps a slice of `envs`."""

    def __init__(
        self,
        children: Children,
        config: Config,
        envs: range,
        processes: int,
        slots: Sequence[SharedArrays],
        stop: StopFlag,
    ) -> None:
        self.envs, self._slices = envs, split_evenly(len(envs), processes)
        settings = config.section(EnvSettings)
        workers = [
            children.start(f"worker {number}", Worker, settings, envs.start, own, slots)
            for number, own in enumerate(self._slices)
        ]
        self._team = Team(workers, stop)

    def await_replies(self) -> None:
        self._team.await_replies(patiently=False)

    def call(self, method: str, *arguments: Any) -> list[Any]:
        """Joins the lists that the workers return. A stop request does not wait for a slow environment."""
        replies = self._team.call(method, *arguments, patiently=False)
        return [item for reply in replies for item in reply or ()]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for worker, own in zip(self._team.members, self._slices, strict=True):
            worker.request("load_state_dict", states[own.start : own.stop])
        self.await_replies()
