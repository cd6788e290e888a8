"""Small agents and random rollouts. T and N differ, since equal ones hide a transposed axis."""

import torch

from rnd.agents.ppo import PPOAgent, PPOSettings
from rnd.agents.train_state import Schedule
from rnd.bonus import RNDBonus
from rnd.execution.device_rollout import DeviceRollout
from rnd.execution.executor import Executor
from rnd.networks.distributions import Categorical
from rnd.networks.encoders import NatureEncoder
from rnd.networks.policy import Policy
from rnd.networks.trunk import TrunkSettings
from rnd.rollout import Rollout
from rnd.spec import Spec

T, N, STACK, ACTIONS, HIDDEN = 6, 4, 3, 5, 8
SHAPES = {"image": (1, 36, 44), "vector": (2,)}
SPEC = Spec(SHAPES, ACTIONS, STACK, N)
SETTINGS = {
    "self_imitation": 0.0,
    "center_bonus": False,
    "bonus_scale_memory": 1.0,
    "ext_reward_discount": 0.9,
    "int_reward_discount": 0.8,
    "ext_coeff": 2.0,
    "int_coeff": 0.5,
    "clip_rewards": True,
    "scale_rewards": False,
    "bootstrap_time_limit": True,
    "normalize_advantages": False,
    "clip_grad_norm": None,
    "batch_size": T * N,
    "ppo_passes": 1,
    "ppo_clip_range": 0.1,
    "ppo_entropy_coeff": 0.05,
    "ppo_adv_lambda": 0.7,
    "rnd_update_proportion": 1.0,
    "lag_correction": False,
    "bonus_limit": None,
    "value_coeff": 1.0,
    "optimizer": "adam",
    "optimizer_epsilon": 1e-8,
}


def section(kind, settings):
    return kind(**{name: (SETTINGS | settings)[name] for name in kind.__dataclass_fields__})


def make_policy(recurrent=False):
    return Policy(NatureEncoder(SPEC), Categorical(ACTIONS), TrunkSettings(HIDDEN, recurrent))


def make_agent(recurrent=False, bonus=True, executor=None, policy=None, kind=PPOAgent, **settings):
    """`bonus` is whether to have RND, or else a class."""
    torch.manual_seed(0)
    policy = policy or make_policy(recurrent)
    built = RNDBonus(SHAPES, features=16, discount=0.8) if bonus is True else bonus(SPEC) if bonus else None
    settings = section(PPOSettings, settings | ({} if bonus else {"int_coeff": 0.0}))
    return kind(policy, built, settings, executor or on_cpu(1000))


def next_frames(rollout):
    return DeviceRollout(rollout, on_cpu(1000)).next_frames()


def on_cpu(microbatch_size, threads=1, **more):
    return Executor(torch.device("cpu"), microbatch_size, threads, **more)


def make_rollout(recurrent=False, seed=1, **fields):
    torch.manual_seed(seed)
    terminated = torch.rand(T, N) < 0.2
    truncated = (torch.rand(T, N) < 0.2) & ~terminated
    ages = [torch.randint(4, (N,))]
    for ended in terminated | truncated:
        ages.append((ages[-1] + 1) * ~ended)
    random = {
        "frames": {
            "image": torch.randint(256, (STACK + T, N, *SHAPES["image"]), dtype=torch.uint8),
            "vector": torch.randn(STACK + T, N, 2),
        },
        "ages": torch.stack(ages).int(),
        "hidden_states": torch.randn(T + 1, N, HIDDEN if recurrent else 0),
        "values": torch.randn(T + 1, N, 2),
        "actions": torch.randint(ACTIONS, (T, N)),
        "log_probs": torch.tensor(1 / ACTIONS).log() + 0.15 * torch.randn(T, N),
        "rewards": 2 * torch.randn(T, N),
        "terminated": terminated,
        "truncated": truncated,
        "final_values": torch.randn(T, N),
    }
    return Rollout(**random | fields)


def update(agent, rollout, learning_rate=1e-3):
    return agent.update(rollout, Schedule(learning_rate, 0.5), torch.Generator().manual_seed(0))


def applied_gradients(agent):
    """A list that gains the flat gradient at each of the optimizer's steps."""
    seen, step = [], agent.state.optimizer.step

    def remember(learning_rate):
        seen.append(torch.cat([parameter.grad.flatten() for parameter in agent.state.parameters]).cpu())
        step(learning_rate)

    agent.state.optimizer.step = remember
    return seen
