"""The networks that a run's settings and environment call for, and the memory that training them takes."""

import math
from collections.abc import Callable
from typing import Any

import torch

from environments.contract import EnvSpec
from rnd.bonus import RNDBonus
from rnd.core import Core, CoreSettings
from rnd.engine import Engine
from rnd.layers import share_patches
from rnd.peers import Peers
from rnd.trunk import Trunk
from training.actor import Acting
from util.config import Config
from util.devices import Device
from util.placement import Placement
from util.seeds import derive_seed
from util.shared import layout_bytes

PAPER_PREDICTOR_ENVS = 32  # the paper keeps the predictor's batch at its size with this many environments
TORCH_PROCESS_BYTES = 330_000_000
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
    return min(config.samples_per_step, max(1, _PIECE_VALUES // _sample_values(config, spec)))


def count_weights(acting: Acting, config: Config, spec: EnvSpec) -> tuple[int, int]:
    """The number of weights and the size of the policy's memory, without allocating any."""
    with torch.device("meta"):
        policy, bonus = acting.build_policy(config, spec), build_bonus(config, spec)
    weights = sum(each.numel() for module in (policy, bonus) if module for each in module.parameters())
    return weights, policy.memory_size


def lockstep_bytes(acting: Acting, config: Config, spec: EnvSpec, placement: Placement) -> int:
    """An estimate of the host memory of a rank's runner, learner and evaluator."""
    (weights, memory_size), envs = count_weights(acting, config, spec), len(placement.envs)
    slots = (1 + config.policy_lag) * layout_bytes(acting.layout(config, spec, memory_size, envs))
    # Per sample: the target's features twice while they are joined, and indices for every pass.
    outputs = (config.bonus_outputs or config.bonus_size) * (config.bonus != "none")
    per_sample = 8 * outputs + 24 * config.ppo_passes + 8 * config.frame_stack + 100
    at_once = envs
    if placement.learner == "cpu":
        piece = max(piece_size(config, spec, on_cpu=True), config.rollout_steps if config.recurrent else 0)
        at_once += min(placement.learner_threads * piece, max(piece, envs * config.rollout_steps))
    copies = 5 if config.normalize_images else 3
    activations = (
        at_once * 4 * (copies * _sample_values(config, spec) + 30 * config.hidden_size + 4 * spec.actions)
    )
    # Weights, gradients and two moments, and the copies for a rollback and a save.
    networks = 4 * 12 * weights
    processes = (3 if config.eval_every_steps else 2) * TORCH_PROCESS_BYTES
    return processes + networks + slots + envs * config.rollout_steps * per_sample + activations


def _sample_values(config: Config, spec: EnvSpec) -> int:
    return config.frame_stack * sum(math.prod(shape) for shape in spec.shapes.values())
