"""Matching the names in a user's options to the report's environments and groups."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, NoReturn

from rnd.training.report.groups import Group, group_runs
from rnd.training.report.options import ReportOptions
from rnd.training.report.records import RunRecord
from rnd.training.runs.identity import short_name
from rnd.util.errors import BadInput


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
    every_group = [group.settings for groups in found.values() for group in groups]
    for old in options.labels:
        if not any(_find(old, groups) or old in env_names[name] for name, groups in found.items()):
            _refuse(old, "single group or environment to label", [*every_group, *found])
    for given in options.normalize:
        if not any(given in spellings for spellings in env_names.values()):
            _refuse(given, "environment to normalize", found)
    environments = [_environment(name, env_names[name], groups, options) for name, groups in found.items()]
    if options.baseline is not None and not any(environment.baseline for environment in environments):
        _refuse(options.baseline, "single group to be the baseline", every_group)
    if options.normalize and len(environments) == 1:
        raise BadInput("normalizing is for pooling several environments, and these runs have only one")
    if options.normalize and (raw := [each.name for each in environments if not each.ends]):
        raise BadInput(f"normalize every environment or none. There are no values for {', '.join(raw)}")
    return environments


def _environment(name: str, spellings: list[str], groups: list[Group], options: ReportOptions) -> Environment:
    """Its groups are in the order of the labels, with the others behind them."""
    renamed: dict[str, Group] = {}  # by their settings
    for old, new in options.labels.items():
        if group := _find(old, groups):
            renamed.setdefault(group.settings, replace(group, label=new, is_renamed=True))
    renamed |= {group.settings: group for group in groups if group.settings not in renamed}
    ordered = list(renamed.values())
    for twice in (new for new, count in Counter(group.name for group in ordered).items() if count > 1):
        raise BadInput(f"two groups of {name} would be labeled {twice}")
    baseline = options.baseline and (_find(options.baseline, ordered) or _find(options.baseline, groups))
    return Environment(
        name,
        next((new for old, new in options.labels.items() if old in spellings), name),
        ordered,
        renamed[baseline.settings].name if baseline else None,
        next((ends for given, ends in options.normalize.items() if given in spellings), None),
    )


def _env_names(env_name: str, groups: Sequence[Group]) -> list[str]:
    return [env_name, short_name(env_name), *(run.config.env_name for group in groups for run in group.runs)]


def _refuse(name: str, what: str, known: Iterable[str]) -> NoReturn:
    raise BadInput(f"{name!r:.80} is no {what}. There are: {'; '.join(dict.fromkeys(known))}")


def _find(name: str, groups: Sequence[Group]) -> Group | None:
    """The group with that label or those settings, or else the only one whose settings include them."""
    given = _parts(name)
    for found in (
        [group for group in groups if name == group.label],
        [group for group in groups if given in (_parts(group.settings), _parts(group.label))],
        [group for group in groups if given <= _parts(group.settings)],
    ):
        if len(found) == 1:
            return found[0]
    return None


def _parts(name: str) -> set[tuple[str, Hashable]]:
    """Its keys and values, however a sweep's flags and folders spell them: `learning-rate=1e-3`."""
    plain = re.sub(r"[\s\"']", "", name).replace("=", ":").replace("@", ":")
    return set(map(_pair, re.split(r",(?![^{}]*})", plain)))  # at the commas outside a mapping


def _pair(text: str) -> tuple[str, Hashable]:
    key, _, value = text.partition(":")
    return re.sub("[-_]", "", key).lower(), _value(value)


def _value(text: str) -> Hashable:
    if text.startswith("{"):  # its keys may stand in any order
        return frozenset(map(_pair, text.strip("{}").split(",")))
    try:
        return float(text)
    except ValueError:
        return "none" if text == "null" else text
