"""Matching the names in a user's options to the report's environments and groups."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from training.report.groups import Group, group_runs
from training.report.options import ReportOptions
from training.report.records import RunRecord
from training.runs.identity import short_name
from util.errors import BadInput


class Environment(NamedTuple):
    name: str
    label: str
    groups: list[Group]
    baseline: str | None  # the name of one of its groups
    ends: tuple[float, float] | None  # the values that count as 0 and 1

    @property
    def runs(self) -> list[RunRecord]:
        return [run for group in self.groups for run in group.runs]


def name_environments(runs: Sequence[RunRecord], options: ReportOptions) -> list[Environment]:
    """A name that matches nothing is refused, with those that would."""
    found = group_runs(runs)
    env_names = {name: _env_names(name, groups) for name, groups in found.items()}
    group_names = {
        group.settings: [group.settings, group.label] for groups in found.values() for group in groups
    }
    _require_known(options.labels, group_names | env_names, "group or environment to label")
    _require_known(options.normalize, env_names, "environment to normalize")
    if options.baseline is not None and not _match([options.baseline], options.labels.values()):
        _require_known([options.baseline], group_names, "group to be the baseline")
    environments = [_environment(name, env_names[name], groups, options) for name, groups in found.items()]
    if options.normalize and len(environments) == 1:
        raise BadInput("normalizing is for pooling several environments, and these runs have only one")
    if options.normalize and (raw := [each.name for each in environments if not each.ends]):
        raise BadInput(f"normalize every environment or none. There are no values for {', '.join(raw)}")
    return environments


def _environment(name: str, spellings: list[str], groups: list[Group], options: ReportOptions) -> Environment:
    """Its groups are in the order of the labels, with the others behind them."""
    order, baseline = [*options.labels, None], None
    renamed: list[tuple[int, Group]] = []
    for group in groups:
        old = _match(options.labels, [group.settings, group.label])
        new = group if old is None else replace(group, label=options.labels[old], is_renamed=True)
        if any(new.name == other.name for _, other in renamed):
            raise BadInput(f"two groups of {name} would be labeled {new.name}")
        renamed.append((order.index(old), new))
        if options.baseline and _match([options.baseline], [group.settings, group.label, new.label]):
            baseline = new.name
    old, ends = _match(options.labels, spellings), _match(options.normalize, spellings)
    return Environment(
        name,
        options.labels[old] if old else name,
        [group for _, group in sorted(renamed, key=lambda pair: pair[0])],
        baseline,
        options.normalize[ends] if ends else None,
    )


def _env_names(env_name: str, groups: Sequence[Group]) -> list[str]:
    return [env_name, short_name(env_name), *(run.config.env_name for group in groups for run in group.runs)]


def _require_known(given: Iterable[str], known: dict[str, list[str]], what: str) -> None:
    for name in given:
        if not any(_match([name], spellings) for spellings in known.values()):
            raise BadInput(f"{name!r:.80} is no {what}. There are: {'; '.join(known)}")


def _match(given: Iterable[str], spellings: Collection[str]) -> str | None:
    """The first of `given` among the `spellings`. `Bonus=none`, as in a sweep, means `Bonus: none`."""

    def plain(name: str) -> str:
        return re.sub(r"\s", "", name).replace("=", ":")

    return next((name for name in given if plain(name) in map(plain, spellings)), None)
