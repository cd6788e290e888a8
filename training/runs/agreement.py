"""Settling on one experiment for all the ranks of torchrun, or refusing it on all of them."""

from rnd.environments.contract import EnvSpec
from rnd.training.runs.identity import differences
from rnd.training.runs.source import Source, resolve
from rnd.training.settings import Request
from rnd.util.config.learning import LEARNING_GROUPS
from rnd.util.config.schema import BUDGET, DEVICES, PROCESSES, Config, names_in
from rnd.util.errors import BadInput
from rnd.util.placement import Placement
from rnd.util.ranks import Ranks


def agree_on_settings(request: Request, ranks: Ranks) -> tuple[Config, Source | None]:
    """The run's settings, and on the leading rank the checkpoint that StateDict names.

    Each rank may have its own devices and processes. Paths and intervals are the leader's.
    """
    with ranks.together():
        asked = request.on_preset()
    leaders, *others = ranks.exchange(asked)
    for index, other in enumerate(others, start=1):
        if changes := differences(other, leaders, names_in(*LEARNING_GROUPS, BUDGET), ("there", "on rank 0")):
            raise BadInput(f"all ranks need the same settings, and rank {index} has others: {changes}")
    with ranks.together():
        config, source = resolve(request) if ranks.leads else (asked, None)
    own = {name: getattr(asked, name) for name in names_in(DEVICES, PROCESSES)}
    own = {name: value for name, value in own.items() if value != getattr(leaders, name)}
    return ranks.follow(config).replace(**own), source


def check_shares(config: Config, ranks: int) -> None:
    """NumWorkers and BatchSize are totals, and each rank takes an equal part."""
    if config.num_workers % ranks:
        fewer = config.num_workers - config.num_workers % ranks
        raise BadInput(
            f"NumWorkers {config.num_workers} cannot be shared evenly by {ranks} ranks. It counts the "
            f"environments of all ranks: try {f'{fewer} or ' if fewer else ''}{fewer + ranks}"
        )
    unit, samples = (config.rollout_steps, "whole sequences") if config.recurrent else (1, "samples")
    if config.uses("batch_size") and config.batch_size // unit % ranks:
        raise BadInput(
            f"BatchSize {config.batch_size} cannot be shared evenly by {ranks} ranks. It counts the "
            f"{samples} of all ranks: make it a multiple of {ranks * unit}"
        )


def check_machines(config: Config, spec: EnvSpec, placement: Placement, ranks: Ranks) -> None:
    """Learners of unlike kinds would wait for each other in different groups."""
    leaders, *others = ranks.exchange(
        {
            "the environment": spec.signature,
            "the learner's device": placement.learner.partition(":")[0],
            "InProcess": config.in_process,
        }
    )
    for index, other in enumerate(others, start=1):
        for name in (name for name in leaders if other[name] != leaders[name]):
            raise BadInput(
                f"{name} must be alike on all ranks: {leaders[name]} on rank 0, {other[name]} on rank {index}"
            )
