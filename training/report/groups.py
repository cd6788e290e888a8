"""Runs that differ only in their seed form a group, which is named by what sets it apart."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from training.report.records import RunRecord
from training.runs.identity import learning_settings
from util.config.schema import key_of

_LONGEST_LABEL = 60  # characters; a group with more to say gets a number


class Group(NamedTuple):
    label: str
    settings: str  # those in which it differs from the others of its environment
    runs: list[RunRecord]

    @property
    def caveat(self) -> str:
        """A copy of a run, or a branch from it, is no second sample."""
        seeds = Counter(run.config.seed for run in self.runs)
        twins = [str(run.folder) for run in self.runs if seeds[run.config.seed] > 1]
        return f"{', '.join(twins)} repeat a seed, but count as separate runs" if twins else ""


def group_runs(runs: Sequence[RunRecord]) -> dict[str, list[Group]]:
    """The groups of each environment, since the scores of two cannot share an axis."""
    found: dict[str, dict[tuple, list[RunRecord]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        settings = _settings(run)
        found[settings.pop("env_name")][tuple(settings.items())].append(run)
    return {env_name: _label(groups) for env_name, groups in found.items()}


def _settings(run: RunRecord) -> dict[str, Any]:
    config, settings = run.config, learning_settings(run.config)
    del settings["seed"]
    scheduled = config.decay_learning_rate or config.int_coeff_fade  # then the budget shapes the learning
    scheduled = scheduled or (
        config.uses("importance_end") and config.importance_end != config.importance_start
    )
    return settings | {"num_epochs": config.last_update() if scheduled else None}


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else str(value).lower()


def _label(groups: dict[tuple, list[RunRecord]]) -> list[Group]:
    differing = [
        name for name, value in next(iter(groups)) if any(dict(key)[name] != value for key in groups)
    ]
    result = []
    # With the bonus first, so that it has the same color in every report.
    for number, key in enumerate(sorted(groups, key=lambda key: dict(key)["bonus"] == "none"), start=1):
        shown = [name for name in differing or ["bonus"] if name != "num_epochs" or dict(key)[name]]
        if "algorithm" in differing:  # each brings its own values, so name only what sets its groups apart
            kin = [dict(other) for other in groups if dict(other)["algorithm"] == dict(key)["algorithm"]]
            apart = [name for name in shown if any(other[name] != dict(key)[name] for other in kin)]
            shown = list(dict.fromkeys(["algorithm", *(name for name in shown if name == "bonus"), *apart]))
        settings = ", ".join(f"{key_of(name)}: {_shown(dict(key)[name])}" for name in shown)
        label = settings if len(settings) <= _LONGEST_LABEL else f"group {number}"
        result.append(Group(label, settings, sorted(groups[key], key=lambda run: run.config.seed)))
    return result
