"""Between a Gymnasium environment's spaces and the policy's frames and choices."""

from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from rnd.environments.actions import MASK, DiscreteActions, action_writer
from rnd.environments.atari_ids import find_rom
from rnd.environments.batches import Unbatched, autoreset_mode, info_row, row, takes_reset_mask
from rnd.environments.contract import Choice, EnvSettings, EnvSpec
from rnd.environments.frames import Frame
from rnd.environments.making import layers
from rnd.environments.observations import ObservationReader, describe_parts, in_order
from rnd.environments.player import CLOSEUP_ROWS
from rnd.util.errors import BadInput

_LOST_MOMENTS = (
    "the moments of NormalizeObservation are not saved, so after a resume and in an evaluation the policy "
    "sees other inputs. Leave it out: the trainer standardizes observations itself"
)
_NORMALIZERS = (gymnasium.wrappers.NormalizeObservation, gymnasium.wrappers.vector.NormalizeObservation)
_FIRST_RESET_ONLY = "this batch resets by itself, so it must keep the ResetOptions that its reset() is given"


class Codec:
    """Translates an environment's observations into frames, and the policy's choices into its actions."""

    def __init__(self, env: Any, settings: EnvSettings) -> None:
        if isinstance(env, VectorEnv):
            env = Unbatched(env)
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
        has_closeup = bool(settings.closeup and find_rom(settings.env_name))
        arguments = (seen, settings.image_height + CLOSEUP_ROWS * has_closeup, settings.image_width)
        self.read = read = ObservationReader(*arguments)
        if "vector" in (shapes := trained_on.get("shapes", {})) and not self.masks:
            with suppress(BadInput):  # networks may have been built for a stack of pictures as numbers
                flat = ObservationReader(*arguments, flat_stacks=True)
                self.read = read = flat if [*flat.shapes.get("vector", ())] == shapes["vector"] else read
        vector = {"vector": (read.shapes.get("vector", (0,))[0] + self.action.outputs,)} if self.masks else {}
        batch: Any = bare.batch if isinstance(bare := layers(env)[0], Unbatched) else None
        normalizes = any(isinstance(layer, _NORMALIZERS) for layer in (*layers(env), *layers(batch)))
        resets_itself = batch is not None and not takes_reset_mask(batch)
        self.spec = EnvSpec(
            read.shapes | vector,
            self.action.outputs,
            frames_per_step=1,
            notes=(*read.notes, *[_FIRST_RESET_ONLY] * (resets_itself and bool(settings.reset_options))),
            faults=(_LOST_MOMENTS,) * normalizes,
            grids=tuple(read.grids),
            parts=(*describe_parts(seen, "observation"), *describe_parts(taken, "action")),
            continuous=self.action.continuous,
            components=self.action.components,
            choices=self.action.choices,
            masked=settings.use_action_masks,
            batched=batch is not None,
            spends_steps_on_resets=resets_itself and autoreset_mode(batch) is AutoresetMode.NEXT_STEP,
        )

    def frame(self, observation: Any, info: Any = None, is_final: bool = False) -> Frame:
        """With UseActionMasks, its vector ends with the mask. An episode's final one needs none."""
        frame = self.read(observation)
        return _ending_with(self._mask(observation, info, is_final), frame) if self.masks else frame

    def frames(self, observations: Any, info: Any, are_final: np.ndarray) -> Frame:
        """As `frame`, for a batch: each part is [N, *shape]."""
        frames = self.read.batch(observations, envs := len(are_final))
        if not self.masks:
            return frames
        given = (
            {MASK: info[MASK], f"_{MASK}": info.get(f"_{MASK}", [True] * envs)}
            if MASK in (info or ())
            else {}
        )
        masks = [
            self._mask(row(observations, n), info_row(given, n, envs), are_final[n]) for n in range(envs)
        ]
        return _ending_with(np.array(masks), frames)

    def _mask(self, observation: Any, info: Any, is_final: bool) -> np.ndarray:
        assert self.masks is not None
        try:
            return self.masks.mask(_given_mask(observation, info))
        except BadInput:
            if not is_final:
                raise
            return np.ones(self.masks.outputs, np.float32)

    def allows(self, frame: Frame, choice: Choice) -> bool:
        return not self.masks or self.masks.allows(frame["vector"][-self.masks.outputs :], choice)

    def any_choice(self, frame: Frame) -> Choice:
        if self.masks:
            return self.masks.first_allowed(frame["vector"][-self.masks.outputs :])
        return np.zeros(self.spec.action_shape, self.spec.action_dtype).tolist()


def _ending_with(mask: np.ndarray, frame: Frame) -> Frame:
    return frame | {"vector": np.concatenate([frame["vector"], mask], -1) if "vector" in frame else mask}


def _given_mask(observation: Any, info: Any) -> Any:
    for holder in (observation, info):
        if isinstance(holder, dict) and MASK in holder:
            return holder[MASK]
    raise BadInput(
        f"UseActionMasks needs the key {MASK} in the observation, or in the info of reset() and step()"
    )
