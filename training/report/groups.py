"""Runs that differ only in their seed form a group, which is named by what sets it apart."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rnd.training.report.metric import SCORE, Metric
from rnd.training.report.records import RunRecord
from rnd.training.runs.identity import learning_settings, schedules_of
from rnd.util.config.schema import Config, key_of
from rnd.util.jsonl import Line

_LONGEST_LABEL = 60  # characters; a group with more to say gets a number


@dataclass
class Group:
    label: str  # short enough for a legend
    settings: str  # those in which it differs from the others of its environment
    runs: list[RunRecord]
    is_renamed: bool = False  # by the user

    @property
    def name(self) -> str:
        """In the tables. Groups of one name are pooled over the environments."""
        return self.label if self.is_renamed else self.settings

    @cached_property
    def agent_steps(self) -> int:
        """Where its runs are compared: at the end of the shortest that finished, or else of the shortest."""
        trained = [run for run in self.runs if _has_trained(run)]
        return min(
            (run.agent_steps for run in [run for run in trained if run.finished] or trained), default=0
        )

    @cached_property
    def compared(self) -> dict[RunRecord, Line]:
        """The runs that make its figures, each with its metrics at `agent_steps`."""
        lines = {
            run: run.line_at(self.agent_steps) for run in self.runs if _has_trained(run, self.agent_steps)
        }
        return {run: line for run, line in lines.items() if line}

    @cached_property
    def evaluated(self) -> dict[RunRecord, Line]:
        """The compared runs' evaluations at the last update, up to `agent_steps`, at which all have one."""
        by_update = {
            run: {own["update"]: own for own in run.evaluation_lines() if own["update"] <= line["update"]}
            for run, line in self.compared.items()
        }
        shared = set.intersection(*map(set, by_update.values())) if by_update else set()
        return {run: lines[max(shared)] for run, lines in by_update.items() if shared}

    def lines(self, metric: Metric) -> dict[RunRecord, Line]:
        return self.evaluated if metric.is_evaluated else self.compared

    def values(self, metric: Metric) -> dict[RunRecord, float]:
        """Of the compared runs that have the metric."""
        values = {run: metric.value(line) for run, line in self.lines(metric).items()}
        return {run: value for run, value in values.items() if value is not None}

    def caveats(self) -> Iterator[str]:
        """Whatever would make a reader misjudge its figures."""
        runs, at = list(self.compared), f"{self.agent_steps:,} steps"
        for run in self.runs:
            yield from run.caveats
            if run not in self.compared:
                state = "" if run.finished else "unfinished, and is "
                yield f"{run.folder}, at {run.agent_steps:,} steps, is {state}left out of its group's figures"
        if longer := [run for run in runs if not run.is_at(run.agent_steps, self.agent_steps)]:
            yield f"{folders_of(longer)} went on further, but the group is compared at {at}"
        if taught := [run for run in runs if run.config.demonstrations]:
            yield f"{folders_of(taught)} trained with restores, and the steps shown leave out the search's"
        if searched := [run for run in runs if run.config.search_steps]:
            yield f"{folders_of(searched)} trained with restores. The steps shown include the search's"
        seeds = Counter(run.config.seed for run in runs)
        if twins := [run for run in runs if seeds[run.config.seed] > 1]:
            yield f"{folders_of(twins)} repeat a seed, but count as separate runs"
        parents = Counter(run.origin.get("run") for run in runs)
        if siblings := [run for run in runs if run.origin and parents[run.origin["run"]] > 1]:
            yield f"{folders_of(siblings)} branch from one run, so they are not independent"
        scores = self.values(SCORE)
        scoreless = [run for run in runs if run not in scores]
        if 0 < len(scoreless) < len(runs):
            yield f"{folders_of(scoreless)} had ended no episode at {at}, so the score is of the others"
        if len(runs) > 1 and any(run.evaluations for run in runs) and not self.evaluated:
            yield f"{folders_of(runs)} were not all evaluated at one step, so they have no evaluation score"
        if len({greedy for run in runs for greedy in run.evaluations.get("greedy", ())}) > 1:
            yield f"the evaluations of {folders_of(runs)} mix greedy and sampled actions"


def _has_trained(run: RunRecord, agent_steps: int | None = None) -> bool:
    """By itself, before that step or its last: a branch's log begins with its parent's."""
    return min(agent_steps or run.agent_steps, run.agent_steps) > run.origin.get("agent_steps", 0)


