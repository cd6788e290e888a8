"""EnvPool as a VectorEnv that is reset by a mask, so that no step is spent on a reset."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from rnd.util.errors import BadInput

_OURS = ("num_envs", "batch_size", "seed", "env_seed", "max_num_players")
_BOOKKEEPING = ("env_id", "players", "elapsed_step")


class EnvPool(VectorEnv):
    def __init__(self, task: str, num_envs: int, **arguments: Any) -> None:
        try:
            import envpool
        except ImportError as error:
            raise BadInput(f'EnvBackend envpool needs: pip install "rnd-ppo[envpool]" ({error})') from error
        if task not in envpool.list_all_envs():
            raise BadInput(f"EnvPool has no task {task}. envpool.list_all_envs() lists those that it has")
        if taken := [name for name in _OURS if name in arguments]:
            raise BadInput(f"EnvKwargs cannot set EnvPool's {taken[0]}, which the run decides")
        self._make = lambda seed: envpool.make(task, "gymnasium", num_envs=num_envs, seed=seed, **arguments)
        self._pool, self.num_envs, self.render_mode = self._make(0), num_envs, arguments.get("render_mode")
        self.single_observation_space = self._pool.observation_space
        self.single_action_space = self._pool.action_space
        self.metadata = {"autoreset_mode": AutoresetMode.DISABLED, "render_modes": ["rgb_array"]}
        self._observations: Any = None
        self._info: dict[str, Any] = {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        if options and options.keys() - {"reset_mask"}:
            raise BadInput("EnvPool takes no ResetOptions. Its tasks are set up by EnvKwargs")
        if seed is not None:  # a pool is seeded only when it is made
            self._pool.close()
            self._pool = self._make(np.random.default_rng(seed).integers(2**31, size=self.num_envs))
        if options:
            ids = np.flatnonzero(options["reset_mask"]).astype(np.int32)
            observations, info = self._pool.reset(ids)
            self._observations = _with_rows(self._observations, ids, observations)
            self._info = _with_rows(self._info, ids, _own(info))
        else:
            self._observations, info = self._pool.reset()
            self._info = _own(info)
        return self._observations, self._info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._observations, rewards, terminated, truncated, info = self._pool.step(actions)
        self._info = _own(info)
        return self._observations, rewards, terminated, truncated, self._info

    def render(self) -> Any:
        return self._pool.render()

    def close_extras(self, **_: Any) -> None:
        self._pool.close()


def _own(info: dict[str, Any]) -> dict[str, Any]:
    return {key: values for key, values in info.items() if key not in _BOOKKEEPING}


def _with_rows(whole: Any, ids: np.ndarray, rows: Any) -> Any:
    if isinstance(whole, dict):
        return {key: _with_rows(inner, ids, rows[key]) for key, inner in whole.items()}
    whole = whole.copy()
    whole[ids] = rows
    return whole
