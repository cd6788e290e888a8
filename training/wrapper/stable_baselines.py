"""The wrapper's form for Stable-Baselines3, which is imported only for one of its environments."""

from typing import Any

import numpy as np
from gymnasium import Space
from stable_baselines3.common.vec_env import VecEnvWrapper, unwrap_vec_normalize

from rnd.training.wrapper.wrapper import BonusWrapper


class StableBaselinesBonusWrapper(BonusWrapper, VecEnvWrapper):
    def _attach(self, env: Any) -> tuple[Space, Space]:
        if unwrap_vec_normalize(env):
            raise ValueError(
                "write VecNormalize(BonusWrapper(env)). DQN and SAC store the rewards from inside "
                "VecNormalize, so a bonus outside it would never reach their replay buffer"
            )
        VecEnvWrapper.__init__(self, env)
        return env.observation_space, env.action_space

    def reset(self) -> Any:
        self._after_reset(observations := self.venv.reset())
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = np.array(actions)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        observations, rewards, ends, infos = self.venv.step_wait()
        finals = {int(env): infos[env]["terminal_observation"] for env in np.flatnonzero(ends)}
        rewards, parts, returns = self._after_step(self._actions, observations, rewards, ends, finals)
        for env, info in enumerate(infos):
            info |= {
                name: float(values[env]) for name, values in (parts | returns if ends[env] else parts).items()
            }
        return observations, rewards, ends, infos
