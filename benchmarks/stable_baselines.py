"""Stable-Baselines3's A2C, DQN or PPO on Montezuma's Revenge. It prints a line for every so many steps."""

import argparse

from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

STEPS_A_LINE = 1280
ENVS = {"a2c": 16, "dqn": 8, "ppo": 32}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=ENVS)
    parser.add_argument("lines", type=int)
    parser.add_argument("--processes", action="store_true", help="a process for each environment")
    options = parser.parse_args()
    game = {"noop_max": 0, "terminal_on_life_loss": False, "action_repeat_probability": 0.25}
    envs = make_atari_env(
        "ale_py:MontezumaRevengeNoFrameskip-v4",
        ENVS[options.algorithm],
        wrapper_kwargs=game,
        vec_env_cls=SubprocVecEnv if options.processes else DummyVecEnv,
    )
    stacked = VecFrameStack(envs, 4)
    model: A2C | DQN | PPO
    if options.algorithm == "a2c":
        model = A2C("CnnPolicy", stacked, device="cpu")
    elif options.algorithm == "ppo":  # a line is an update, since it rounds its budget up
        layers = {"features_extractor_kwargs": {"features_dim": 256}, "net_arch": {"pi": [448], "vf": [448]}}
        size = envs.num_envs * 128 // 4
        model = PPO(
            "CnnPolicy", stacked, n_steps=128, batch_size=size, n_epochs=4, policy_kwargs=layers, device="cpu"
        )
    else:  # a gradient step of 32 for every 4 steps, as ours takes
        sizes = {"buffer_size": 20_000, "learning_starts": 256, "train_freq": 1, "gradient_steps": 2}
        model = DQN("CnnPolicy", stacked, device="cpu", exploration_fraction=1e-9, **sizes)  # type: ignore[arg-type]
    for _ in range(options.lines):
        model.learn(STEPS_A_LINE, reset_num_timesteps=False)
        print("learned", flush=True)
    envs.close()


if __name__ == "__main__":
    main()
