"""The learning benchmark's tasks, their arms, and what counts as solving each."""

from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.harness import ROOT, Settings


class Task(NamedTuple):
    settings: Settings
    seeds: int
    arms: dict[str, Settings]
    measure: str
    of_episode: Callable[[dict[str, Any]], float]
    target: float  # for the mean of the measure over the last `window` episodes
    window: int = 50
    by_best_checkpoint: bool = False  # its mean in `rnd eval` decides, and not the last episodes


def _score(episode: dict[str, Any]) -> float:
    return episode["score"]


def _lagged(**changes: Any) -> dict[str, Settings]:
    return {
        "RND, lag 1": {"policy_lag": 1, "lag_correction": False, **changes},
        "RND, lag 1, corrected": {"policy_lag": 1, "lag_correction": True, **changes},
    }


def _learner(algorithm: str, steps: int, **changes: Any) -> Settings:
    return {"algorithm": algorithm, "total_steps": steps, **changes}


_RND: dict[str, Settings] = {"RND": {}}
_CONTROLLED = _RND | {"no bonus": {"bonus": "none"}}
_BREAKOUT = {
    "preset": "paper",
    "bootstrap_time_limit": True,
    "env_name": "Breakout",
    "num_workers": 16,
    "batch_size": 256,
    "clip_grad_norm": 0.5,
    "total_steps": 499_712,
    "num_init_steps": 128,
    "learning_rate": 5e-4,
    "ppo_passes": 2,
    "ppo_clip_range": 0.2,
    "ppo_entropy_coeff": 0.01,
    "normalize_advantages": True,
    "ext_reward_discount": 0.99,
    "ext_coeff": 1,
    "int_coeff": 0.25,
    "rnd_update_proportion": 0.125,
}


def _mountain_car(seeds: int, arms: dict[str, Settings], **changes: Any) -> Task:
    settings = {"preset": "vector", "env_name": "MountainCar-v0", "total_steps": 200_000, **changes}
    settings["eval_every_steps"] = None
    return Task(
        settings, seeds, arms, "share that reach the flag", lambda episode: episode["terminated"], 0.9
    )


def _continuous(steps: int, **changes: Any) -> Settings:
    return {"preset": "continuous", "total_steps": steps, "in_process": True, **changes}


TASKS = {
    "MountainCar": _mountain_car(10, _CONTROLLED | _lagged()),
    "KeyCorridor": Task(
        {"preset": "minigrid", "env_name": "minigrid:MiniGrid-KeyCorridorS3R2-v0", "total_steps": 600_000},
        seeds=5,
        # This preset has no schedule, so a shorter run is the beginning of the longer one.
        arms=_CONTROLLED | _lagged(total_steps=300_000),
        measure="share that fetch the ball",
        of_episode=lambda episode: episode["score"] > 0,
        target=0.9,
    ),
    "CartPole": Task(
        {"preset": "vector", "env_name": "CartPole-v1", "total_steps": 200_000}, 3, _RND, "score", _score, 475
    ),
    "Empty-16x16": Task(
        {"preset": "minigrid", "env_name": "minigrid:MiniGrid-Empty-16x16-v0", "total_steps": 150_000},
        seeds=3,
        arms=_RND,
        measure="score",
        of_episode=_score,
        target=0.9,
    ),
    "Memory": Task(
        {"preset": "vector", "env_name": "benchmarks.memory_task:MemoryTask-v0", "total_steps": 100_000},
        seeds=3,
        arms={"RND, recurrent": {"recurrent": True}, **_RND, "R2D2": {"algorithm": "r2d2"}},
        measure="share of right answers",
        of_episode=_score,
        target=0.95,
        window=500,
    ),
    "Breakout": Task(_BREAKOUT, 1, _RND, "score", _score, target=8, window=100),
    "Pendulum": Task(_continuous(400_000, env_name="Pendulum-v1"), 5, _RND, "score", _score, -250),
    "MountainCarContinuous": Task(
        _continuous(200_000, env_name="MountainCarContinuous-v0"), 5, _CONTROLLED, "score", _score, 90
    ),
    "PointMaze": Task(
        _continuous(1_000_000, config=ROOT / "examples" / "point_maze.yaml"),
        seeds=5,
        arms=_CONTROLLED,
        measure="share that reach the goal",
        of_episode=_score,
        target=0.9,
    ),
    "MountainCar, 2 ranks": _mountain_car(5, _RND, ranks=2),
    "MountainCar, A2C": _mountain_car(5, _CONTROLLED, **_learner("a2c", 300_000)),
    "MountainCar, A3C": _mountain_car(5, _CONTROLLED, **_learner("a3c", 150_000)),
    "MountainCar, DQN": _mountain_car(
        5,
        _CONTROLLED | {"variance": {"bonus": "none", "exploration": "variance"}},
        **_learner("dqn", 100_000),
    ),
    "MountainCar, R2D2": _mountain_car(5, _CONTROLLED, **_learner("r2d2", 80_000)),
    "CartPole, other algorithms": Task(
        {"preset": "vector", "env_name": "CartPole-v1", "eval_every_steps": 10_000},
        seeds=5,
        arms={
            "A2C": _learner("a2c", 300_000),
            "A3C": _learner("a3c", 150_000),
            "DQN": _learner("dqn", 100_000),
            "R2D2": _learner("r2d2", 60_000),
        },
        measure="score",
        of_episode=_score,
        target=400,
        by_best_checkpoint=True,
    ),
    "Breakout, other algorithms": Task(
        {"preset": "montezuma-cpu", "env_name": "Breakout", "bonus": "none", "ext_coeff": 1}
        | {"terminal_on_life_loss": True},
        seeds=1,
        arms={
            "random play": _learner("dqn", 40_000, replay_start_steps=50_000),  # it never starts to learn
            "A2C": _learner("a2c", 200_000),
            "A3C": _learner("a3c", 100_000),
            "DQN": _learner("dqn", 120_000),
            "R2D2": _learner("r2d2", 640_000),
        },
        measure="score",
        of_episode=_score,
        target=4,
        window=100,
    ),
}
