"""R2D2's actors. Each process owns a slice of the environments and a network, and plays at its own pace."""

from collections.abc import Sequence

from rnd.environments.backends.pool import split_evenly
from rnd.environments.contract import EnvSpec
from rnd.training.algorithms.runner_group import RunnerGroup, RunnerProcess
from rnd.training.collect.buffers import SharedModel
from rnd.training.collect.log import EpisodeLog
from rnd.training.collect.runner import Runner
from rnd.training.networks import PolicyKind, build_policy
from rnd.training.runs.run import Run
from rnd.training.trainer import Lockstep
from rnd.util.child import Heartbeat
from rnd.util.config.schema import Config
from rnd.util.devices import Device
from rnd.util.placement import in_turn
from rnd.util.shared import SharedArrays
from rnd.util.signals import StopFlag


class ActorProcess(RunnerProcess):
    """It plays into a slot of its own, and copies each rollout into its columns of the shared ones."""

    def __init__(
        self,
        heartbeat: Heartbeat,
        envs: range,
        device: str,
        kind: PolicyKind,
        config: Config,
        spec: EnvSpec,
        slots: Sequence[SharedArrays],
        model: SharedModel,
        stop: StopFlag,
    ) -> None:
        self._shared, self._turn = slots, 0
        self._device, network = Device(device, config, 1, spec.has_image), build_policy(kind, config, spec)
        self._own = SharedArrays(kind.slot_layout(config, spec, network.hidden_state_size, len(envs)))
        actor = kind.actor(network, [self._own], self._device, config, envs)
        super().__init__(heartbeat, config, spec, envs, actor, self._own, model, stop)

    def describe_device(self) -> str:
        return self._device.description

    def warm_up(self, steps: int, number: int) -> int:
        super().warm_up(steps, number)
        return self._hand_over()

    def collect(self, update: int) -> tuple[int, EpisodeLog]:
        _, log = super().collect(update)
        return self._hand_over(), log

    def _hand_over(self) -> int:
        slot, self._turn = self._turn, (self._turn + 1) % len(self._shared)
        for name in self._own:
            self._shared[slot][name][:, self._columns] = self._own[name]
        return slot


def start_actors(run: Run, loop: Lockstep) -> tuple[Runner, str]:
    """Returns them, and the names of their devices."""
    config, started = run.config, []
    for number, envs in enumerate(split_evenly(config.num_workers, run.placement.env_processes)):
        device = in_turn(run.placement.actor, config.run_device, number)
        shared = (loop.kind, config, run.spec, loop.slots, loop.model, run.stop)
        started.append(loop.children.start(f"actor {number}", ActorProcess, envs, device, *shared))
    actors = RunnerGroup(started, config, run.stop, loop.model)
    actors.replies()
    return actors, ", ".join(sorted(set(actors.call(ActorProcess.describe_device))))
