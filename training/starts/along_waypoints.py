"""Episodes that are paid for following a route's waypoints. This runs in the workers, without torch.

A **failure** is a lost life, a reward that is not the route's next, or a long time without progress. Most
episodes begin shortly before the last failure, since a score from the reset is a product over all hazards.
"""

import json
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from rnd.environments.atari_env import AtariEnv
from rnd.environments.contract import Environment, Step
from rnd.environments.frames import Frame
from rnd.environments.snapshot import Snapshot
from rnd.environments.starts import Starts
from rnd.training.starts.along_route import (
    SUCCESS,
    SUCCESS_STEPS,
    TRAIL_EVERY_STEPS,
    TRAIL_POINTS,
    Point,
    restart,
)
from rnd.training.starts.waypoints import Waypoints
from rnd.util.seeds import derive_seed

TENTH = "demonstration/tenth_{}"
WAYPOINT_PAY, REWARD_PAY, DEATH_PAY = 0.04, 0.3, -0.7
PATIENCE_STEPS = 64
_WINDOW = 24  # waypoints that may be skipped
_LOST_STEPS, _LOST_WAYPOINTS = 50, 300  # for so long after a failure, the player may turn up so far back
_ONE_FROM_RESET_IN = 8
# Where the episode after a failure begins. Playing on shows what a game from the reset comes to: fewer lives.
_AFTER_FAILURE = {"own trail": 0.35, "just before": 0.25, "play on": 0.2, "anywhere": 0.2}
_JUST_BEFORE, _WELL_PAST = 32, 16  # waypoints, from a failure
_REPEAT_PROBABILITY = 0.6  # of beginning a retry again once it is well past


@dataclass
class _Place:
    """Numbers of waypoints."""

    at: int = 0
    reached: int = 0  # the furthest in this game
    record: int = 0  # the furthest in this life
    lost_steps: int = 0  # that are left of _LOST_STEPS


@dataclass
class _Episode:
    first: int = 0  # waypoint
    steps: int = 0
    idle_steps: int = 0
    is_retry: bool = False
    goal: int | None = None  # where a retry may end
    trail: list[tuple[dict[str, Any], dict[str, int]]] = field(
        default_factory=list
    )  # of Snapshots and _Places
    start: tuple[dict[str, Any], dict[str, int]] | None = None


def along_waypoints(
    waypoints: Waypoints,
    points: list[Point],
    rewards: Sequence[float],
    seed: int,
    env: Environment,
    number: int,
) -> Starts:
    """With the first four arguments given, it is a MakeStarts."""
    if number % _ONE_FROM_RESET_IN:
        return WaypointRestarts(env, waypoints, rewards, points, derive_seed(seed, "restarts", number))
    return WaypointRewards(env, waypoints, rewards)


class WaypointRewards(Starts):
    """Whole games from the reset, with the game's scores. A reward off the route counts as a lost life."""

    env: AtariEnv

    def __init__(self, env: Environment, waypoints: Waypoints, rewards: Sequence[float]) -> None:
        super().__init__(env)
        self._waypoints, self._place, self._episode = waypoints, _Place(), _Episode()
        self._rewards = np.array([0, *rewards])[waypoints.steps]  # on arriving at each
        self._paid = [0, *np.flatnonzero(self._rewards > 0).tolist(), len(self._rewards)]
        self._last, self._has_failed = len(self._rewards) - 1, False

    def begin(self, seed: int | None = None) -> Frame:
        self._place, self._episode = _Place(), _Episode()
        return super().begin(seed)

    def step(self, action: Any) -> Step:
        step, episode, pay = self.env.step(action), self._episode, 0.0
        is_fatal, episode.idle_steps = step.life_lost, episode.idle_steps + 1
        if self._place.reached < self._last:
            pay = self._collect(step.reward) if step.reward > 0 else self._advance(step.frame)
            is_fatal |= step.reward > 0 and not pay
        self._has_failed = is_fatal or episode.idle_steps > PATIENCE_STEPS
        if self._has_failed:
            self._place.lost_steps, episode.idle_steps = _LOST_STEPS, 0
        return step._replace(
            reward=DEATH_PAY if is_fatal else pay, task_reward=step.points, life_lost=is_fatal
        )

    def _next_paid(self) -> int:
        """The waypoint of the route's next reward, which cannot be passed without it."""
        return self._paid[bisect_right(self._paid, self._place.reached)]

    def _collect(self, reward: float) -> float:
        paid = self._next_paid()
        if paid > min(self._place.reached + _WINDOW, self._last) or reward != self._rewards[paid]:
            return 0.0
        self._place, self._episode.idle_steps = _Place(paid, paid, paid), 0
        return REWARD_PAY

    def _advance(self, frame: Frame) -> float:
        """A step back costs what a step forward pays, so that going to and fro earns nothing."""
        place = self._place
        first = max(place.at - _WINDOW, self._paid[bisect_right(self._paid, place.at) - 1])
        end = place.reached + _WINDOW + 1
        if place.lost_steps:  # a new life may also begin further on, as it does after the first key
            first = max(0, place.reached - _LOST_WAYPOINTS)
            end = max(end, self._waypoints.next_screen(place.reached))
            place.lost_steps, place.record = place.lost_steps - 1, place.at
        among = range(first, min(end, self._next_paid()))
        if (found := self._waypoints.furthest_at(self.env, frame, among)) is None:
            return 0.0
        if found > place.record:
            place.record, place.reached, self._episode.idle_steps = found, max(found, place.reached), 0
        gained, place.at = found - place.at, found
        return WAYPOINT_PAY * gained if abs(gained) <= _WINDOW else 0.0

    def state_dict(self) -> dict[str, Any]:
        own = {"last": self._last, "place": asdict(self._place), "episode": asdict(self._episode)}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if state.get("last") == self._last:  # a branch may have another route, or none
            self._place, self._episode = _Place(**state["place"]), _Episode(**state["episode"])


