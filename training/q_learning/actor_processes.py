"""R2D2's actors. Each process owns a slice of the environments and a network, and plays at its own pace."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from environments.contract import EnvSpec
from training.actor import Acting
from training.buffers import SharedModel
from training.env_runner import Collected
from training.remote_runners import Runners, local_runner
from training.runs.run import Played, Run
from training.team import split_evenly
from util.child import Child, Children
from util.config import Config
from util.devices import Device
from util.placement import in_turn
from util.shared import SharedArrays
from util.signals import StopFlag


class ActorProcess:
    """It plays into a slot of its own, and copies each rollout into its columns of the shared ones."""

    def __init__(
        self,
        pulse: Callable[[], None],
        envs: range,
        device: str,
        acting: Acting,
        config: Config,
        spec: EnvSpec,
        slots: Sequence[SharedArrays],
        model: SharedModel,
        stop: StopFlag,
    ) -> None:
        self._envs, self._slots, self._turn = envs, slots, 0
        self._device, network = Device(device, config, threads=1), acting.build_policy(config, spec)
        self._own = SharedArrays(acting.layout(config, spec, network.memory_size, len(envs)))
        actor = acting.actor(network, [self._own], self._device, config, envs)
        self._children = Children(in_process=True, hang_seconds=config.hang_seconds, pulse=pulse)
        weightless = config.replace(policy_lag=0)  # the main process keeps the weights for all, to save them
        self.runner = local_runner(self._children, weightless, spec, envs, actor, self._own, model, stop)

    def describe_device(self) -> str:
        return self._device.description

    def play_randomly(self, steps: int, number: int) -> int:
        self.runner.play_randomly(steps, number, lambda: None)
        return self._hand_over()

    def collect(self, update: int) -> tuple[int, tuple, dict[str, float]]:
        _, played, seconds = self.runner.collect(update)
        return self._hand_over(), played.as_builtins(), seconds

    def close(self) -> None:
        self._children.close()

    def _hand_over(self) -> int:
        slot, self._turn = self._turn, (self._turn + 1) % len(self._slots)
        for name in self._own:
            self._slots[slot][name][:, self._envs.start : self._envs.stop] = self._own[name]
        return slot


class Actors(Runners):
    """The main process's end, which the lockstep loop takes for one runner."""

    def __init__(self, children: Sequence[Child], stop: StopFlag, model: SharedModel, lag: int) -> None:
        super().__init__(children, stop)
        self._model, self._lag, self._weights = model, lag, model.weights.clone()

    def refresh_weights(self) -> None:
        self._weights = self._model.weights.clone()
        self.call("runner.refresh_weights")

    def collect(self, update: int) -> Collected:
        slots, played, seconds = zip(*self.call("collect", update, patiently=False), strict=True)
        means = {phase: fmean(each[phase] for each in seconds) for phase in seconds[0]}
        return Collected(slots[0], Played.join([Played.from_builtins(each) for each in played]), means)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"weights": self._weights if self._lag else None}

    def load_state_dict(self, state: dict[str, Any], update: int) -> None:
        super().load_state_dict(state | {"weights": None}, update)
        older = state["weights"] if self._lag else None
        self._weights = self._model.weights.clone() if older is None else older
        self.call("runner.refresh_weights", self._weights)


def start_actors(
    run: Run,
    children: Children,
    acting: Acting,
    slots: list[SharedArrays],
    model: SharedModel,
    learner: Child,
) -> tuple[Actors, str]:
    """Returns them, and the names of their devices."""
    config, started = run.config, []
    for number, envs in enumerate(split_evenly(config.num_workers, run.placement.env_processes)):
        device = in_turn(run.placement.actor, config.run_device, number)
        shared = (acting, config, run.spec, slots, model, run.stop)
        started.append(children.start(f"actor {number}", ActorProcess, envs, device, *shared))
    actors = Actors(started, run.stop, model, config.policy_lag)
    actors.await_replies()
    return actors, ", ".join(sorted(set(actors.call("describe_device"))))
