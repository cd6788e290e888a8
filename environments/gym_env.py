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
from gymnasium import spaces

from rnd.environments import generators
from rnd.environments.actions import MASK, DiscreteActions, action_writer
from rnd.environments.contract import Choice, EnvSettings, EnvSpec, Step
from rnd.environments.frames import Frame
from rnd.environments.making import layers, make_gymnasium
from rnd.environments.observations import ObservationReader, as_array, describe_parts, in_order
from rnd.environments.registration import describe_registration
from rnd.util.errors import BadInput

_RESET_API = "reset(seed=None, options=None) must return (observation, info), as Gymnasium's API has it"
_STEP_API = "step() must return (observation, reward, terminated, truncated, info)"
_LOST_MOMENTS = (
    "the moments of NormalizeObservation are not saved, so after a resume and in an evaluation the policy "
    "sees other inputs. Leave it out: the trainer standardizes observations itself"
)


class Codec:
    """Translates an environment's observations into frames, and the policy's choices into its actions."""

    def __init__(self, env: gymnasium.Env, settings: EnvSettings) -> None:
        for name in ("observation_space", "action_space"):
            if not isinstance(space := getattr(env, name, None), gymnasium.Space):
                raise BadInput(f"its {name} must be a gymnasium.Space, and is {space!r:.60}")
        trained_on = settings.trained_on or {}
        taken = in_order(env.action_space, "action", trained_on.get("parts", ()))
        seen = in_order(env.observation_space, "observation", trained_on.get("parts", ()))
        self.action = action_writer(taken)
        self.masks = (
            self.action if settings.use_action_masks and isinstance(self.action, DiscreteActions) else None
        )
        if settings.use_action_masks and not self.masks:
            raise BadInput(f"UseActionMasks is for discrete actions, and its are {env.action_space}")
        if self.masks and isinstance(seen, spaces.Dict):
            seen = spaces.Dict([(key, part) for key, part in seen.items() if key != MASK])
        arguments = (seen, settings.image_height, settings.image_width)
        self._read = read = ObservationReader(*arguments)
        if "vector" in (shapes := trained_on.get("shapes", {})) and not self.masks:
            with suppress(BadInput):  # networks may have been built for a stack of pictures as numbers
                flat = ObservationReader(*arguments, flat_stacks=True)
                self._read = read = flat if [*flat.shapes.get("vector", ())] == shapes["vector"] else read
        vector = {"vector": (read.shapes.get("vector", (0,))[0] + self.action.outputs,)} if self.masks else {}
        normalizes = any(isinstance(layer, gymnasium.wrappers.NormalizeObservation) for layer in layers(env))
        self.spec = EnvSpec(
            read.shapes | vector,
            self.action.outputs,
            frames_per_step=1,
            notes=tuple(read.notes),
            faults=(_LOST_MOMENTS,) * normalizes,
            grids=tuple(read.grids),
            parts=(*describe_parts(seen, "observation"), *describe_parts(taken, "action")),
            continuous=self.action.continuous,
            components=self.action.components,
            choices=self.action.choices,
            masked=settings.use_action_masks,
        )

    def frame(self, observation: Any, info: Any = None, is_final: bool = False) -> Frame:
        """With UseActionMasks, its vector ends with the mask. An episode's final one needs none."""
        frame = self._read(observation)
        if self.masks:
            try:
                mask = self.masks.mask(_given_mask(observation, info))
            except BadInput:
                if not is_final:
                    raise
                mask = np.ones(self.masks.outputs, np.float32)
            frame["vector"] = np.concatenate([frame["vector"], mask]) if "vector" in frame else mask
        return frame

    def allows(self, frame: Frame, choice: Choice) -> bool:
        return not self.masks or self.masks.allows(frame["vector"][-self.masks.outputs :], choice)

    def any_choice(self, frame: Frame) -> Choice:
        if self.masks:
            return self.masks.first_allowed(frame["vector"][-self.masks.outputs :])
        return np.zeros(self.spec.action_shape, self.spec.action_dtype).tolist()


def _given_mask(observation: Any, info: Any) -> Any:
    for holder in (observation, info):
        if isinstance(holder, dict) and MASK in holder:
            return holder[MASK]
    raise BadInput(
        f"UseActionMasks needs the key {MASK} in the observation, or in the info of reset() and step()"
    )


class GymEnv:
    def __init__(self, settings: EnvSettings, renders: bool = False) -> None:
        if renders:
            draw_without_a_screen()
        self._task_rewards: list[Any] | None = [] if settings.env_wrappers else None
        self.env = env = make_gymnasium(settings, "rgb_array" if renders else None, self._task_rewards)
        self._frame: Frame = {}
        try:
            self._codec = Codec(env, settings)
        except BadInput:
            env.close()
            raise
        self.spec = dataclasses.replace(
            self._codec.spec,
            renders="rgb_array" in env.metadata.get("render_modes", ()),
            registration=describe_registration(env),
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
        self._frame = self._codec.frame(*result)
        return self._frame

    def step(self, action: Choice) -> Step:
        if paid := self._task_rewards:
            paid.clear()
        try:
            result = self.env.step(self._codec.action(action))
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
        self._frame = self._codec.frame(observation, info, terminated or truncated)
        info = info if isinstance(info, dict) else {}
        own = None if paid is None else _total(paid)
        return Step(self._frame, one_number(reward, "reward"), terminated, truncated, False, info, None, own)

    def allows(self, action: Choice) -> bool:
        return self._codec.allows(self._frame, action)

    def any_choice(self) -> Choice:
        return self._codec.any_choice(self._frame)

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
