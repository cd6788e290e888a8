"""Reading a `gymnasium.vector.VectorEnv`: how it resets, and one environment's share of what it returns."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from rnd.environments.actions import batch_of
from rnd.environments.observations import as_array, first_array
from rnd.util.console import warn_once
from rnd.util.errors import BadInput

_STEP_API = "step() must return (observations, rewards, terminations, truncations, info)"
_FINAL_KEYS = ("final_obs", "final_observation")  # the second is from before Gymnasium 1.0


def declared_mode(env: VectorEnv) -> AutoresetMode | None:
    # The attribute comes first, since all SyncVectorEnvs of one class of environment share their metadata.
    mode = getattr(env, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return next((known for known in AutoresetMode if mode in (known, known.value)), None)


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    if (mode := declared_mode(env)) is None:
        raise BadInput(
            'it does not declare how it resets. Set its metadata["autoreset_mode"] to a '
            "gymnasium.vector.AutoresetMode: NEXT_STEP, SAME_STEP or DISABLED"
        )
    return mode


def takes_reset_mask(env: VectorEnv) -> bool:
    """Whether `reset` can begin episodes in some environments alone. Others would reset all."""
    return type(env) in (SyncVectorEnv, AsyncVectorEnv) or autoreset_mode(env) is AutoresetMode.DISABLED


def row(batch: Any, env: int) -> Any:
    """One environment's observation."""
    if isinstance(batch, Mapping):
        return {key: row(inner, env) for key, inner in batch.items()}
    if isinstance(batch, tuple) and not isinstance(batch[0], str):
        return tuple(row(inner, env) for inner in batch)
    return batch[env]


def info_row(info: Mapping[str, Any], env: int, envs: int) -> dict[str, Any]:
    """One environment's info. By Gymnasium's convention, `_key` says which environments have `key`."""
    own = {}
    for key, values in info.items():
        is_mask = str(key).startswith("_") and key[1:] in info
        if is_mask or (f"_{key}" in info and not info[f"_{key}"][env]):
            continue
        if isinstance(values, Mapping):
            own[key] = info_row(values, env, envs)
        elif isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0:
            own |= {key: values[env]} if len(values) == envs else {}
        else:
            own[key] = values
    return own


def final_observation(info: Mapping[str, Any], env: int) -> Any:
    """Of an episode that a same-step autoreset has replaced already, or None where it is left out."""
    given = next((row(info[key], env) for key in _FINAL_KEYS if info.get(key) is not None), None)
    if given is None:
        warn_once(
            'the environment resets within a step and leaves out info["final_obs"], so the observation '
            "before an episode's last stands in for it"
        )
    return given


def final_info(info: Mapping[str, Any], env: int, envs: int) -> dict[str, Any]:
    """The same episode's last info. Some give it apart, and the others in the step's own."""
    final = info.get("final_info", info)
    return info_row(final, env, envs) if isinstance(final, Mapping) else final[env] or {}


def step_batch(env: VectorEnv, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict]:
    """With the rewards and both kinds of end as new arrays, [N]."""
    if not isinstance(result := env.step(actions), tuple | list) or len(result) != 5:
        raise BadInput(_STEP_API)
    observations, *columns, info = result
    rewards, terminated, truncated = (column_of(values, env.num_envs) for values in columns)
    return observations, rewards, terminated != 0, truncated != 0, _checked(info)


def reset_batch(env: VectorEnv, seed: Any, options: dict[str, Any] | None) -> tuple[Any, Mapping[str, Any]]:
    if not isinstance(result := env.reset(seed=seed, options=options), tuple) or len(result) != 2:
        raise BadInput("reset(seed=None, options=None) must return (observations, info)")
    return result[0], _checked(result[1])


def _checked(info: Any) -> Any:
    if not isinstance(info, Mapping | None):
        raise BadInput(f"a batch's info must be one dict of arrays, and is {info!r:.60}")
    return info or {}


def column_of(values: Any, envs: int) -> np.ndarray:
    if (array := as_array(values)).dtype.kind not in "biuf" or array.size != envs:
        raise BadInput(f"{_STEP_API}, with one number for each of {envs} environments, not {values!r:.60}")
    return array.astype(float).ravel()


class Unbatched(gymnasium.Env):
    """A batch of one as an ordinary environment: to try it, and for a user's own loop."""

    def __init__(self, batch: VectorEnv) -> None:
        self.batch, self._mode = batch, autoreset_mode(batch)
        self.observation_space, self.action_space = batch.single_observation_space, batch.single_action_space
        self.metadata, self.render_mode = dict(batch.metadata), batch.render_mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        observations, info = reset_batch(self.batch, seed, options)
        self._array, self._seen = first_array(observations), self._only(observations)
        return self._seen, info_row(info, 0, 1)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = batch_of(self.action_space, [action], like=self._array)
        observations, (reward,), (terminated,), (truncated,), info = step_batch(self.batch, actions)
        if (terminated or truncated) and self._mode is AutoresetMode.SAME_STEP:
            final, info = final_observation(info, 0), final_info(info, 0, 1)
            self._seen = self._seen if final is None else final
        else:
            self._seen, info = self._only(observations), info_row(info, 0, 1)
        return self._seen, float(reward), bool(terminated), bool(truncated), info

    def render(self) -> Any:
        return first_screen(self.batch)

    def close(self) -> None:
        self.batch.close()

    @staticmethod
    def _only(observations: Any) -> Any:
        try:
            return row(observations, 0)
        except (TypeError, IndexError):
            raise BadInput(f"its observations are {observations!r:.60}, which is no batch") from None


def first_screen(env: VectorEnv) -> Any:
    screens: Any = env.render()
    return as_array(screens[0])
