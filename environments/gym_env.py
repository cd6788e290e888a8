"""Any Gymnasium environment with discrete actions, behind our contract."""

import copy
import dataclasses
import difflib
import os
import re
from contextlib import nullcontext, suppress
from typing import Any

import gymnasium
import numpy as np

from environments import atari_ids
from environments.actions import list_actions
from environments.contract import EnvSettings, EnvSpec, Frame, Shapes, Step
from environments.observations import ObservationReader, as_array
from environments.registration import describe_registration
from environments.user_modules import import_user_module, user_folders
from util.errors import BadInput
from util.seeds import derive_seed

_RESET_API = "reset(seed=None, options=None) must return (observation, info), as Gymnasium's API has it"
_STEP_API = "step() must return (observation, reward, terminated, truncated, info)"


class Codec:
    """Translates an environment's observations into frames, and the policy's choices into its actions.

    `shapes` are those of the networks, where there are some already.
    """

    def __init__(self, env: gymnasium.Env, settings: EnvSettings, shapes: Shapes | None = None) -> None:
        for name in ("observation_space", "action_space"):
            if not isinstance(space := getattr(env, name, None), gymnasium.Space):
                raise BadInput(f"its {name} must be a gymnasium.Space, and is {space!r:.60}")
        self._actions = list_actions(env.action_space)
        arguments = (env.observation_space, settings.image_height, settings.image_width)
        read, flat = ObservationReader(*arguments), None
        with suppress(BadInput):
            flat = ObservationReader(*arguments, flat_stacks=True)
        self.frame = read = flat if flat and flat.shapes == shapes else read
        self.spec = EnvSpec(
            read.shapes,
            len(self._actions),
            frames_per_step=1,
            notes=tuple(read.notes),
            grids=tuple(read.grids),
            flat_shapes=flat.shapes if flat else None,
        )

    def action(self, index: int) -> Any:
        """A copy, which the environment may change."""
        action = self._actions[index]
        return action if type(action) is int else copy.deepcopy(action)


class GymEnv:
    """It has no snapshots: Gymnasium has no way to take one that works for every environment."""

    def __init__(self, settings: EnvSettings, shapes: Shapes | None = None, renders: bool = False) -> None:
        for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER") if renders else ():
            os.environ.setdefault(driver, "dummy")
        self._env = env = make_gymnasium(settings.env_name, **{"render_mode": "rgb_array"} if renders else {})
        self._frame: Frame = {}
        try:
            self._codec = Codec(env, settings, shapes)
        except BadInput:
            env.close()
            raise
        self.spec = dataclasses.replace(
            self._codec.spec,
            renders="rgb_array" in env.metadata.get("render_modes", ()),
            registration=describe_registration(env),
        )

    def reset(self, seed: int | None = None) -> Frame:
        if seed is not None:  # an opponent or a noisy sensor often samples from these
            for name in ("action_space", "observation_space"):
                getattr(self._env, name).seed(derive_seed(seed, name))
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
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise BadInput(_STEP_API)
        observation, reward, terminated, truncated, info = result
        self._frame = self._codec.frame(observation)
        return Step(
            self._frame,
            one_number(reward, "reward"),
            terminated is not None and bool(one_number(terminated, "terminated")),
            truncated is not None and bool(one_number(truncated, "truncated")),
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


def one_number(value: Any, name: str) -> float:
    """What `step` returned as `name`: a number of any library, or an array or a list of one."""
    with suppress(TypeError, ValueError, OverflowError):
        number = value if isinstance(value, int | float) else as_array(value).item()
        if not isinstance(number, str | bytes):
            return float(number)
    raise BadInput(f"step() returned {value!r:.60} as its {name}, which must be one number")


def make_gymnasium(env_name: str, **options: Any) -> gymnasium.Env:
    module, _, env_id = env_name.rpartition(":")
    try:
        with user_folders() if module else nullcontext():
            if module:
                import_user_module(module)
            # The checker only warns, and only at first; ObservationReader checks every step.
            return gymnasium.make(env_id, disable_env_checker=True, **options)
    except gymnasium.error.UnregisteredEnv as error:
        if "-ram" in env_id and (rom := atari_ids.find_rom(env_id.replace("-ram", ""))):
            raise BadInput(
                f"this id asks for the game's RAM, and Atari games are played from pixels here. Use "
                f"{atari_ids.usual_id(rom)}, or register your own id with obs_type='ram'"
            ) from error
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
        if wrong := re.search(
            r"\S+\(\) (missing \d+ required|got an unexpected).*?(?= was raised|$)", str(error)
        ):
            raise BadInput(
                f"{wrong[0]}. Its arguments are set by gymnasium.register(..., kwargs={{...}})"
            ) from error
        raise
