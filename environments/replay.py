"""The way back in a Gymnasium or PettingZoo environment: playing the episode again, and checking the end."""

import math
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rnd.environments import generators
from rnd.environments.contract import Step
from rnd.environments.copies import COPY_EVERY_STEPS, Copies
from rnd.environments.frames import Frame, pack_frame
from rnd.environments.gym_env import GymEnv
from rnd.environments.multi_agent.parallel_env import ParallelEnvironment
from rnd.environments.snapshot import NotRestorable, Snapshot
from rnd.environments.user_modules import describe_error

MAX_STEPS, MAX_NUMBERS = 10_000, 200_000  # in one episode's actions, which are copied at every update


class Replayable:
    """The environment, with a record of its episode.

    Attributes:
        copies: if set, a replay begins at the latest of them that is on its way.
    """

    def __init__(self, environment: GymEnv | ParallelEnvironment, heartbeat: Callable[[], None]) -> None:
        self._original = self.inner = environment
        self.spec, self.heartbeat, self.close = environment.spec, heartbeat, environment.close
        self.copies: Copies | None = None
        numbers = sum(math.prod(own.action_shape) for own in self.spec.agents.values() or [self.spec])
        self._most_steps = min(MAX_STEPS, MAX_NUMBERS // numbers)
        self._seed: int | None = None  # of the last reset that had one
        self._frame: Frame = {}
        self._actions: list[Any] = []
        self._score = 0.0
        self._generators = environment.own_generators()
        self._begin(is_first=True)

    def reset(self, seed: int | None = None) -> Frame:
        self._seed = self._seed if seed is None else seed
        self._begin(is_first=seed is not None)
        self._frame = self.inner.reset(seed)
        if seed is not None:  # this is where many make their generators
            self._generators = self.inner.own_generators()
        return self._frame

    def step(self, action: Any) -> Step:
        self.heartbeat()
        step = self.inner.step(action)
        self._frame, self._score = step.frame, self._score + step.reward
        if len(self._actions) <= self._most_steps:
            self._actions.append(action)
        return step

    def allows(self, action: Any) -> bool:
        return self.inner.allows(action)

    def any_choice(self) -> Any:
        return self.inner.any_choice()

    def render(self) -> Any:
        return self.inner.render()

    def emulator_state(self) -> bytes:
        return b""

    def snapshot(self) -> Snapshot:
        if len(self._actions) > self._most_steps:
            raise NotRestorable(f"an episode is past the {self._most_steps:,} steps that are replayed")
        beginning = (generators.as_text(self._states), self._seed, self._is_first)
        return Snapshot(b"", *beginning, tuple(self._actions), checksum=self._checksum())

    def restore(self, snapshot: Snapshot) -> None:
        if self.copies is not None:
            with suppress(Exception):
                if self._replay(snapshot):
                    return
            self.copies = None  # some fault of a copy shows only late in an episode
        try:
            arrived = self._replay(snapshot)
        except Exception as error:  # where it has gone another way, a recorded action may be illegal
            raise NotRestorable(f"replaying an episode raised {describe_error(error)}") from error
        if not arrived:
            raise NotRestorable("the same actions did not lead to the same observation and score again")

    def _replay(self, snapshot: Snapshot) -> bool:
        actions, done = snapshot.actions, self._go_near(snapshot)
        for length, action in enumerate(actions[done:], start=done + 1):
            if not self.allows(action) or (step := self.step(action)).terminated or step.truncated:
                return False
            if self.copies is not None and length == len(actions) - len(actions) % COPY_EVERY_STEPS:
                self.copies.keep(actions[:length], (self.inner, self._frame, self._score))
        shows_the_same = not snapshot.frame or snapshot.frame == pack_frame(self._frame)
        return shows_the_same and (snapshot.checksum is None or snapshot.checksum == self._checksum())

    def _go_near(self, snapshot: Snapshot) -> int:
        """To a copy, or else to the episode's beginning. Returns how many of the actions lie behind it."""
        if self.copies is not None and (found := self.copies.latest_along(snapshot.actions)):
            done, (self.inner, self._frame, self._score) = found
            self._actions, self._generators = list(snapshot.actions[:done]), self.inner.own_generators()
            return done
        if self.inner is not self._original:
            self.inner, self._generators = self._original, self._original.own_generators()
        if not snapshot.is_first:  # a seeded reset may set more than the generators, such as the level
            self.reset(snapshot.seed)
        self._generators.restore(snapshot.generators or "{}")
        self.reset(snapshot.seed if snapshot.is_first else None)
        return 0

    def _begin(self, is_first: bool) -> None:
        self._is_first, self._states = is_first, self._generators.save()
        self._actions, self._score = [], 0.0

    def _checksum(self) -> int:
        """Of the observation, the score and the environment's generators. Spaces may be shared."""
        rest = generators.as_text([self._score, self._generators.save(spaces=False)]).encode()
        return zlib.crc32(pack_frame(self._frame) + rest)
