"""Snapshots of a Gymnasium or PettingZoo environment: what began the episode, and the actions since.

Loading one plays the episode again, and checks that it arrives where it was.
"""

import math
import zlib
from collections.abc import Callable
from typing import Any

from rnd.environments import generators
from rnd.environments.contract import Frame, Step, UnreadableSnapshot
from rnd.environments.gym_env import GymEnv
from rnd.environments.multi_agent.parallel_env import ParallelEnvironment
from rnd.environments.user_modules import describe_error

MAX_STEPS, MAX_NUMBERS = 10_000, 200_000  # in one episode's actions, which are copied at every update


class Replayable:
    """The environment, with a record of its episode."""

    def __init__(self, environment: GymEnv | ParallelEnvironment) -> None:
        self._environment, self.spec = environment, environment.spec
        self.render, self.close = environment.render, environment.close
        self.any_choice, self.allows = environment.any_choice, environment.allows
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
        self._frame = self._environment.reset(seed)
        if seed is not None:  # this is where many make their generators
            self._generators = self._environment.own_generators()
        return self._frame

    def step(self, action: Any) -> Step:
        step = self._environment.step(action)
        self._frame, self._score = step.frame, self._score + step.reward
        if len(self._actions) <= self._most_steps:
            self._actions.append(action)
        return step

    def state_dict(self) -> dict[str, Any]:
        if len(self._actions) > self._most_steps:
            return {"obstacle": f"an episode is past the {self._most_steps:,} steps that are replayed"}
        return {
            "seed": self._seed,
            "is_first": self._is_first,
            "generators": generators.as_text(self._states),
            "actions": self._actions.copy(),
            "checksum": self._checksum(),
        }

    def load_state_dict(self, state: dict[str, Any], on_step: Callable[[], object]) -> None:
        try:
            arrived = self._replay(state, on_step) and self._checksum() == state["checksum"]
        except Exception as error:  # where it has gone another way, a recorded action may be illegal
            raise UnreadableSnapshot(f"replaying an episode raised {describe_error(error)}") from error
        if not arrived:
            raise UnreadableSnapshot("the same actions did not lead to the same observation and score again")

    def _replay(self, state: dict[str, Any], on_step: Callable[[], object]) -> bool:
        if not state["is_first"]:  # a seeded reset may set more than the generators, such as the level
            self.reset(state["seed"])
        self._generators.restore(state["generators"])
        self.reset(state["seed"] if state["is_first"] else None)
        for action in state["actions"]:
            on_step()
            if not self.allows(action) or (step := self.step(action)).terminated or step.truncated:
                return False
        return True

    def _begin(self, is_first: bool) -> None:
        self._is_first, self._states = is_first, self._generators.save()
        self._actions, self._score = [], 0.0

    def _checksum(self) -> int:
        """Of the observation, the score and the environment's generators. Spaces may be shared."""
        rest = generators.as_text([self._score, self._generators.save(spaces=False)]).encode()
        return zlib.crc32(b"".join(part.tobytes() for part in self._frame.values()) + rest)
