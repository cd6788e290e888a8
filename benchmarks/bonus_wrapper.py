"""Stable-Baselines3's PPO and DQN on a sparse MountainCar, with `rnd.BonusWrapper` and without."""

import argparse
import math
from typing import Any

import gymnasium
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

import rnd

_SEEDS = range(5)  # tuning used 100 and 101
_WINDOW, _SOLVED, _TIME_LIMIT, _BUDGET = 50, 0.9, 200, 150_000


class OnlyTheFlagPays(gymnasium.Wrapper):
    """The usual -1 a step makes unvisited states look better than known ones, which is a bonus in itself."""

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, float(terminated), terminated, truncated, info


class UntilSolved(BaseCallback):
    steps = math.inf

    def _on_step(self) -> bool:
        recent = list(self.model.ep_info_buffer or ())[-_WINDOW:]
        if sum(episode["l"] < _TIME_LIMIT for episode in recent) >= _SOLVED * _WINDOW:
            self.steps = self.num_timesteps
        return self.steps == math.inf


def _ppo(env: VecEnv, seed: int) -> BaseAlgorithm:
    options = {"n_steps": 32, "batch_size": 128, "n_epochs": 4, "gae_lambda": 0.98, "learning_rate": 1e-3}
    return PPO("MlpPolicy", VecNormalize(env), seed=seed, device="cpu", **options)  # type: ignore[arg-type]


def _dqn(env: VecEnv, seed: int) -> BaseAlgorithm:
    options = {"train_freq": 2, "gradient_steps": 2, "batch_size": 128, "learning_rate": 2e-3, "n_steps": 5}
    options |= {"learning_starts": 1000, "target_update_interval": 600, "gamma": 0.98}
    return DQN("MlpPolicy", VecNormalize(env, norm_reward=False), seed=seed, device="cpu", **options)  # type: ignore[arg-type]


def steps_to_solve(algorithm: str, bonus: str | None, seed: int) -> float:
    env: Any = make_vec_env("MountainCar-v0", n_envs=16, seed=seed, wrapper_class=OnlyTheFlagPays)
    if bonus:
        env = rnd.BonusWrapper(env, bonus, seed=seed)
    {"PPO": _ppo, "DQN": _dqn}[algorithm](env, seed).learn(_BUDGET, until := UntilSolved())
    return until.steps


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.set_num_threads(1)
    for algorithm in ("PPO", "DQN"):
        for bonus in ("rnd", None):
            steps = [steps_to_solve(algorithm, bonus, seed) for seed in _SEEDS]
            cells = " ".join("-" if each == math.inf else f"{each / 1000:.0f}" for each in steps)
            print(f"| {algorithm} | {bonus or 'none'} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
