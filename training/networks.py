"""The networks, the executor and the agent's settings that a run calls for."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from rnd.bonus import Bonus
from rnd.environments.contract import EnvSpec
from rnd.execution.executor import Executor
from rnd.networks.encoders import Encoder
from rnd.networks.layers import share_patches
from rnd.networks.trunk import Trunk
from rnd.peers import Peers
from rnd.training.collect.actor import LocalActor
from rnd.training.extensions import build_bonus, build_encoder
from rnd.util.config.schema import Config
from rnd.util.devices import Device
from rnd.util.errors import BadInput
from rnd.util.seeds import derive_seed
from rnd.util.shared import Layout

PAPER_PREDICTOR_ENVS = 32  # the paper keeps the predictor's batch at its size with this many environments
_MICROBATCH_VALUES = 416 * 4 * 84 * 84  # its input on the CPU: more would share more patches, but take memory
Settings = TypeVar("Settings")


def _only_policy(spec: EnvSpec, build: Callable[[EnvSpec, int], Any]) -> Any:
    return build(spec, 1)


@dataclass(frozen=True)
class PolicyKind:
    """How an algorithm plays. It travels to child processes, so its functions must be importable by name."""

    build_network: Callable[[Encoder, Config, EnvSpec], Trunk]
    actor: type[LocalActor]
    slot_layout: Callable[[Config, EnvSpec, int, int], Layout]  # by hidden state size and environments
    samples_per_step: Callable[[Config], int]  # the states that one gradient step runs the policy on
    # Builds each policy's module, by its spec and its number of agents.
    per_policy: Callable[[EnvSpec, Callable[[EnvSpec, int], Any]], Any] = _only_policy


def build_policy(kind: PolicyKind, config: Config, spec: EnvSpec) -> Trunk:
    return kind.per_policy(spec, lambda own, _: kind.build_network(build_encoder(config, own), config, own))


def build_bonuses(kind: PolicyKind, config: Config, spec: EnvSpec, num_envs: int) -> Bonus | None:
    """The bonus, or with several policies one for each."""
    return kind.per_policy(spec, lambda own, agents: build_bonus(config, own, num_envs * agents))


def initial_networks(
    kind: PolicyKind, config: Config, spec: EnvSpec, num_envs: int, device: Device
) -> tuple[Trunk, Bonus | None]:
    """For training on `device`, with the initial weights that the run's seed decides."""
    torch.manual_seed(derive_seed(config.seed, "weights"))
    policy = build_policy(kind, config, spec)
    networks = policy, build_bonuses(kind, config, spec, num_envs)
    for network in networks:
        if network is not None and device.is_cpu:
            share_patches(network)
    return networks


def load_networks(
    kind: PolicyKind, config: Config, spec: EnvSpec, state: dict[str, Any]
) -> tuple[Trunk, Bonus | None]:
    """From a checkpoint's `state`. The bonus is for one environment."""
    policy = build_policy(kind, config, spec)
    bonus = kind.per_policy(spec, lambda own, _: build_bonus(config, own, num_envs=1))
    try:
        policy.load_state_dict(state["learner"]["policy"])
        if bonus is not None:
            bonus.load_state_dict(state["learner"]["bonus"])
    except RuntimeError as error:
        raise BadInput(
            f"the checkpoint does not fit Encoder {config.encoder} and Bonus {config.bonus} as their code "
            f"and options are now: {' '.join(str(error).split()):.400}"
        ) from error
    return policy, bonus


def agent_settings(section: type[Settings], config: Config, **changes: Any) -> Settings:
    proportion = config.rnd_update_proportion or min(1.0, PAPER_PREDICTOR_ENVS / config.num_workers)
    int_coeff = 0.0 if config.bonus == "none" else config.int_coeff
    return config.section(section, rnd_update_proportion=proportion, int_coeff=int_coeff, **changes)


def build_executor(
    kind: PolicyKind,
    config: Config,
    spec: EnvSpec,
    device: Device,
    sync: Callable[[], None],
    peers: Peers,
) -> Executor:
    return Executor(
        device.torch,
        microbatch_size(kind, config, spec, device.is_cpu),
        threads=device.threads if device.is_cpu else 1,
        fused_adam=not device.is_xla,
        upload=device.upload,
        refill=device.refill,
        sync=sync,
        shard=device.shard,
        download=device.download,
        peers=peers,
    )


def microbatch_size(kind: PolicyKind, config: Config, spec: EnvSpec, on_cpu: bool) -> int:
    """Samples per forward and backward pass. An accelerator takes the whole minibatch."""
    whole = kind.samples_per_step(config)
    return min(whole, max(1, _MICROBATCH_VALUES // sample_values(config, spec))) if on_cpu else whole


def sample_values(config: Config, spec: EnvSpec) -> int:
    """The numbers in one stack of observations."""
    return config.frame_stack * sum(math.prod(shape) for shape in spec.shapes.values())
