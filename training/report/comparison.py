"""The groups' figures for the chosen metric: in one environment, or pooled over all."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from rnd.training.report import statistics
from rnd.training.report.groups import Group, folders_of
from rnd.training.report.metric import SCORE, Metric
from rnd.training.report.names import Environment
from rnd.training.report.records import RunRecord
from rnd.training.report.statistics import Band, Curve, Estimate
from rnd.training.runs.identity import learning_settings
from rnd.util.config.schema import key_of

POOLED = "all environments"
FEWEST_RUNS = 5  # in a stratum, for an interval to mean much
_MOST_PAIRED = 10  # groups, which are compared pair by pair


@dataclass
class Sample:
    """A group's runs that have the metric. `values` and `curves` have a stratum for each environment."""

    group: Group  # where it is pooled, that of the first environment
    agent_steps: int | None
    values: list[np.ndarray]
    curves: list[list[Curve]]
    first_steps: dict[RunRecord, float] = field(default_factory=dict)  # at the target; infinity is never

    @property
    def runs(self) -> int:
        return sum(map(len, self.values))

    @property
    def has_few_runs(self) -> bool:
        return 0 < min(map(len, self.values)) < FEWEST_RUNS

    @cached_property
    def iqm(self) -> Estimate:
        return statistics.iqm(self.values) if self.runs else Estimate(np.nan, np.nan, np.nan)

    @cached_property
    def optimality_gap(self) -> Estimate:
        return statistics.optimality_gap(self.values)

    @cached_property
    def band(self) -> Band | None:
        return statistics.band(self.curves) if all(self.curves) else None


@dataclass
class Comparison:
    env_name: str
    label: str
    metric: Metric
    samples: list[Sample]
    baseline: str | None
    caveats: list[str]
    is_normalized: bool = False
    has_optimum: bool = False  # it is pooled, on a scale where 1 counts as the best

    @property
    def measure(self) -> str:
        return "normalized " * self.is_normalized + self.metric.label

    @cached_property
    def improvements(self) -> list[tuple[Sample, Sample, Estimate]]:
        """For each pair, the probability that a run of the first is above a run of the second."""
        samples = [sample for sample in self.samples if sample.runs]
        pairs = list(itertools.combinations(samples, 2)) if len(samples) <= _MOST_PAIRED else []
        for baseline in (sample for sample in samples if sample.group.name == self.baseline):
            pairs = [(sample, baseline) for sample in samples if sample is not baseline]
        return [(ours, theirs, statistics.improvement(ours.values, theirs.values)) for ours, theirs in pairs]


def compare(environment: Environment, metric: Metric, target: float | None) -> Comparison:
    is_logged = metric.is_logged(environment.runs)
    samples = [_sample(group, metric, target, is_logged) for group in environment.groups]
    caveats = [caveat for group in environment.groups for caveat in group.caveats()]
    if metric != SCORE:  # of which each group has spoken
        lacking = [
            run
            for group in environment.groups
            for run in group.compared
            if not is_logged or run not in group.values(metric)
        ]
        caveats += [f"{folders_of(lacking)} had no {metric.name} to compare"] if lacking else []
        partial = Metric(metric.name.replace("info/", "info_episodes/", 1))
        if partial != metric and (
            runs := [run for group in environment.groups for run in group.values(partial)]
        ):
            caveats.append(
                f"in {folders_of(runs)}, {metric.name} is a mean over only the episodes that gave it"
            )
    elif searches := [run for run in environment.runs if run.is_search]:
        caveats.append(
            f"{folders_of(searches)} searched with restores, and a route's score is not compared with a "
            "policy's. For the routes, add --metric route/score"
        )
    caveats += _caveats(environment.name, samples, environment.baseline)
    return Comparison(environment.name, environment.label, metric, samples, environment.baseline, caveats)