class WaypointRestarts(WaypointRewards):
    """Episodes that begin along the route, and end with a failure or with the route."""

    def __init__(
        self, env: Environment, waypoints: Waypoints, rewards: Sequence[float], points: list[Point], seed: int
    ) -> None:
        super().__init__(env, waypoints, rewards)
        numbers = {step: number for number, step in enumerate(waypoints.steps[:-1].tolist())}
        self._points = [
            (each.snapshot.fields(), numbers[each.step]) for each in points if each.step in numbers
        ]
        self._random, self.measures = np.random.default_rng(seed), {}
        self._ending: Step | None = None

    def begin(self, seed: int | None = None) -> Frame:
        before, ending, self.measures = self._episode, self._ending, {}
        failed_at, points, way = self._place.reached, self._points, "anywhere"
        if seed is not None:
            self.env.reset(seed)  # for its sticky actions
        elif ending and ending.truncated and before.start:
            return self._restart(before.start, before.goal)
        elif ending and self._has_failed:
            way = self._random.choice(list(_AFTER_FAILURE), p=list(_AFTER_FAILURE.values()))
        if way == "own trail" and before.trail[1:]:  # not its last point, where the life may be forfeit
            return self._restart(
                before.trail[self._random.integers(len(before.trail) - 1)], failed_at + _WELL_PAST
            )
        if way == "play on" and ending and ending.life_lost and not ending.terminated:
            self._episode = _Episode(failed_at, is_retry=True)
            return ending.frame
        near = (
            [each for each in points if 0 <= failed_at - each[1] <= _JUST_BEFORE] if way != "anywhere" else []
        )
        fields, number = (near or points)[self._random.integers(len(near or points))]
        return self._restart(
            (fields, asdict(_Place(number, number, number))), failed_at + _WELL_PAST if near else None
        )

    def _restart(self, start: tuple[dict[str, Any], dict[str, int]], goal: int | None) -> Frame:
        self._place = _Place(**start[1])
        self._episode = _Episode(
            self._place.reached, is_retry=goal is not None, goal=goal, trail=[start], start=start
        )
        return restart(self.env, Snapshot(**start[0]))

    def step(self, action: Any) -> Step:
        lives = self.env.ale.lives()
        step, episode, reached = super().step(action), self._episode, self._place.reached
        has_failed, repeats, episode.steps = self._has_failed, False, episode.steps + 1
        if episode.goal is not None and reached >= episode.goal and not has_failed:
            repeats = self._random.random() < _REPEAT_PROBABILITY
            episode.goal = episode.goal if repeats else None
        self._ending = step._replace(life_lost=self.env.ale.lives() < lives, truncated=repeats)
        terminated = step.terminated or step.life_lost or reached == self._last
        if terminated or has_failed or repeats:
            self.measures = self._measure(has_failed)
        elif episode.steps % TRAIL_EVERY_STEPS == 0:
            fields = Snapshot(self.env.emulator_state()).as_start(step.frame).fields()
            episode.trail = [*episode.trail, (fields, asdict(self._place))][-TRAIL_POINTS:]
        return step._replace(terminated=terminated, truncated=has_failed or repeats)

    def _measure(self, has_failed: bool) -> dict[str, float]:
        """A retry says nothing of the tenth that it began in, as it was chosen for failing."""
        episode, reached = self._episode, self._place.reached
        first, last = 10 * episode.first // self._last + episode.is_retry, 10 * reached // self._last
        measures = {TENTH.format(tenth + 1): float(tenth < last) for tenth in range(first, last + has_failed)}
        went_far = reached >= min(episode.first + SUCCESS_STEPS, self._last)
        return measures | ({} if episode.is_retry else {SUCCESS: float(went_far)})

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"random": json.dumps(self._random.bit_generator.state)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """An episode that began at the reset would be cut short here, so it is not scored."""
        if "random" in state:
            super().load_state_dict(state)
            self._random.bit_generator.state = json.loads(state["random"])
