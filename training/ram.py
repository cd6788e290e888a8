"""Estimates of a run's memory: its RAM, so that one that cannot fit is refused at once, and its device's."""

import torch

from rnd.environments.contract import EnvSpec
from rnd.training.networks import PolicyKind, build_bonuses, build_policy, microbatch_size, sample_values
from rnd.training.runs.algorithm import Algorithm
from rnd.util.config.schema import Config
from rnd.util.placement import Placement
from rnd.util.shared import layout_bytes
from rnd.weights import weights_of

TORCH_PROCESS_BYTES = 330_000_000
CUDA_CONTEXT_BYTES = 600_000_000  # assumed: it varies with the GPU and the driver


def count_weights(kind: PolicyKind, config: Config, spec: EnvSpec) -> tuple[int, int]:
    """The number of weights and the size of the policy's hidden state, without allocating ours."""
    with torch.device("meta"):
        policy = build_policy(kind, config, spec)
        bonus = build_bonuses(kind, config, spec, config.num_workers)
    weights = sum(weight.numel() for module in (policy, bonus) if module for weight in weights_of(module))
    return weights, policy.hidden_state_size


def lockstep_bytes(kind: PolicyKind, config: Config, spec: EnvSpec, placement: Placement) -> int:
    """An estimate of the RAM of a rank's runner, learner and evaluator."""
    (weights, hidden_state_size), envs = count_weights(kind, config, spec), len(placement.envs)
    slot = layout_bytes(kind.slot_layout(config, spec, hidden_state_size, envs))
    slots = (1 + config.policy_lag + (placement.learner != "cpu")) * slot  # an upload makes one more copy
    at_once = envs
    if placement.learner == "cpu":
        microbatch = max(
            microbatch_size(kind, config, spec, on_cpu=True),
            config.rollout_steps if config.recurrent else 0,
        )
        at_once += min(placement.learner_threads * microbatch, max(microbatch, envs * config.rollout_steps))
    # Weights, gradients and two moments, and the copies for a rollback and a save.
    networks = 4 * 12 * weights
    processes = (3 if config.eval_every_steps else 2) * TORCH_PROCESS_BYTES
    return (
        processes + networks + slots + _kept_bytes(config, envs) + at_once * _activation_bytes(config, spec)
    )


def device_bytes(algorithm: Algorithm, config: Config, spec: EnvSpec, placement: Placement) -> int:
    """An estimate of the memory that a rank takes on its learner's accelerator, with the default encoder."""
    if (kind := algorithm.policy) is None:
        return 0
    (weights, hidden_state_size), envs = count_weights(kind, config, spec), len(placement.envs)
    slot = layout_bytes(kind.slot_layout(config, spec, hidden_state_size, envs))
    at_once = kind.samples_per_step(config) // placement.rank.count
    learner = 4 * 5 * weights + slot + _kept_bytes(config, envs) + at_once * _activation_bytes(config, spec)
    context = CUDA_CONTEXT_BYTES * (placement.learner != "xla")  # one for each process that opens the GPU
    if algorithm.process_per_env:
        return envs * (learner + context)
    actors = placement.env_processes if algorithm.many_actors else 1
    return learner + context * (1 + actors * (placement.actor == placement.learner))


def _kept_bytes(config: Config, envs: int) -> int:
    """For each step: the target's features twice while they are joined, and indices for every pass."""
    outputs = (config.bonus_outputs or config.bonus_size) * (config.bonus != "none")
    return envs * config.rollout_steps * (8 * outputs + 24 * config.ppo_passes + 8 * config.frame_stack + 100)


def _activation_bytes(config: Config, spec: EnvSpec) -> int:
    """Of one sample, with their gradients."""
    copies = 5 if config.normalize_images else 3
    return 4 * (copies * sample_values(config, spec) + 30 * config.hidden_size + 4 * spec.actions)
