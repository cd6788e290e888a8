"""Episodes that restart along a route, as in the backward algorithm (Salimans and Chen, 2018).

There, one starting point moves back from the route's end. Here all points have their turn from the beginning,
so every segment between two rewards is learned backward at once. This runs in the workers, without torch.
"""

import json
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rnd.environments import generators
from rnd.environments.contract import Environment, Step
from rnd.environments.frames import Frame, unpack_frame
from rnd.environments.snapshot import NotRestorable, Snapshot
from rnd.environments.starts import Starts
from rnd.util.errors import BadInput
from rnd.util.seeds import derive_seed

SUCCESS = "demonstration/success"
_ONE_FROM_RESET_IN = 4  # environments. The others restart
_SLACK, _SPARE_STEPS = 1.5, 30  # a segment may take so many times the route's steps, and so many more
# After a lost life. Trying again puts the samples where the policy fails, and playing on shows it what an
# episode from the reset comes to: fewer lives, and the places where a new one begins.
_RETRY_PROBABILITY, _PLAY_ON_PROBABILITY = 0.5, 0.35
TRAIL_EVERY_STEPS, TRAIL_POINTS = 8, 5
SUCCESS_STEPS = 50  # of the route at least, or where every step pays, a single one would be a success


class Point(NamedTuple):
    route: int
    step: int  # how many of that route's lie behind it
    snapshot: Snapshot


def mostly_along_routes(
    points: list[Point], rewards: Sequence[Any], seed: int, env: Environment, number: int
) -> Starts:
    """With the first three arguments given, it is a MakeStarts."""
    if number % _ONE_FROM_RESET_IN:
        return RouteStarts(env, points, rewards, derive_seed(seed, "restarts", number))
    return Starts(env)


class RouteStarts(Starts):
    """Episodes begin at a random point, and end with a life or behind its route.

    Args:
        rewards: of each step of each route.
    """

    def __init__(self, env: Environment, points: list[Point], rewards: Sequence[Any], seed: int) -> None:
        super().__init__(env)
        self._points, self._random, self.measures = points, np.random.default_rng(seed), {}
        self._rewards = rewards
        self._take_route(points[0].route)
        self._owed: float | None = None  # what the episode has yet to earn for a success, if it is measured
        self._segment_start = self._steps_left = 0  # the first is a step of the route
        # On an emulator, recent moments of this life: a snapshot's fields, and those two numbers.
        self._trail: list[tuple[dict[str, Any], int, int]] = []
        self._last: Step | None = None

    def begin(self, seed: int | None = None) -> Frame:
        """A success earns what the route does up to the end of a segment that lies far enough ahead."""
        frame = self._go_to_start(seed)
        ahead = self._segment_start + min(SUCCESS_STEPS, (len(self._earned) - 1) // 2)
        goal = next((end for end in self._segment_ends if end >= ahead and end > self._segment_start), None)
        self._owed = None if goal is None else float(self._earned[goal] - self._earned[self._segment_start])
        self.measures = {} if goal is None else {SUCCESS: False}
        return frame

    def _go_to_start(self, seed: int | None) -> Frame:
        if seed is not None:
            self.env.reset(seed)  # for its sticky actions
        elif self._last and self._last.life_lost:
            draw = self._random.random()
            if draw < _RETRY_PROBABILITY and self._trail[1:]:
                # From any point of the trail but the last, where the life may already have been forfeit.
                self._trail = self._trail[: self._random.integers(1, len(self._trail))]
                fields, self._segment_start, self._steps_left = self._trail[-1]
                return restart(self.env, Snapshot(**fields))
            if draw > 1 - _PLAY_ON_PROBABILITY and not self._last.terminated:
                self._trail = []
                self._begin_segment(
                    max(end for end in (0, *self._segment_ends) if end <= self._segment_start)
                )
                return self._last.frame
        (route, step, snapshot), self._trail = self._points[int(self._random.integers(len(self._points)))], []
        if route != self._route:
            self._take_route(route)
        self._begin_segment(step)
        return restart(self.env, snapshot)

    def step(self, action: Any) -> Step:
        self._last = step = self.env.step(action)
        self._steps_left -= 1
        if step.reward > 0:
            self._begin_segment(self._segment_end())
        if self._owed is not None:
            # Where the route earns nothing more, its end is the goal.
            has_arrived = step.reward > 0 if self._owed else step.terminated and not step.life_lost
            self._owed -= max(step.reward, 0)
            if has_arrived and self._owed <= 1e-6:
                self.measures, self._owed = {SUCCESS: True}, None
        terminated = step.terminated or step.life_lost
        if (
            self._steps_left % TRAIL_EVERY_STEPS == 0
            and not terminated
            and (state := self.env.emulator_state())
        ):
            point = (Snapshot(state).as_start(step.frame).fields(), self._segment_start, self._steps_left)
            self._trail = [*self._trail, point][-TRAIL_POINTS:]
        return step._replace(terminated=terminated, truncated=step.truncated or self._steps_left <= 0)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "random": json.dumps(self._random.bit_generator.state),
            "route": self._route,
            "segment_start": self._segment_start,
            "steps_left": self._steps_left,
            "trail": self._trail,
            "owed": self._owed,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """In a branch that adds the route, the episode in progress ends with its next step."""
        if "segment_start" in state:
            super().load_state_dict(state)
            self._segment_start, self._steps_left = state["segment_start"], state["steps_left"]
            self._owed = state["owed"]
            if any(point.route == state["route"] for point in self._points):  # a branch may have other routes
                self._take_route(state["route"])
            self._trail, self._random.bit_generator.state = state["trail"], json.loads(state["random"])

    def _take_route(self, route: int) -> None:
        self._route, rewards = route, self._rewards[route]
        self._earned = np.cumsum([0, *np.maximum(rewards, 0)])  # by the route, after each number of steps
        paid = [step for step, reward in enumerate(rewards, start=1) if reward > 0]
        self._segment_ends = sorted({*paid, len(rewards)})

    def _begin_segment(self, step: int) -> None:
        self._segment_start = step
        self._steps_left = int(_SLACK * (self._segment_end() - step)) + _SPARE_STEPS

    def _segment_end(self) -> int:
        """Past the route's end, a segment has only the spare steps."""
        following = bisect_right(self._segment_ends, self._segment_start)
        return self._segment_ends[following] if following < len(self._segment_ends) else self._segment_start


def restart(env: Environment, snapshot: Snapshot) -> Frame:
    try:
        with generators.keeping_globals():  # the worker's other environments may draw from them
            env.restore(snapshot)
    except NotRestorable as error:
        raise BadInput(
            f"its episodes cannot restart along a route, as {error}. Draw all randomness from "
            "`self.np_random`, from `reset` on"
        ) from error
    return unpack_frame(snapshot.frame, env.spec.shapes)
