"""Runners in processes of their own, each with its emulators and its copy of the policy: R2D2's and A3C's."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from rnd.environments.backends.pool import WorkerPool
from rnd.environments.contract import EnvSettings, EnvSpec
from rnd.training.collect.actor import Actor
from rnd.training.collect.buffers import SharedModel
from rnd.training.collect.log import EpisodeLog
from rnd.training.collect.runner import ParallelEnvironmentRunner, join_states
from rnd.util.child import Child, ChildGroup, Children, Heartbeat
from rnd.util.config.schema import Config
from rnd.util.shared import SharedArrays
from rnd.util.signals import StopFlag


class RunnerProcess(ParallelEnvironmentRunner):
    """A runner of one slot, which steps its environments in its own process."""

    def __init__(
        self,
        heartbeat: Heartbeat,
        config: Config,
        spec: EnvSpec,
        envs: range,
        actor: Actor,
        slot: SharedArrays,
        model: SharedModel,
        stop: StopFlag,
    ) -> None:
        self._children = Children(in_process=True, hang_seconds=config.hang_seconds, heartbeat=heartbeat)
        pool = WorkerPool(self._children, config.section(EnvSettings), spec, envs, 1, [slot], stop)
        weightless = config.replace(policy_lag=0)  # the group keeps the weights for all, to save them
        super().__init__(weightless, spec, pool, actor, [slot], model, stop)

    def warm_up(self, steps: int, number: int) -> int:
        """Play a warm-up rollout, and return the slot in which the learner finds it."""
        return self.play_randomly(steps, number, lambda _: None)

    def close(self) -> None:
        self._children.close()


Process = TypeVar("Process", bound=RunnerProcess)


class RunnerGroup(ChildGroup[Process], Generic[Process]):
    """The main process's end, which a loop takes for one Runner."""

    def __init__(
        self, members: Sequence[Child[Process]], config: Config, stop: StopFlag, model: SharedModel
    ) -> None:
        super().__init__(members, config.env_name)
        self._stoppable = ChildGroup(members, config.env_name, stop)
        self._model, self._lag, self._weights = model, config.policy_lag, model.weights.clone()
        self._envs = config.num_workers

    def refresh_weights(self) -> None:
        self._weights = self._model.weights.clone()
        self.call(RunnerProcess.refresh_weights)

    def reset(self, purpose: str) -> None:
        self.call(RunnerProcess.reset, purpose)

    def play_randomly(self, length: int, number: int, on_steps: Callable[[int], Any]) -> int:
        slot, *_ = self.call(RunnerProcess.warm_up, length, number)
        on_steps(length * self._envs)
        return slot

    def collect(self, update: int) -> tuple[int, EpisodeLog]:
        slots, logs = zip(*self._stoppable.call(RunnerProcess.collect, update), strict=True)
        return slots[0], EpisodeLog.join(logs)

    def state_dict(self) -> dict[str, Any]:
        return join_states(self.call(RunnerProcess.state_dict)) | {
            "weights": self._weights if self._lag else None
        }

    def load_state_dict(self, state: dict[str, Any], update: int) -> str | None:
        causes = self.call(RunnerProcess.load_state_dict, state | {"weights": None}, update)
        older = state["weights"] if self._lag else None
        self._weights = self._model.weights.clone() if older is None else older
        self.call(RunnerProcess.refresh_weights, self._weights)
        return next(filter(None, causes), None)
