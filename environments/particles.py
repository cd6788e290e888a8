"""The search's worker. It owns one environment, and plays particles in it, one after the other.

A particle starts at a restored state and plays random, repeated actions for a fixed number of steps. When
it loses a life or its episode ends, it backs away to one of its own earlier states and tries again. What it
does depends on its start alone. The messages are builtins and arrays: see environments/user_modules.py.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from rnd.environments.contract import EnvSettings, Frame, Step, copy_frame
from rnd.environments.episodes import PLACE
from rnd.environments.restoring import (
    Action,
    RestorableGame,
    RestorableGym,
    checksum,
    make_restorable,
    random_action,
)
from rnd.environments.worker import blaming, close_or_warn, import_its_modules
from rnd.util.child import Heartbeat
from rnd.util.errors import RunFailed

# A power of two, as the periods of most animations are: the samples then show fewer of their phases.
SAMPLE_EVERY_STEPS = 4
_DOOMED_STEPS = 5  # a fall or a blow costs the life only some steps later
_RETURNS_TO_A_STATE = 2  # a particle that dies so often after one backs away further
_REPEAT_PROBABILITY, _KEEP_GOING_PROBABILITY = 0.85, 0.5


class State(NamedTuple):
    """Where a route ends."""

    frame: Frame
    snapshot: bytes  # empty where the route has to be replayed
    length: int  # of the route, in steps
    score: float
    gain: float  # the sum of the positive rewards alone


class Start(NamedTuple):
    seed: int
    state: tuple  # the fields of a State
    route: tuple[Action, ...]  # all its actions, or beside a snapshot the last


class Flight(NamedTuple):
    """What a particle found. All actions count from its start."""

    actions: list[Action]  # of the path that it survived
    states: list[tuple]  # the fields of the States that were sampled along that path
    doomed: list[tuple]  # of those that it backed away from
    finishes: list[tuple[float, tuple[Action, ...]]]  # the score and actions wherever a route may end
    deaths: int
    deaths_at_start: int  # those that took it all the way back
    places: list[tuple[int, int, int]]  # for the logs, after each step, in a game with rooms
    pictures: dict[int, np.ndarray]  # for the logs, the image after some steps, by their index


@dataclass
class _Foothold:
    state: State
    returns: int = 0


class _Particle:
    def __init__(self, env: RestorableGame | RestorableGym, start: Start, most_steps: int) -> None:
        self._env, self._route, self._most_steps = env, start.route, most_steps
        self._rng, self._now = np.random.default_rng(start.seed), State(*start.state)
        self._path, self._must_restore = [_Foothold(self._now)], True
        self._flight = Flight([], [], [], [], 0, 0, [], {})
        self._held: Action | None = None
        if start.route and self._rng.random() < _KEEP_GOING_PROBABILITY:
            self._held = start.route[-1]
        # Outside Atari a step may be a whole move, such as a turn on a grid, so half never repeat one.
        repeats = isinstance(env, RestorableGame) or self._rng.random() < 0.5
        self._repeat_probability = _REPEAT_PROBABILITY * repeats

    def fly(self, steps: int, heartbeat: Heartbeat) -> Flight:
        deaths = 0
        for index in range(steps):
            heartbeat()
            step = self._step()
            has_ended = step.terminated or step.truncated or self._now.length >= self._most_steps
            # Where steps cost points, a route that stops early would beat one that arrives.
            if step.reward > 0 or has_ended or (self._now.length == 1 and step.reward == 0):
                self._flight.finishes.append((self._now.score, tuple(self._flight.actions)))
            if has_ended or step.life_lost:
                deaths += 1
                self._back_away()
            elif self._now.length % SAMPLE_EVERY_STEPS == 0:
                self._sample(index)
        states = [tuple(foothold.state) for foothold in self._path[1:]]
        return self._flight._replace(states=states, deaths=deaths, deaths_at_start=self._path[0].returns)

    def _step(self) -> Step:
        env, now = self._env, self._now
        if self._must_restore:
            route = () if now.snapshot else (*self._route, *self._flight.actions)
            env.restore(now.snapshot, route, checksum(now.frame))
        elif self._rng.random() >= self._repeat_probability:
            self._held = None
        if self._held is None or not env.allows(self._held):
            self._held = random_action(env.spec, now.frame, self._rng)
        step, self._must_restore = env.step(self._held), False
        if not math.isfinite(step.reward):
            raise RunFailed(f"its reward is {step.reward}, so routes cannot be compared")
        self._flight.actions.append(self._held)
        if place := step.info.get(PLACE):
            self._flight.places.append(tuple(place))
        gain = now.gain + max(step.reward, 0)
        self._now = State(step.frame, b"", now.length + 1, now.score + step.reward, gain)
        return step

    def _sample(self, index: int) -> None:
        frame = copy_frame(self._now.frame)
        self._path.append(_Foothold(self._now._replace(frame=frame, snapshot=self._env.snapshot())))
        if self._env.spec.has_positions:
            self._flight.pictures[index] = frame["image"]

    def _back_away(self) -> None:
        path, last_safe = self._path, self._now.length - _DOOMED_STEPS
        while path[1:] and (path[-1].state.length > last_safe or path[-1].returns == _RETURNS_TO_A_STATE):
            self._flight.doomed.append(tuple(path.pop().state))
        path[-1].returns += 1
        self._now, self._held, self._must_restore = path[-1].state, None, True
        del self._flight.actions[self._now.length - path[0].state.length :]


class ParticleWorker:
    def __init__(self, heartbeat: Heartbeat, settings: EnvSettings) -> None:
        cv2.setNumThreads(0)
        self._heartbeat, self._most_steps = heartbeat, settings.max_steps_per_episode
        self._name = f"EnvName {settings.env_name}"
        with blaming(lambda: self._name):
            import_its_modules(settings)
            self._env = make_restorable(settings, heartbeat)

    def first_frame(self) -> Frame:
        return self._env.first_frame

    def fingerprint(self) -> int:
        """Of how a new Gymnasium environment played. Every process must get the same."""
        assert isinstance(self._env, RestorableGym)
        return self._env.fingerprint

    def play(self, starts: list[tuple], steps: int) -> list[tuple[Any, ...]]:
        """From the fields of each Start, the fields of its Flight."""
        with blaming(lambda: self._name):
            particles = (_Particle(self._env, Start(*start), self._most_steps) for start in starts)
            return [tuple(particle.fly(steps, self._heartbeat)) for particle in particles]

    def close(self) -> None:
        close_or_warn(self._env, self._name)
