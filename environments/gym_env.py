"""Any Gymnasium environment with discrete actions, behind our contract."""

import copy
import difflib
import math
import os
import re
from contextlib import nullcontext
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from environments import atari_ids
from environments.contract import EnvSettings, EnvSpec, Frame, Step
from environments.observations import ObservationReader
from environments.user_modules import give_way_for_good, import_user_module, user_folders
from util.errors import BadInput

MAX_ACTIONS = 10_000
_RESET_API = "reset(seed=None, options=None) must return (observation, info), as Gymnasium's API has it"
_STEP_API = "step() must return (observation, reward, terminated, truncated, info)"


class Codec:
    """Translates an environment's observations into frames, and the policy's choices into its actions."""

    def __init__(self, env: gymnasium.Env, settings: EnvSettings) -> None:
        self._actions = _list_actions(env.action_space)
        self.frame = read = ObservationReader(
            env.observation_space, settings.image_height, settings.image_width
        )
        self.spec = EnvSpec(read.shapes, len(self._actions), 1, tuple(read.notes), grids=tuple(read.grids))

    def action(self, index: int) -> Any:
        """A copy, which the environment may change."""
        return copy.copy(self._actions[index])


class GymEnv:
    """It has no snapshots: Gymnasium has no way to take one that works for every environment."""

    def __init__(self, settings: EnvSettings, for_video: bool = False) -> None:
        if ":" in settings.env_name:
            give_way_for_good()
        self._env = make_gymnasium(settings.env_name)
        if for_video and "rgb_array" in self._env.metadata.get("render_modes", ()):
            for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
                os.environ.setdefault(driver, "dummy")
            self._env.close()
            self._env = make_gymnasium(settings.env_name, render_mode="rgb_array")
        self._frame: Frame = {}
        self._codec = Codec(self._env, settings)
        self.spec = self._codec.spec

    def reset(self, seed: int | None = None) -> Frame:
        try:
            result = self._env.reset(seed=seed)
        except TypeError as error:
            if re.search("unexpected keyword argument '(seed|options)'", str(error)):
                raise BadInput(f"{error}. {_RESET_API}") from error
            raise
        if not (isinstance(result, tuple) and len(result) == 2):
            raise BadInput(_RESET_API)
        return self._codec.frame(result[0])

    def step(self, action: int) -> Step:
        try:
            result = self._env.step(self._codec.action(action))
        except ValueError as error:
            if "(expected 5, got 4)" in str(error):  # Gymnasium's TimeLimit unpacks the result before us
                raise BadInput(_STEP_API) from error
            raise
        if len(result) != 5:
            raise BadInput(_STEP_API)
        observation, reward, terminated, truncated, info = result
        reward = reward if isinstance(reward, int | float) else np.asarray(reward).item()
        self._frame = self._codec.frame(observation)
        return Step(
            self._frame,
            float(reward),
            bool(terminated),
            bool(truncated),
            info=info if isinstance(info, dict) else {},
        )

    def render(self) -> np.ndarray:
        """Its own picture, or else the image that the agent sees."""
        if self._env.render_mode == "rgb_array":
            try:
                screen = np.array(self._env.render(), np.uint8, ndmin=2)
            except gymnasium.error.DependencyNotInstalled as error:
                raise BadInput(f"it cannot draw a video: {error}") from error
        elif "image" in self._frame:
            screen = np.moveaxis(self._frame["image"], 0, -1)
        else:
            raise BadInput(
                "a video needs the render mode rgb_array or an image observation, and it has neither"
            )
        screen = np.atleast_3d(screen)
        return np.ascontiguousarray(screen[..., [0, 1, 2] if screen.shape[2] >= 3 else [0, 0, 0]])

    def state_dict(self) -> None:
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise TypeError("a Gymnasium environment has no snapshots")

    def close(self) -> None:
        self._env.close()


def make_gymnasium(env_name: str, **options: Any) -> gymnasium.Env:
    module, _, env_id = env_name.rpartition(":")
    try:
        with user_folders() if module else nullcontext():
            if module:
                import_user_module(module)
            # The checker only warns, and only at first; ObservationReader checks every step.
            return gymnasium.make(env_id, disable_env_checker=True, **options)
    except gymnasium.error.UnregisteredEnv as error:
        known = [name for name in gymnasium.registry if not atari_ids.find_rom(name)]
        known += [
            atari_ids.usual_id(rom).removesuffix("NoFrameskip-v4") for rom in atari_ids.games().values()
        ]
        stem = env_id.removeprefix("ALE/").replace("NoFrameskip", "")
        nearest = difflib.get_close_matches(stem, known, n=1, cutoff=0.7)
        hint = f"Did you mean {nearest[0]}? " if nearest else ""
        raise BadInput(
            f"no Atari game or Gymnasium environment has this id. {hint}"
            "One that a module registers is written module:EnvId, as in minigrid:MiniGrid-Empty-8x8-v0"
        ) from error
    except (gymnasium.error.Error, ImportError) as error:
        raise BadInput(str(error)) from error
    except TypeError as error:
        if "gymnasium.Env" in str(error):  # its class is of the old Gym, or of neither
            raise BadInput(str(error)) from error
        raise


def _list_actions(space: spaces.Space) -> list[Any]:
    """Every action that `space` allows; the policy chooses an index into them."""
    if isinstance(space, spaces.Discrete):
        counts, starts = [int(space.n)], space.start
    elif isinstance(space, spaces.MultiDiscrete):
        counts, starts = space.nvec.ravel().tolist(), space.start
    elif isinstance(space, spaces.MultiBinary):
        counts, starts = [2] * math.prod(space.shape), np.zeros(space.shape, space.dtype)
    else:
        kind = "continuous" if isinstance(space, spaces.Box) else "of an unsupported kind"
        raise BadInput(f"its actions are {kind} ({space}), and only discrete actions are supported")
    if math.prod(counts) > MAX_ACTIONS:
        raise BadInput(f"{space} has {math.prod(counts):,} different actions; the limit is {MAX_ACTIONS:,}")
    if isinstance(space, spaces.Discrete):
        return [int(starts) + index for index in range(counts[0])]
    return [starts + np.array(choice, space.dtype).reshape(starts.shape) for choice in np.ndindex(*counts)]
