"""All that shared code knows about an algorithm. training/algorithms/table.py lists them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rnd.environments.contract import EnvSpec
    from rnd.networks.encoders import Encoder
    from rnd.networks.trunk import Trunk
    from rnd.training.collect.actor import LocalActor
    from rnd.training.collect.runner import Runner
    from rnd.training.learner import Agent, AgentContext
    from rnd.training.runs.run import Run
    from rnd.training.trainer import Lockstep
    from rnd.util.config.schema import Config
    from rnd.util.placement import Placement
    from rnd.util.shared import Layout


def _accept(config: Config) -> None:
    """Any valid settings go together."""


def _only_policy(spec: EnvSpec, build: Callable[[EnvSpec, int], Any]) -> Any:
    return build(spec, 1)


@dataclass(frozen=True)
class Algorithm:
    """It travels to child processes, so its functions must be importable by name."""

    # How it plays.
    build_network: Callable[[Encoder, Config, EnvSpec], Trunk]
    actor: type[LocalActor]
    slot_layout: Callable[[Config, EnvSpec, int, int], Layout]  # by hidden state size and environments

    # How it learns. The lockstep loop, in training/trainer.py, uses the last two.
    train: Callable[[Run], None]
    samples_per_step: Callable[[Config], int]  # the states that one gradient step runs the policy on
    build_agent: Callable[[AgentContext], Agent] | None
    start_runner: Callable[[Run, Lockstep], tuple[Runner, str]] | None

    # What it needs.
    ram_estimate: Callable[[Algorithm, Config, EnvSpec, Placement], int]
    check: Callable[[Config], None] = _accept  # refuses settings that do not go together
    replays: bool = False  # it learns from a replay buffer
    scales_out: bool = False  # over the ranks of torchrun
    on_xla: tuple[str, ...] = ("learner", "actor")
    many_actors: bool = False  # one in each of the EnvProcesses
    process_per_env: bool = False  # each environment has a process, which also learns

    # What several agents change. `per_policy` builds each policy's module, by its spec and number of agents.
    per_policy: Callable[[EnvSpec, Callable[[EnvSpec, int], Any]], Any] = _only_policy
