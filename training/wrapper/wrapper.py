"""The wrapper itself, and its form for Gymnasium's vector environments."""

import importlib
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import torch
from gymnasium import Space, vector

from rnd.bonus import Bonus
from rnd.environments.batches import declared_mode, final_observation
from rnd.environments.codec import Codec
from rnd.environments.contract import EnvSettings
from rnd.environments.frames import copy_frame
from rnd.rollout import Steps
from rnd.spec import check_option
from rnd.training.extensions import as_bad_input, make_bonus, public_spec
from rnd.training.wrapper.online_bonus import OnlineBonus, seeded
from rnd.util.config.schema import Config
from rnd.util.errors import as_value_error
from rnd.util.files import write_atomically
from rnd.util.seeds import derive_seed

Columns = dict[str, np.ndarray]  # each [N]


class BonusWrapper:
    """Adds a bonus to the rewards of a vector environment, Gymnasium's or Stable-Baselines3's, and trains it.

    Args:
        bonus: a name as in the setting Bonus, or a subclass of `rnd.Bonus`.
        int_coeff: the mean intrinsic reward of a step. It may be changed at any time.
        bonus_options, bonus_size: the settings of the same names.
        frozen: the bonus learns nothing, and is reported but not paid. It may be changed at any time.
    """

    def __new__(cls, env: Any = None, *_: Any, **__: Any) -> Any:
        """Each library accepts only its own kind of environment."""
        if cls is not BonusWrapper:
            return super().__new__(cls)
        if isinstance(env, vector.VectorEnv):
            return super().__new__(GymnasiumBonusWrapper)
        if hasattr(env, "env_method"):
            module = importlib.import_module("rnd.training.wrapper.stable_baselines")
            return super().__new__(module.StableBaselinesBonusWrapper)
        raise ValueError(
            f"BonusWrapper needs a vector environment, not {type(env).__name__}: make one with "
            "gymnasium.make_vec, or with make_vec_env of Stable-Baselines3"
        )

    def __init__(
        self,
        env: Any,
        bonus: str | type[Bonus] = "rnd",
        int_coeff: float = 0.005,
        *,
        bonus_options: Mapping[str, Any] | None = None,
        bonus_size: int = 128,
        learning_rate: float = 1e-3,
        frozen: bool = False,
        device: str | torch.device = "cpu",
        seed: int = 0,
    ) -> None:
        if not math.isfinite(int_coeff):
            raise ValueError(f"int_coeff must be a finite number, not {int_coeff}")
        self.int_coeff, self.frozen, envs = int_coeff, frozen, env.num_envs
        observations, actions = self._attach(env)
        self._batched = [vector.utils.batch_space(space, envs) for space in (observations, actions)]
        check_option("bonus_size", bonus_size, 4, 4096)
        config = Config(frame_stack=1, bonus_size=bonus_size)
        with as_value_error():
            spaces: Any = SimpleNamespace(observation_space=observations, action_space=actions)
            self._codec = Codec(spaces, config.section(EnvSettings))
            with (
                as_bad_input(f"bonus {getattr(bonus, '__name__', bonus)!s:.80}"),
                seeded(derive_seed(seed, "weights")),
            ):
                built = make_bonus(bonus, public_spec(config, self._codec.spec, envs), bonus_options or {})
        self._online = OnlineBonus(built, learning_rate, torch.device(device), seed)
        self._frames: list[dict[str, np.ndarray]] = []
        self._ages, self._returns = np.zeros(envs, np.int32), np.zeros((2, envs))
        self._ended = np.zeros(envs, bool)  # and not yet reset

    @property
    def bonus(self) -> Bonus:
        return self._online.bonus

    @property
    def losses(self) -> dict[str, float]:
        """The means over the bonus's latest pass of training."""
        return self._online.losses

    def state_dict(self) -> dict[str, Any]:
        return self._online.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with _blaming_the_state("the state"):
            self._online.load_state_dict(state)

    def save(self, path: str | os.PathLike[str]) -> None:
        with as_value_error():
            write_atomically(Path(path).expanduser(), partial(torch.save, self.state_dict()))

    def load(self, path: str | os.PathLike[str]) -> Self:
        """Take the state that `save` wrote. The number of environments may differ."""
        with Path(path).expanduser().open("rb") as file, _blaming_the_state(str(path)):
            self._online.load_state_dict(torch.load(file, weights_only=True))
        return self

    def _attach(self, env: Any) -> tuple[Space, Space]:
        """Start the library's wrapper, and return one environment's observation and action spaces."""
        raise NotImplementedError

    def _after_reset(self, observations: Any, which: Any = slice(None)) -> None:
        self._frames = self._read(vector.utils.iterate(self._batched[0], observations))
        self._ages[which], self._returns[:, which], self._ended[which] = 0, 0, False

    def _after_step(
        self,
        actions: Any,
        observations: Any,
        rewards: np.ndarray,
        ends: np.ndarray,
        finals: Mapping[int, Any],
    ) -> tuple[np.ndarray, Columns, Columns]:
        """`finals` has the last observation, or None, of each episode that was reset within this step.

        Returns the rewards to pay, their two parts, and those parts' sums over each episode so far.
        """
        if not self._frames:
            raise ValueError("call reset on the BonusWrapper before step")
        frames = self._read(vector.utils.iterate(self._batched[0], observations))
        reached = dict(enumerate(frames)) | {
            env: self._frames[env] if final is None else self._read([final])[0]
            for env, final in finals.items()
        }
        ages = (self._ages + 1) * ~self._ended  # where an episode had ended, this step only reset it
        with torch.inference_mode(False):
            step = self._as_steps(actions, list(reached.values()), ages, ends)
            intrinsic = self.int_coeff * self._online.rewards(step, self.frozen).numpy()
        parts = np.stack([rewards, intrinsic]).astype(float)
        returns = self._returns + parts
        self._frames, self._ages, self._returns, self._ended = frames, ages, returns * ~ends, ends.copy()
        self._ages[list(finals)], self._ended[list(finals)] = 0, False
        return (
            rewards if self.frozen else rewards + intrinsic,
            dict(zip(["extrinsic_reward", "intrinsic_reward"], parts, strict=True)),
            dict(zip(["extrinsic_return", "intrinsic_return"], returns, strict=True)),
        )

    def _as_steps(self, actions: Any, reached: Sequence[Any], ages: np.ndarray, ends: np.ndarray) -> Steps:
        choices = list(map(self._codec.action.choice_of, vector.utils.iterate(self._batched[1], actions)))
        rows = (self._frames, reached)
        return Steps(
            frames={
                name: torch.from_numpy(np.array([[frame[name] for frame in row] for row in rows]))
                for name in self._codec.spec.shapes
            },
            ages=torch.from_numpy(np.stack([self._ages, ages])),
            hidden_states=torch.zeros(2, len(ages), 0),
            actions=torch.from_numpy(np.array([choices], self._codec.spec.action_dtype)),
            rewards=torch.zeros(1, len(ages)),
            terminated=torch.tensor(ends).unsqueeze(0),
        )

    def _read(self, observations: Any) -> list[dict[str, np.ndarray]]:
        """As copies, since a vector environment may write into the same arrays again."""
        with as_value_error():
            return [copy_frame(self._codec.frame(observation)) for observation in observations]


