"""The table of algorithms: all that shared code knows about any of them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from environments.contract import EnvSpec
from training.actor import Acting
from training.actor_critic.actor import ACTING
from training.actor_critic.hogwild import hogwild_bytes, run_hogwild
from training.actor_critic.parts import A2C, PPO
from training.memory import lockstep_bytes
from training.q_learning.parts import DQN, R2D2, check_replay, dqn_bytes, r2d2_bytes
from training.runs.run import Run
from training.trainer import run_rnd_trainer
from util.config import Config
from util.placement import Placement


class Algorithm(NamedTuple):
    train: Callable[[Run], None]
    acting: Acting
    memory_bytes: Callable[[Acting, Config, EnvSpec, Placement], int]
    scales_out: bool = False  # over the ranks of torchrun
    on_xla: tuple[str, ...] = ("learner", "actor")
    many_actors: bool = False  # one in each of the EnvProcesses
    check: Callable[[Config], None] = lambda config: None  # refuses settings that do not go together


ALGORITHMS = {
    "ppo": Algorithm(partial(run_rnd_trainer, parts=PPO), PPO.acting, lockstep_bytes, scales_out=True),
    "a2c": Algorithm(partial(run_rnd_trainer, parts=A2C), A2C.acting, lockstep_bytes, scales_out=True),
    "a3c": Algorithm(run_hogwild, ACTING, hogwild_bytes, on_xla=()),
    "dqn": Algorithm(partial(run_rnd_trainer, parts=DQN), DQN.acting, dqn_bytes, check=check_replay),
    "r2d2": Algorithm(
        partial(run_rnd_trainer, parts=R2D2),
        R2D2.acting,
        r2d2_bytes,
        on_xla=("learner",),
        many_actors=True,
        check=check_replay,
    ),
}
