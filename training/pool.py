"""The environment workers, addressed as one."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from rnd.environments.contract import EnvSettings, EnvSpec
from rnd.environments.worker import Probe, Worker
from rnd.util.child import ChildGroup, Children
from rnd.util.config.schema import Config
from rnd.util.shared import SharedArrays
from rnd.util.signals import StopFlag


def ask_probe(
    config: Config,
    server: Callable[..., Any],
    settings: EnvSettings,
    method: Callable[..., Any],
    *arguments: Any,
) -> Any:
    """The result of one call of a `server`, in a child that lives for nothing else."""
    with Children(config.in_process, config.hang_seconds) as children:
        probe = children.start("probe", server, settings)
        group = ChildGroup([probe], config.env_name, StopFlag(), stoppable=False)
        group.replies()
        return group.call(method, *arguments)[0]


def probe_environment(config: Config) -> tuple[EnvSpec, int]:
    """Try the environment in a child. Returns its spec, and the bytes of a worker that holds one."""
    fields, worker_bytes = ask_probe(config, Probe, config.section(EnvSettings), Probe.describe)
    return EnvSpec.from_builtins(fields), worker_bytes


def split_evenly(envs: int, parts: int) -> list[range]:
    """Contiguous slices, so that joined replies are in the environments' order."""
    edges = [envs * number // parts for number in range(parts + 1)]
    return [range(*edge) for edge in itertools.pairwise(edges)]


class WorkerPool(ChildGroup[Worker]):
    """Each worker steps a slice of `envs`. A stop request does not wait for a slow environment."""

    def __init__(
        self,
        children: Children,
        config: Config,
        envs: range,
        processes: int,
        slots: Sequence[SharedArrays],
        stop: StopFlag,
        video: bool = False,
        renders: bool = False,
        kind: type[Worker] = Worker,
    ) -> None:
        self.envs, self.slices = envs, split_evenly(len(envs), processes)
        settings = config.section(EnvSettings)
        workers = [
            children.start(f"worker {number}", kind, settings, envs.start, own, slots, video, renders)
            for number, own in enumerate(self.slices)
        ]
        super().__init__(workers, config.env_name, stop, stoppable=True)

    def state_dict(self) -> list[dict[str, Any] | None]:
        """A stop request waits for this, since the update that it saves needs these snapshots."""
        workers = ChildGroup(self.members, self.env_name, self._stop, stoppable=False)
        return [snapshot for snapshots in workers.call(Worker.state_dict) for snapshot in snapshots]

    def load_state_dict(self, states: list[dict[str, Any] | None]) -> dict[int, str]:
        """Returns the cause for each column where that could not be done."""
        for worker, own in zip(self.members, self.slices, strict=True):
            worker.request(Worker.load_state_dict, states[own.start : own.stop])
        return {column: cause for causes in self.replies() for column, cause in causes.items()}
