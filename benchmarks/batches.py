"""Batched environments beside our workers and Stable-Baselines3's PPO, at equal settings without a bonus.

speed     steps/s on CartPole with 1,024 environments and on MiniGrid, and CartPole's with 10,240
door-key  three seeds of EnvPool's MiniGrid-DoorKey-8x8, with the preset minigrid-hard
"""

import time
from pathlib import Path
from statistics import fmean

import gymnasium
import psutil

from benchmarks import harness

_ENVS, _STEPS, _BATCH_SIZE, _UPDATES = 1024, 32, 4096, 16
_PLAIN = harness.CPU | {"bonus": "none", "num_init_steps": 0, "rollout_steps": _STEPS}
_PLAIN |= {"num_workers": _ENVS, "batch_size": _BATCH_SIZE, "num_epochs": _UPDATES}
# As many weights as Stable-Baselines3's two networks of 64 x 64 have.
_CART_POLE = _PLAIN | {"preset": "vector", "env_name": "CartPole-v1", "hidden_size": 32}
_DOOR_KEY = {"env_name": "minigrid:MiniGrid-DoorKey-8x8-v0"}
_GRID = _PLAIN | _DOOR_KEY | {"preset": "minigrid", "num_workers": 256, "num_epochs": 8}
_RUNS = {
    "CartPole, workers": _CART_POLE,
    "CartPole, vector": _CART_POLE | {"env_backend": "vector"},
    "CartPole, vector, 10,240": _CART_POLE
    | {"env_backend": "vector", "num_workers": 10_240, "num_epochs": 4},
    "CartPole, vector, 1 pass": _CART_POLE | {"env_backend": "vector", "ppo_passes": 1},
    "MiniGrid, workers": _GRID,
    "MiniGrid, envpool": _GRID | {"env_backend": "envpool"},
}


def _ours(folder: Path, settings: harness.Settings) -> str:
    peaks = [0]

    def watch(process: psutil.Popen) -> None:
        peaks.append(harness.pss_bytes(process))

    harness.train(folder, settings, watch)
    lines = harness.read(folder)
    shares = (
        f"{harness.phase_seconds(lines, phase):.3f}" for phase in ("environments", "inference", "learning")
    )
    return f"{harness.steady_rate(lines):,.0f} | {', '.join(shares)} | {max(peaks) / 1e9:.2f} GB"


def _stable_baselines(passes: int) -> float:
    """With its usual DummyVecEnv, as it takes no VectorEnv."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    envs = DummyVecEnv([lambda: gymnasium.make("CartPole-v1")] * _ENVS)
    model = PPO("MlpPolicy", envs, n_steps=_STEPS, batch_size=_BATCH_SIZE, n_epochs=passes, device="cpu")
    model.learn(_ENVS * _STEPS)
    began, steps = time.perf_counter(), _ENVS * _STEPS * (_UPDATES - 1)
    model.learn(steps, reset_num_timesteps=False)
    return steps / (time.perf_counter() - began)


def measure_speed(work: Path) -> None:
    harness.require_empty(work)
    print("| | Steps/s | s per update: environments, acting, learning | Peak PSS |\n" + "|---" * 4 + "|")
    for number, (name, settings) in enumerate(_RUNS.items()):
        print(f"| {name} | {_ours(work / str(number), settings)} |", flush=True)
    for name, passes in (("", 4), (", 1 pass", 1)):
        print(f"| CartPole, Stable-Baselines3{name} | {_stable_baselines(passes):,.0f} | | |")


def solve_door_key(work: Path) -> None:
    settings = _DOOR_KEY | {"preset": "minigrid-hard", "env_backend": "envpool", "total_steps": 300_000}
    harness.sweep(runs := {work / f"door-key-{seed}": settings | {"seed": seed} for seed in range(3)})
    for folder in runs:
        solved = fmean(episode["score"] > 0 for episode in harness.read(folder, "episodes.jsonl")[-100:])
        print(f"{folder.name}: the goal in {solved:.0%} of the last 100 episodes")


def main() -> None:
    measurements, parser = {"speed": measure_speed, "door-key": solve_door_key}, harness.parser(__doc__)
    parser.add_argument("measurement", choices=measurements)
    options = parser.parse_args()
    measurements[options.measurement](options.work)


if __name__ == "__main__":
    main()
