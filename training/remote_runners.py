"""Runners in processes of their own, each with its emulators and its copy of the policy."""

from collections.abc import Callable
from typing import Any

from environments.contract import EnvSpec
from training.actor import Actor
from training.buffers import SharedModel
from training.env_runner import ParallelEnvironmentRunner, join_states
from training.pool import WorkerPool
from training.team import Team
from util.child import Children
from util.config import Config
from util.shared import SharedArrays
from util.signals import StopFlag


def local_runner(
    children: Children,
    config: Config,
    spec: EnvSpec,
    envs: range,
    actor: Actor,
    slot: SharedArrays,
    model: SharedModel,
    stop: StopFlag,
) -> ParallelEnvironmentRunner:
    """A runner of one slot, whose environments are in the one worker that `children` gets."""
    pool = WorkerPool(children, config, envs, 1, [slot], stop)
    pool.await_replies()
    return ParallelEnvironmentRunner(config, spec, pool, actor, [slot], model, stop)


class Runners(Team):
    """Children that each have a `runner`, and `play_randomly` as it does, addressed as one runner."""

    def reset(self, purpose: str) -> None:
        self.call("runner.reset", purpose)

    def play_randomly(self, steps: int, number: int, on_step: Callable[[], Any]) -> int:
        slot, *_ = self.call("play_randomly", steps, number)
        for _ in range(steps):
            on_step()
        return slot

    def state_dict(self) -> dict[str, Any]:
        return join_states(self.call("runner.state_dict"))

    def load_state_dict(self, state: dict[str, Any], update: int) -> None:
        self.call("runner.load_state_dict", state, update)
