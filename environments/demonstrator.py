"""A short-lived child that plays a search's route as a training run sees it, and notes where to restart."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from rnd.environments import generators
from rnd.environments.contract import Environment, EnvSettings, Frame, UnreadableSnapshot, copy_frame
from rnd.environments.replay import Replayable
from rnd.environments.restarts import RestartPoint, restartable_snapshot
from rnd.environments.worker import blaming, close_or_warn, import_its_modules, make_environment
from rnd.util.child import Heartbeat
from rnd.util.errors import BadInput

_MOST_POINTS = 512


class Demonstrator:
    def __init__(self, heartbeat: Heartbeat, settings: EnvSettings) -> None:
        self._heartbeat, self._settings, self._name = heartbeat, settings, f"EnvName {settings.env_name}"
        self._environments = ExitStack()

    def play(self, actions: Sequence[Any], seed: int) -> tuple[list[float], Frame, list[tuple]]:
        """The rewards, the frames before the actions, [steps, *shape], and the fields of RestartPoints."""
        with blaming(lambda: self._name):
            import_its_modules(self._settings)
            environment, stride = self._make(0), math.ceil(len(actions) / _MOST_POINTS)
            frames, rewards, points = [copy_frame(environment.reset(seed))], [], []
            for number, action in enumerate(actions):
                if isinstance(environment, Replayable) and not environment.allows(action):
                    break
                if number % stride == 0 and (snapshot := restartable_snapshot(environment)):
                    points.append(RestartPoint(number, frames[-1], snapshot))
                step = environment.step(action)
                frames.append(copy_frame(step.frame))
                rewards.append(float(step.reward))
                self._heartbeat()
                if step.terminated or step.truncated:
                    break
            self._try_restarts(points)
        stacked = {name: np.stack([frame[name] for frame in frames])[:-1] for name in frames[0]}
        return rewards, stacked, [tuple(point) for point in points]

    def close(self) -> None:
        self._environments.close()

    def _make(self, seed: int) -> Environment:
        generators.seed_globals(seed)
        environment = make_environment(self._settings)
        self._environments.callback(close_or_warn, environment, self._name)
        return environment

    def _try_restarts(self, points: list[RestartPoint]) -> None:
        """As a worker would: in another instance, and more than once."""
        other = self._make(1)
        other.reset(1)
        try:
            for point in points[-1:] * 2:
                other.load_state_dict(point.snapshot, self._heartbeat)
        except UnreadableSnapshot as error:
            raise BadInput(
                f"its episodes cannot restart along a route, as {error}. Draw all randomness from "
                "`self.np_random`, from `reset` on"
            ) from error
