"""Estimates of the RAM that a run takes, so that one that cannot fit is refused at its start."""

import torch

from environments.contract import EnvSpec
from rnd.weights import weights_of
from training.algorithm import Algorithm
from training.extensions import build_bonus
from training.networks import build_policy, microbatch_size, sample_values
from util.config.schema import Config
from util.placement import Placement
from util.shared import layout_bytes

TORCH_PROCESS_BYTES = 330_000_000


def count_weights(algorithm: Algorithm, config: Config, spec: EnvSpec) -> tuple[int, int]:
    """The number of weights and the size of the policy's hidden state, without allocating ours."""
    with torch.device("meta"):
        policy, bonus = build_policy(algorithm, config, spec), build_bonus(config, spec, config.num_workers)
    weights = sum(weight.numel() for module in (policy, bonus) if module for weight in weights_of(module))
    return weights, policy.hidden_state_size


def lockstep_bytes(algorithm: Algorithm, config: Config, spec: EnvSpec, placement: Placement) -> int:
    """An estimate of the RAM of a rank's runner, learner and evaluator."""
    (weights, hidden_state_size), envs = count_weights(algorithm, config, spec), len(placement.envs)
    slots = (1 + config.policy_lag) * layout_bytes(
        algorithm.slot_layout(config, spec, hidden_state_size, envs)
    )
    # Per sample: the target's features twice while they are joined, and indices for every pass.
    outputs = (config.bonus_outputs or config.bonus_size) * (config.bonus != "none")
    per_sample = 8 * outputs + 24 * config.ppo_passes + 8 * config.frame_stack + 100
    at_once = envs
    if placement.learner == "cpu":
        microbatch = max(
            microbatch_size(algorithm, config, spec, on_cpu=True),
            config.rollout_steps if config.recurrent else 0,
        )
        at_once += min(placement.learner_threads * microbatch, max(microbatch, envs * config.rollout_steps))
    copies = 5 if config.normalize_images else 3
    activations = (
        at_once * 4 * (copies * sample_values(config, spec) + 30 * config.hidden_size + 4 * spec.actions)
    )
    # Weights, gradients and two moments, and the copies for a rollback and a save.
    networks = 4 * 12 * weights
    processes = (3 if config.eval_every_steps else 2) * TORCH_PROCESS_BYTES
    return processes + networks + slots + envs * config.rollout_steps * per_sample + activations
