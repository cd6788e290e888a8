"""The networks that a run's settings and environment call for."""

import math
from collections.abc import Callable
from typing import Any

import torch

from environments.contract import EnvSpec
from rnd.agents.core import Core, CoreSettings
from rnd.bonus import RNDBonus
from rnd.engine import Engine
from rnd.networks.layers import share_patches
from rnd.networks.trunk import Trunk
from rnd.peers import Peers
from training.actor import Acting
from util.config import Config
from util.devices import Device
from util.seeds import derive_seed

PAPER_PREDICTOR_ENVS = 32  # the paper keeps the predictor's batch at its size with this many environments
_PIECE_VALUES = 256 * 4 * 84 * 84  # the input of a piece on the CPU: its activations then fit the cache


def build_bonus(config: Config, spec: EnvSpec) -> RNDBonus | None:
    if config.bonus == "none":
        return None
    discount, memory = config.int_reward_discount, config.bonus_scale_memory
    return RNDBonus(spec.shapes, config.bonus_size, discount, memory, config.bonus_outputs)


def build_engine(
    config: Config, spec: EnvSpec, device: Device, after_piece: Callable[[], None], peers: Peers
) -> Engine:
    size, threads = piece_size(config, spec, device.is_cpu), device.threads if device.is_cpu else 1
    moving = (device.upload, after_piece, device.shard, device.download)
    return Engine(device.torch, size, threads, not device.is_xla, *moving, peers)


def build_core(acting: Acting, config: Config, spec: EnvSpec, engine: Engine) -> Core:
    """With the run's first weights, which the seed decides."""
    share = config.rnd_update_proportion or min(1.0, PAPER_PREDICTOR_ENVS / config.num_workers)
    torch.manual_seed(derive_seed(config.seed, "weights"))
    policy, bonus = acting.build_policy(config, spec), build_bonus(config, spec)
    core = Core(policy, bonus, config.section(CoreSettings, rnd_update_proportion=share), engine)
    if engine.device.type == "cpu":
        share_patches(core.modules)
    return core


def load_networks(
    acting: Acting, config: Config, spec: EnvSpec, state: dict[str, Any]
) -> tuple[Trunk, RNDBonus | None]:
    """From a checkpoint's `state`."""
    policy, bonus = acting.build_policy(config, spec), build_bonus(config, spec)
    policy.load_state_dict(state["learner"]["policy"])
    if bonus is not None:
        bonus.load_state_dict(state["learner"]["bonus"])
    return policy, bonus


def piece_size(config: Config, spec: EnvSpec, on_cpu: bool) -> int:
    """Samples per forward and backward pass. An accelerator takes the whole minibatch."""
    if not on_cpu:
        return config.samples_per_step
    return min(config.samples_per_step, max(1, _PIECE_VALUES // sample_values(config, spec)))


def sample_values(config: Config, spec: EnvSpec) -> int:
    """The numbers in one stack of observations."""
    return config.frame_stack * sum(math.prod(shape) for shape in spec.shapes.values())
