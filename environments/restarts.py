"""Episodes that restart along a route, as in the backward algorithm (Salimans and Chen, 2018).

There, one starting point moves back from the route's end. Here all points have their turn from the beginning,
so every leg between two rewards is learned backward at once.
"""

import json
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from rnd.environments import generators
from rnd.environments.atari_env import AtariEnv, without_sticky_draws
from rnd.environments.contract import Environment, Frame, Step, UnreadableSnapshot
from rnd.environments.episodes import RESTARTED
from rnd.util.errors import BadInput

ONE_FROM_RESET_IN = 4  # environments. The others restart
_SLACK, _SPARE_STEPS = 1.5, 30  # a leg may take so many times the route's steps, and so many more
# After a lost life. Trying again puts the samples where the policy fails, and playing on shows it what an
# episode from the reset comes to: fewer lives, and the places where a new one begins.
_RETRY_PROBABILITY, _PLAY_ON_PROBABILITY = 0.5, 0.35
_TRAIL_EVERY_STEPS, _TRAIL_POINTS = 8, 5


class RestartPoint(NamedTuple):
    step: int  # of the route
    frame: Frame
    snapshot: dict[str, Any]


class _TrailPoint(TypedDict):
    """A moment of the agent's own play. Checkpoints keep it."""

    image: bytes
    snapshot: dict[str, Any]
    leg_start: int
    steps_left: int


def restartable_snapshot(environment: Environment) -> dict[str, Any] | None:
    snapshot = environment.state_dict()
    if snapshot is None or "obstacle" in snapshot:
        return None
    return without_sticky_draws(snapshot) if isinstance(environment, AtariEnv) else snapshot


class Restarting:
    """An environment whose episodes begin at a random point, and end with a life or behind the route.

    Args:
        rewards: of each step of the route.
    """

    def __init__(
        self,
        environment: Environment,
        points: Sequence[RestartPoint],
        rewards: Sequence[float],
        seed: int,
        heartbeat: Callable[[], None],
    ) -> None:
        self._environment, self._points, self._heartbeat = environment, points, heartbeat
        self.spec, self.any_choice = environment.spec, environment.any_choice
        self.render, self.close = environment.render, environment.close
        paid = [step for step, reward in enumerate(rewards, start=1) if reward > 0]
        self._leg_ends, self._ends_unpaid = sorted({*paid, len(rewards)}), rewards[-1] <= 0
        self._random = np.random.default_rng(seed)
        self._leg_start = self._steps_left = 0  # the first is a step of the route
        self._trail: list[_TrailPoint] = []  # on Atari, the recent points of this life
        self._last: Step | None = None

    def reset(self, seed: int | None = None) -> Frame:
        if seed is not None:
            self._environment.reset(seed)  # for its sticky actions
        elif self._last and self._last.life_lost:
            draw = self._random.random()
            if draw < _RETRY_PROBABILITY and self._trail[1:]:
                return self._retry()
            if draw > 1 - _PLAY_ON_PROBABILITY and not self._last.terminated:
                self._trail = []
                self._begin_leg(max(end for end in (0, *self._leg_ends) if end <= self._leg_start))
                return self._last.frame
        point, self._trail = self._points[int(self._random.integers(len(self._points)))], []
        self._restore(point.snapshot)
        self._begin_leg(point.step)
        return point.frame

    def step(self, action: Any) -> Step:
        self._last = step = self._environment.step(action)
        self._steps_left -= 1
        if step.reward > 0:
            self._begin_leg(self._leg_end())
        terminated = step.terminated or step.life_lost
        is_due = self._steps_left % _TRAIL_EVERY_STEPS == 0 and isinstance(self._environment, AtariEnv)
        if is_due and not terminated:
            self._extend_trail(step.frame)
        has_arrived = step.reward > 0 or (self._ends_unpaid and step.terminated and not step.life_lost)
        truncated = step.truncated or self._steps_left <= 0
        return step._replace(terminated=terminated, truncated=truncated, info={RESTARTED: has_arrived})

    def state_dict(self) -> dict[str, Any] | None:
        own = {
            "random": json.dumps(self._random.bit_generator.state),
            "leg_start": self._leg_start,
            "steps_left": self._steps_left,
            "trail": self._trail,
        }
        return (snapshot := self._environment.state_dict()) and snapshot | {"restarting": own}

    def load_state_dict(self, state: dict[str, Any], on_step: Callable[[], object]) -> None:
        """In a branch that adds the route, the episode in progress ends with its next step."""
        self._environment.load_state_dict(state, on_step)
        if own := state.get("restarting"):
            self._leg_start, self._steps_left, self._trail = own["leg_start"], own["steps_left"], own["trail"]
            self._random.bit_generator.state = json.loads(own["random"])

    def _extend_trail(self, frame: Frame) -> None:
        if snapshot := restartable_snapshot(self._environment):
            point = _TrailPoint(
                image=frame["image"].tobytes(),
                snapshot=snapshot,
                leg_start=self._leg_start,
                steps_left=self._steps_left,
            )
            self._trail = [*self._trail, point][-_TRAIL_POINTS:]

    def _retry(self) -> Frame:
        """From any point of the trail but the last, where the life may already have been forfeit."""
        self._trail = self._trail[: self._random.integers(1, len(self._trail))]
        point = self._trail[-1]
        self._leg_start, self._steps_left = point["leg_start"], point["steps_left"]
        self._restore(point["snapshot"])
        return {"image": np.frombuffer(point["image"], np.uint8).reshape(self.spec.shapes["image"])}

    def _restore(self, snapshot: dict[str, Any]) -> None:
        try:
            with generators.keeping_globals():  # the worker's other environments may draw from them
                self._environment.load_state_dict(snapshot, self._heartbeat)
        except UnreadableSnapshot as error:
            raise BadInput(f"it cannot restart along the route of Demonstrations: {error}") from error

    def _begin_leg(self, step: int) -> None:
        self._leg_start = step
        self._steps_left = int(_SLACK * (self._leg_end() - step)) + _SPARE_STEPS

    def _leg_end(self) -> int:
        """Past the route's end, a leg has only the spare steps."""
        following = bisect_right(self._leg_ends, self._leg_start)
        return self._leg_ends[following] if following < len(self._leg_ends) else self._leg_start