def folders_of(runs: Iterable[RunRecord]) -> str:
    return ", ".join(str(run.folder) for run in runs)


def group_runs(runs: Sequence[RunRecord]) -> dict[str, list[Group]]:
    """The groups of each task, since the scores of two cannot share an axis. Arguments make another task."""
    tasks: dict[str, dict[str, list[RunRecord]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        settings = learning_settings(run.config)
        tasks[settings["env_name"]][settings["env_kwargs"] + settings["reset_options"]].append(run)
    return {
        _task_name(env_name, own[0], [other[0] for other in variants.values()]): _label(_by_settings(own))
        for env_name, variants in tasks.items()
        for own in variants.values()
    }


def _task_name(env_name: str, run: RunRecord, variants: Sequence[RunRecord]) -> str:
    """With the arguments that set it apart."""
    apart = [
        f"{name}={_shown(value)}"
        for setting in ("env_kwargs", "reset_options")
        for name, value in getattr(run.config, setting).items()
        if any(repr(getattr(other.config, setting).get(name, ...)) != repr(value) for other in variants)
    ]
    return " ".join([env_name, *apart])


def _by_settings(runs: list[RunRecord]) -> dict[tuple, list[RunRecord]]:
    known = [run.registration for run in runs if run.registration]
    names = dict.fromkeys(name for each in known for name in each)
    changing = [name for name in names if len({each.get(name) for each in known}) > 1]
    inputs = {name: _input_names(runs, name) for name in ("demonstrations", "init_from")}
    groups = defaultdict(list)
    for run in runs:
        settings = learning_settings(run.config) | {name: own.get(run) for name, own in inputs.items()}
        del settings["seed"], settings["env_name"]
        settings["num_epochs"] = run.config.last_update() if schedules_of(run.config) else None
        settings |= {name: (run.registration or {}).get(name, "not recorded") for name in changing}
        groups[tuple(settings.items())].append(run)
    return groups


def _input_names(runs: Sequence[RunRecord], name: str) -> dict[RunRecord, str]:
    """For each run that was given a route or a parent run: one name for one content, whatever its path."""
    paths = {run: path for run in runs if (path := getattr(run.config, name))}
    contents = {run: run.digests.get(name, path) for run, path in paths.items()}
    given = {(run.config.seed, path, contents[run]) for run, path in paths.items()}
    if len(given) > 1 and all(len(set(column)) == len(given) for column in zip(*given, strict=True)):
        return dict.fromkeys(paths, "by seed")  # each seed has its own
    first_paths = {contents[run]: path for run, path in reversed(paths.items())}
    uses = Counter(first_paths.values())
    labels = {content: path + f" #{content:.8}" * (uses[path] > 1) for content, path in first_paths.items()}
    return {run: labels[content] for run, content in contents.items()}


def _key(name: str) -> str:
    return key_of(name) if name in Config.model_fields else name


def _shown(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool | None) else str(value)


def _label(groups: dict[tuple, list[RunRecord]]) -> list[Group]:
    every, result = [dict(key) for key in groups], []
    # With the bonus first, so that it has the same color in every report.
    for number, key in enumerate(sorted(groups, key=lambda key: dict(key)["bonus"] == "none"), start=1):
        own = dict(key)
        settings = ", ".join(f"{_key(name)}: {_shown(own[name])}" for name in _distinguishing(own, every))
        label = settings if len(settings) <= _LONGEST_LABEL else f"group {number}"
        result.append(Group(label, settings, sorted(groups[key], key=lambda run: run.config.seed)))
    return result


def _distinguishing(own: dict[str, Any], every: list[dict[str, Any]]) -> list[str]:
    """The settings that name a group. An algorithm brings its own values, and a class its own options."""

    def differs(name: str, *among_same: str) -> bool:
        kin = (other for other in every if all(other[each] == own[each] for each in among_same))
        return any(other[name] != own[name] for other in kin)

    owners = {"bonus_options": ["bonus"], "encoder_options": ["encoder"]}
    first = [name for name in ("algorithm", "bonus") if differs(name)] if differs("algorithm") else []
    rest = [name for name in own if name not in first and differs(name, "algorithm", *owners.get(name, ()))]
    return [name for name in first + rest or ["bonus"] if name != "num_epochs" or own[name]]
