"""Any Gymnasium environment behind our contract. environments/replay.py adds the snapshots."""

import dataclasses
import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np

from rnd.environments import generators
from rnd.environments.codec import Codec
from rnd.environments.contract import Choice, EnvSettings, Position, Step
from rnd.environments.episodes import read_positions
from rnd.environments.frames import Frame
from rnd.environments.making import layers, make_gymnasium
from rnd.environments.observations import as_array
from rnd.environments.registration import describe_registration
from rnd.util.errors import BadInput

_RESET_API = "reset(seed=None, options=None) must return (observation, info), as Gymnasium's API has it"
_STEP_API = "step() must return (observation, reward, terminated, truncated, info)"


class GymEnv:
    def __init__(self, settings: EnvSettings, renders: bool = False) -> None:
        if renders:
            draw_without_a_screen()
        self._task_rewards: list[Any] | None = [] if settings.env_wrappers else None
        self.env = env = make_gymnasium(settings, "rgb_array" if renders else None, self._task_rewards)
        self._frame: Frame = {}
        try:
            self.codec = Codec(env, settings)
        except BadInput:
            env.close()
            raise
        self.spec = dataclasses.replace(
            self.codec.spec,
            renders="rgb_array" in env.metadata.get("render_modes", ()),
            registration=describe_registration(env),
            position_keys=tuple(settings.position_keys),
        )

    def reset(self, seed: int | None = None) -> Frame:
        if seed is not None:
            generators.seed_around(generators.spaces_of(layers(self.env)), seed)
        try:
            result = self.env.reset(seed=seed)
        except TypeError as error:
            if re.search("unexpected keyword argument '(seed|options)'", str(error)):
                raise BadInput(f"{error}. {_RESET_API}") from error
            raise
        if not (isinstance(result, tuple) and len(result) == 2):
            raise BadInput(_RESET_API)
        self._frame = self.codec.frame(*result)
        return self._frame

    def step(self, action: Choice) -> Step:
        if paid := self._task_rewards:
            paid.clear()
        try:
            result = self.env.step(self.codec.action(action))
        except ValueError as error:
            if "(expected 5, got 4)" in str(error):  # Gymnasium's TimeLimit unpacks the result before us
                raise BadInput(_STEP_API) from error
            raise
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise BadInput(_STEP_API)
        observation, reward, terminated, truncated, info = result
        if terminated is not False or truncated is not False:
            terminated = terminated is not None and bool(one_number(terminated, "terminated"))
            truncated = truncated is not None and bool(one_number(truncated, "truncated"))
        self._frame = self.codec.frame(observation, info, terminated or truncated)
        info = info if isinstance(info, dict) else {}
        own = None if paid is None else _total(paid)
        keys = self.spec.position_keys
        position = Position(*read_positions(info, keys, 1)[0].tolist()) if keys else None
        return Step(
            self._frame, one_number(reward, "reward"), terminated, truncated, False, info, position, own
        )

    def allows(self, action: Choice) -> bool:
        return self.codec.allows(self._frame, action)

    def any_choice(self) -> Choice:
        return self.codec.any_choice(self._frame)

    def own_generators(self) -> generators.OwnGenerators:
        return generators.OwnGenerators.of(self.env)

    def render(self) -> np.ndarray:
        return screen_of(self.env.render if self.env.render_mode == "rgb_array" else None, self._frame)

    def close(self) -> None:
        self.env.close()


def _total(rewards: list[Any]) -> float | None:
    """None where only a wrapper makes a finite number of them, as of a reward with several objectives."""
    with suppress(BadInput):
        total = sum((one_number(reward, "reward") for reward in rewards), 0.0)
        return total if math.isfinite(total) else None
    return None


def draw_without_a_screen() -> None:
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        os.environ.setdefault(driver, "dummy")


def screen_of(render: Callable[[], Any] | None, frame: Frame) -> np.ndarray:
    """The environment's own picture, or else the image that the agent sees."""
    if render:
        try:
            screen = np.array(render(), np.uint8, ndmin=2)
        except gymnasium.error.DependencyNotInstalled as error:
            raise BadInput(f"it cannot draw a video: {error}") from error
    elif "image" in frame:
        screen = np.moveaxis(frame["image"], 0, -1)
    else:
        raise BadInput("a video needs the render mode rgb_array or an image observation, and it has neither")
    screen = np.atleast_3d(screen)
    return np.ascontiguousarray(screen[..., [0, 1, 2] if screen.shape[2] >= 3 else [0, 0, 0]])


def one_number(value: Any, name: str) -> float:
    """What `step` returned as `name`: a number of any library, or an array or a list of one."""
    if isinstance(value, float):  # the usual case, at every step
        return float(value)
    with suppress(TypeError, ValueError, OverflowError):
        number = value if isinstance(value, int) else as_array(value).item()
        if not isinstance(number, str | bytes):
            return float(number)
    raise BadInput(f"step() returned {value!r:.60} as its {name}, which must be one number")
