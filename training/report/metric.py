"""A logged metric: its name, its value in a line of a log, its curve, and when that reaches a target."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rnd.training.report.records import RunRecord
from rnd.training.report.statistics import POINTS, Curve
from rnd.util.errors import BadInput
from rnd.util.jsonl import Line

_FEWEST_EPISODES = 10  # the first to end are the shortest, and their mean misleads
# An environment may say is_success only on a success. Where there is a score without it, the rate is 0.
_SCORE_BESIDE = {"info/is_success": "episode/score", "evaluation/info/is_success": "evaluation/score"}
_LABELS = {
    "episode/score": "score",
    "route/score": "best route's score, with restores",
    "search/rooms_found": "rooms found, with restores",
    "coverage/states": "distinct observations",
    "coverage/positions": "distinct positions",
    "info/is_success": "success rate",
    "evaluation/info/is_success": "success rate in evaluation",
}


class Metric(NamedTuple):
    name: str  # as in TensorBoard

    @property
    def is_evaluated(self) -> bool:
        return self.name.startswith("evaluation/")

    @property
    def label(self) -> str:
        return _LABELS.get(self.name, self.name.removeprefix("info/").replace("/", " "))

    def is_logged(self, runs: Iterable[RunRecord]) -> bool:
        return any(self.name in self._columns(run) for run in runs)

    def value(self, line: Line) -> float | None:
        if _is_number(line.get(self.name)):
            return float(line[self.name])
        return 0.0 if _is_number(line.get(_SCORE_BESIDE.get(self.name, ""))) else None

    def curve(self, run: RunRecord, x: str = "agent_steps", points: int = POINTS) -> Curve | None:
        """A curve of over twice the `points` is averaged over neighboring updates, and keeps its span."""
        columns = self._columns(run)
        if x not in columns:
            return None
        nothing = np.full_like(columns[x], np.nan)
        values, scores = (
            columns.get(name, nothing) for name in (self.name, _SCORE_BESIDE.get(self.name, ""))
        )
        pairs = np.stack([columns[x], np.where(np.isnan(values), 0 * scores, values)])
        is_early = columns.get("episode/count", nothing) < self._fewest_episodes(run)
        pairs = pairs[:, np.isfinite(pairs).all(axis=0) & ~is_early]
        if pairs.shape[1] > 2 * points:
            ends = pairs[0, [0, -1]]
            pairs = np.column_stack([part.mean(axis=1) for part in np.array_split(pairs, points, axis=1)])
            pairs[0, [0, -1]] = ends
        return (pairs[0], pairs[1]) if pairs.size else None

    def first_step(self, run: RunRecord, target: float, last_update: float) -> float:
        """The agent steps at which it is first at or above `target`, or infinity. No update is skipped."""
        fewest = self._fewest_episodes(run)
        for line in run.evaluation_lines() if self.is_evaluated else run.lines():
            if line["update"] > last_update:
                break
            value = self.value(line)
            if value is not None and value >= target and line.get("episode/count", fewest) >= fewest:
                return line["agent_steps"]
        return math.inf

    def _columns(self, run: RunRecord) -> dict[str, np.ndarray]:
        return run.evaluations if self.is_evaluated else run.metrics

    def _fewest_episodes(self, run: RunRecord) -> float:
        is_of_episodes = self.name.startswith(("episode/", "info/"))
        return min(_FEWEST_EPISODES, (run.last("episode/count") or 0) / 10) if is_of_episodes else 0


SCORE, ROUTE_SCORE = Metric("episode/score"), Metric("route/score")


def find_metric(name: str | None, runs: Sequence[RunRecord]) -> Metric:
    """`name` may leave out its info/ or episode/. The default is fine before any episode has ended."""
    if name is None:
        return ROUTE_SCORE if all(run.is_search for run in runs) else SCORE
    found = [prefix + name for prefix in ("", "info/", "episode/") if Metric(prefix + name).is_logged(runs)]
    if found and (found[0] == name or len(found) == 1):
        return Metric(found[0])
    if found:
        raise BadInput(f"the metric {name} may be {' or '.join(found)}. Give the whole name")
    names = {name for run in runs for name in (*run.metrics, *run.evaluations)}
    logged = ", ".join(sorted(name for name in names if Metric(name).is_logged(runs)))
    raise BadInput(f"no run has logged the metric {name:.80}. These runs have {logged or 'none yet'}")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