class GymnasiumBonusWrapper(BonusWrapper, vector.VectorWrapper):
    """It serves all three autoreset modes."""

    def _attach(self, env: Any) -> tuple[Space, Space]:
        vector.VectorWrapper.__init__(self, env)
        return env.single_observation_space, env.single_action_space

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        which = (options or {}).get("reset_mask", slice(None))  # first, since the environment removes it
        observations, info = self.env.reset(seed=seed, options=options)
        self._after_reset(observations, which)
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        ends = np.logical_or(terminated, truncated)
        mode = declared_mode(self.env)
        is_replaced = ends & (mode is vector.AutoresetMode.SAME_STEP if mode else "final_obs" in info)
        finals = {env: final_observation(info, env) for env in np.flatnonzero(is_replaced).tolist()}
        rewards, parts, returns = self._after_step(actions, observations, rewards, ends, finals)
        for columns, mask in ((parts, np.ones_like(ends)), (returns, ends)):
            if mask.any():  # Gymnasium's convention: "_name" says which environments have "name"
                info = info | {name: values * mask for name, values in columns.items()}
                info |= {f"_{name}": mask for name in columns}
        return observations, rewards, terminated, truncated, info


@contextmanager
def _blaming_the_state(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a foreign file fails in many ways
        cause = " ".join(str(error).split())
        raise ValueError(
            f"{name} is not from a BonusWrapper with this bonus, options and spaces: {cause:.300}"
        ) from error
