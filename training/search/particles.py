"""The search's particles. They run in its workers, one after the other on one environment, without torch.

A particle starts at a restored state and plays random, repeated actions for a fixed number of steps. When
it loses a life or its episode ends, it backs away to one of its own earlier states and tries again. What it
does depends on its start alone.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rnd.environments.actions import random_action
from rnd.environments.atari_env import AtariEnv
from rnd.environments.contract import Choice, Environment, EnvSettings, Step
from rnd.environments.copies import try_copies
from rnd.environments.frames import Frame, copy_frame, pack_frame
from rnd.environments.gym_env import GymEnv
from rnd.environments.replay import Replayable
from rnd.environments.snapshot import NotRestorable, Snapshot
from rnd.environments.starts import Starts
from rnd.training.search.playback import episode_seed
from rnd.util.errors import BadInput, RunFailed

# A power of two, as the periods of most animations are: the samples then show fewer of their phases.
SAMPLE_EVERY_STEPS = 4
NOT_REPEATABLE = (
    "it cannot be searched, as it can be neither copied nor replayed: {}. Draw all randomness from "
    "`self.np_random`, and keep no state outside the environment"
)
_NEAR_DEATH_STEPS = 5  # a fall or a blow costs the life only some steps later
_RETURNS_TO_A_STATE = 2  # a particle that dies so often after one backs away further
_REPEAT_PROBABILITIES = (0.8, 0.9, 0.97)  # each particle has one. The last crosses a room
_KEEP_GOING_PROBABILITY = 0.5


class State(NamedTuple):
    """Where a route ends."""

    frame: Frame
    emulator: bytes  # as in a Snapshot: empty where the route has to be replayed
    length: int  # of the route, in steps
    score: float
    positive_return: float  # the sum of the positive rewards alone


class Start(NamedTuple):
    seed: int
    state: State
    route: tuple[Choice, ...]  # all its actions, or beside an emulator's state the last


@dataclass
class ParticleRollout:
    """What a particle found. All actions count from its start."""

    actions: list[Choice] = field(default_factory=list)  # of the path that it survived
    states: list[State] = field(default_factory=list)  # sampled along that path
    near_death: list[State] = field(default_factory=list)  # those that it backed away from
    finishes: list[tuple[float, tuple[Choice, ...]]] = field(default_factory=list)  # where a route may end
    deaths: int = 0
    deaths_at_start: int = 0  # those that took it all the way back
    # For the logs: the position after each step, and the image after some of them, by their index.
    positions: list[tuple[Any, ...]] = field(default_factory=list)
    pictures: dict[int, np.ndarray] = field(default_factory=dict)


class Backtracking(Starts):
    """A particle's episodes: the first begins at its start, and each later one shortly before a death."""

    def __init__(self, env: Environment, settings: EnvSettings, start: Start) -> None:
        super().__init__(env)
        self._settings, self._start, self._now = settings, start, start.state
        self._returns = [0]  # how often it went back to its start, and to each of its states
        self.rollout = ParticleRollout()

    def begin(self, seed: int | None = None) -> Frame:
        now = self._now
        route = () if now.emulator else (*self._start.route, *self.rollout.actions)
        seed = episode_seed(self._settings)
        self.env.restore(Snapshot(now.emulator, seed=seed, actions=route, frame=pack_frame(now.frame)))
        return now.frame

    def step(self, action: Choice) -> Step:
        step, before, rollout = self.env.step(action), self._now, self.rollout
        if not math.isfinite(step.reward):
            raise RunFailed(f"its reward is {step.reward}, so routes cannot be compared")
        sums = (before.score + step.reward, before.positive_return + max(step.reward, 0))
        self._now = now = State(step.frame, b"", before.length + 1, *sums)
        rollout.actions.append(action)
        if step.position:
            rollout.positions.append(tuple(step.position))
        has_ended = step.terminated or step.truncated or now.length >= self._settings.max_steps_per_episode
        # Where steps cost points, a route that stops early would beat one that arrives.
        if step.reward > 0 or has_ended:
            rollout.finishes.append((now.score, tuple(rollout.actions)))
        if has_ended or step.life_lost:
            self._back_away()
            return step._replace(terminated=True)
        if now.length % SAMPLE_EVERY_STEPS == 0:
            rollout.states.append(
                now._replace(frame=copy_frame(now.frame), emulator=self.env.emulator_state())
            )
            self._returns.append(0)
            if self.env.spec.map_shape:
                rollout.pictures[len(rollout.positions) - 1] = rollout.states[-1].frame["image"]
        return step

    def _back_away(self) -> None:
        rollout, states, last_safe = self.rollout, self.rollout.states, self._now.length - _NEAR_DEATH_STEPS
        while states and (states[-1].length > last_safe or self._returns[-1] == _RETURNS_TO_A_STATE):
            rollout.near_death.append(states.pop())
            self._returns.pop()
        self._returns[-1] += 1
        self._now = states[-1] if states else self._start.state
        rollout.deaths, rollout.deaths_at_start = rollout.deaths + 1, self._returns[0]
        del rollout.actions[self._now.length - self._start.state.length :]


def prepare(env: Environment, settings: EnvSettings) -> tuple[Frame, int]:
    """Make a new environment ready. Returns its first frame, and a fingerprint that each process must get."""
    if env.spec.batched:
        raise BadInput(
            "a batch has no snapshots to restore. Search a single environment, with EnvBackend workers"
        )
    if not (isinstance(env, Replayable) and isinstance(env.inner, GymEnv)):
        return copy_frame(env.reset()), 0
    try:
        env.copies, frame, fingerprint = try_copies(env.inner, episode_seed(settings), env.heartbeat)
    except NotRestorable as error:
        raise BadInput(NOT_REPEATABLE.format(error)) from error
    return frame, fingerprint


def explore(
    env: Environment, settings: EnvSettings, starts: list[Start], steps: int
) -> list[ParticleRollout]:
    try:
        return [_play_randomly(Backtracking(env, settings, start), start, steps) for start in starts]
    except NotRestorable as error:
        raise BadInput(NOT_REPEATABLE.format(error)) from error


def _play_randomly(particle: Backtracking, start: Start, steps: int) -> ParticleRollout:
    env, rng, frame = particle.env, np.random.default_rng(start.seed), None
    held = start.route[-1] if start.route and rng.random() < _KEEP_GOING_PROBABILITY else None
    # Outside Atari a step may be a whole move, such as a turn on a grid, so half never repeat one.
    repeat_probability = rng.choice(_REPEAT_PROBABILITIES) * (isinstance(env, AtariEnv) or rng.random() < 0.5)
    for _ in range(steps):
        if frame is None:
            frame = particle.begin()
        elif rng.random() >= repeat_probability:
            held = None
        if held is None or not env.allows(held):
            held = random_action(env.spec, frame, rng)
        step = particle.step(held)
        frame, held = (None, None) if step.terminated else (step.frame, held)
    return particle.rollout
