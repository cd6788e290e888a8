"""All that shared code knows about an algorithm. training/algorithms/table.py lists them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rnd.environments.contract import EnvSpec
from rnd.training.networks import PolicyKind
from rnd.training.runs.run import Run
from rnd.util.config.schema import Config
from rnd.util.placement import Placement


def _accept(*_: object) -> None:
    """There is nothing to refuse or to do."""


@dataclass(frozen=True)
class Algorithm:
    train: Callable[[Run], None]
    policy: PolicyKind | None
    ram_estimate: Callable[[Config, EnvSpec, Placement], int]
    check: Callable[[Config], None] = _accept  # refuses settings that do not go together
    # Refuses a new run before it has a folder. A branch has its checkpoint's `state`, and any other run {}.
    check_start: Callable[[Config, dict[str, Any]], object] = _accept
    restore_files: Callable[[Run], None] = _accept  # of a finished run, those that its checkpoint gives
    replays: bool = False  # it learns from a replay buffer
    scales_out: bool = False  # over the ranks of torchrun
    on_xla: tuple[str, ...] = ("learner", "actor")
    many_actors: bool = False  # one in each of the EnvProcesses
    process_per_env: bool = False  # each environment has a process, which also learns