def _sample(group: Group, metric: Metric, target: float | None, is_logged: bool) -> Sample:
    values = group.values(metric) if is_logged else {}
    steps = group.agent_steps if group.compared else None
    if metric.is_evaluated and values:
        steps = int(min(line["agent_steps"] for line in group.evaluated.values()))
    curves = [curve for run in values if (curve := metric.curve(run))]
    sample = Sample(group, steps, [np.array(list(values.values()))], [curves])
    if target is not None:
        sample.first_steps = {
            run: metric.first_step(run, target, group.lines(metric)[run]["update"]) for run in values
        }
    return sample


def _caveats(env_name: str, samples: Sequence[Sample], baseline: str | None) -> Iterator[str]:
    steps = [sample.agent_steps for sample in samples if sample.agent_steps]
    if steps and min(steps) < 0.95 * max(steps):  # budgets are rounded up to whole updates
        yield f"the groups of {env_name} stand at different steps, from {min(steps):,} to {max(steps):,}"
    if few := [f"{sample.group.label} has {sample.runs}" for sample in samples if sample.has_few_runs]:
        yield (
            f"too few seeds on {env_name} for an interval to mean much: it takes {FEWEST_RUNS}, and "
            f"better 10, but {'; '.join(few)}"
        )
    if baseline is None and sum(sample.runs > 0 for sample in samples) > _MOST_PAIRED:
        yield f"{env_name} has over {_MOST_PAIRED} groups, so probabilities of improvement need a baseline"


def pool(environments: Sequence[Environment], comparisons: Sequence[Comparison]) -> Comparison:
    """Of the groups that have the metric in every environment, or their figures would not be comparable."""
    by_name = [{sample.group.name: sample for sample in each.samples if sample.runs} for each in comparisons]
    names = dict.fromkeys(name for own in by_name for name in own)
    strata = {name: [own[name] for own in by_name] for name in names if all(name in own for own in by_name)}
    ends = [environment.ends or (0, 1) for environment in environments]
    samples = [_pooled(own, ends) for own in strata.values()]
    caveats = [caveat for name, own in strata.items() for caveat in _pooling_caveats(name, own)]
    if missing := [name for name in names if name not in strata]:
        caveats.append(f"some environment lacks these groups, so they are not pooled: {'; '.join(missing)}")
    is_normalized = environments[0].ends is not None
    values = [value for sample in samples for stratum in sample.values for value in stratum]
    if not (has_optimum := is_normalized or all(0 <= value <= 1 for value in values)):
        caveats.append(
            "the pooled IQM and profile are of raw values, so they depend on each environment's scale, and "
            "there is no optimality gap. Normalize them; the probability of improvement needs no scale"
        )
    baseline = next((each.baseline for each in comparisons if each.baseline), None)
    return Comparison(
        POOLED, POOLED, comparisons[0].metric, samples, baseline, caveats, is_normalized, has_optimum
    )


def _pooled(samples: Sequence[Sample], ends: Sequence[tuple[float, float]]) -> Sample:
    values, curves, steps = [], [], {sample.agent_steps for sample in samples}
    for sample, (low, high) in zip(samples, ends, strict=True):
        values.append((sample.values[0] - low) / (high - low))
        curves.append([(xs, (ys - low) / (high - low)) for xs, ys in sample.curves[0]])
    group = replace(samples[0].group, runs=[run for sample in samples for run in sample.group.runs])
    return Sample(group, steps.pop() if len(steps) == 1 else None, values, curves)


def _pooling_caveats(name: str, samples: Sequence[Sample]) -> Iterator[str]:
    if len({sample.runs for sample in samples}) > 1:
        yield f"{name} has more runs in some environments, which weigh more in its pooled IQM"
    first, *others = (learning_settings(sample.group.runs[0].config) for sample in samples)
    aside = ("seed", "env_name", "env_kwargs", "env_wrappers", "reset_options")
    changed = [key for key in first if key not in aside and any(own[key] != first[key] for own in others)]
    if changed:
        yield f"{name} is pooled, though its environments differ in {', '.join(map(key_of, changed))}"
