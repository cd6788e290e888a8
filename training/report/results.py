"""The report's tables, as rows: for the CSV files, the page and the console."""

import csv
import io
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from statistics import fmean, median, stdev
from typing import Any

import numpy as np

from rnd.training.report.comparison import Comparison, Sample
from rnd.training.report.groups import Group
from rnd.training.report.metric import ROUTE_SCORE, SCORE, Metric
from rnd.training.report.records import RunRecord

Row = dict[str, Any]
CURVE_COLUMNS = ("env_name", "group", "metric", "runs", "agent_steps", "mean", "iqm", "low", "high")
IMPROVEMENT_COLUMNS = ("env_name", "group", "other", "metric", "probability", "low", "high")


def summary_row(comparison: Comparison, sample: Sample, target: float | None) -> Row:
    row = {
        "env_name": comparison.env_name,
        "group": sample.group.name,
        "runs": sample.runs,
        "agent_steps": sample.agent_steps,
        "mean": fmean(np.concatenate(sample.values)) if sample.runs else None,
        **_finite(("iqm", "low", "high"), sample.iqm),
        "metric": _metric(comparison),
        "settings": sample.group.settings,
    }
    if comparison.has_optimum:
        row |= _finite(("optimality_gap", "gap_low", "gap_high"), sample.optimality_gap)
    if target is None:
        return row
    firsts = list(sample.first_steps.values())
    return row | {
        "target": target,
        "reached": sum(map(math.isfinite, firsts)) if firsts else None,
        "steps_to_target": _whole(median(firsts)) if firsts else None,
    }


def curve_rows(comparison: Comparison) -> Iterator[Row]:
    for sample in comparison.samples:
        names = comparison.env_name, sample.group.name, _metric(comparison), sum(map(len, sample.curves))
        for steps, *values in zip(*sample.band or (), strict=True):
            yield dict(zip(CURVE_COLUMNS, (*names, round(steps)), strict=False)) | _finite(
                CURVE_COLUMNS[-4:], values
            )


def improvement_rows(comparison: Comparison) -> Iterator[Row]:
    for ours, theirs, estimate in comparison.improvements:
        names = comparison.env_name, ours.group.name, theirs.group.name, _metric(comparison)
        yield dict(zip(IMPROVEMENT_COLUMNS, names, strict=False)) | _finite(
            IMPROVEMENT_COLUMNS[-3:], estimate
        )


def run_row(env_name: str, sample: Sample, run: RunRecord) -> Row:
    evaluation = {name: values[-1].item() for name, values in run.evaluations.items()}
    row = {
        "env_name": env_name,
        "group": sample.group.name,
        "run": str(run.folder),
        "seed": run.config.seed,
        "finished": run.finished,
        "agent_steps": run.agent_steps,
        "seconds": round(run.last("time/elapsed_seconds") or 0, 1),
        "episodes": _whole(run.last("episode/count")) or 0,
        "score": run.last("episode/score"),
        "rooms_found": _whole(run.last(_rooms_found(run).name)),
        "evaluation_score": evaluation.get("mean"),
        "evaluation_steps": _whole(evaluation.get("agent_steps")),
        "parent": run.origin.get("path", "an earlier run") if run.origin else None,
        "fork_steps": run.origin.get("agent_steps"),
        **({"route_score": run.last(ROUTE_SCORE.name)} if run.is_search else {}),
        **{field: run.last(field) for field in sorted(run.metrics) if field.startswith("info/")},
    }
    return row | ({"steps_to_target": _whole(sample.first_steps[run])} if run in sample.first_steps else {})


def group_row(group: Group) -> dict[str, str]:
    """Above its runs on the page: their means and standard deviations at equal steps."""
    metrics = {
        "score": SCORE,
        "evaluation_score": Metric("evaluation/score"),
        "info/is_success": Metric("info/is_success"),
        "rooms_found": _rooms_found(group.runs[0]),
        "route_score": ROUTE_SCORE,
    }
    spreads = {field: _spread(group.values(metric).values()) for field, metric in metrics.items()}
    return {"agent_steps": number(group.agent_steps if group.compared else None), "episodes": "", **spreads}


def summary_cells(comparison: Comparison, target: float | None) -> list[list[str]]:
    """A summary for people, under its header."""
    has_target = target is not None and any(sample.first_steps for sample in comparison.samples)
    cells = [["Group", "IQM", "95% interval", "Mean", "Runs", "Agent steps"]]
    cells[0] += [f"Reached {target:,g}", "Median steps"] if has_target else []
    cells[0] += ["Optimality gap", "Its interval"] * comparison.has_optimum
    for sample in comparison.samples:
        row = summary_row(comparison, sample, target)
        cells.append([sample.group.label, number(row["iqm"]), interval(row)])
        cells[-1] += [number(row[name]) for name in ("mean", "runs", "agent_steps")]
        if has_target:
            cells[-1] += [f"{row['reached'] or 0} of {sample.runs}", number(row["steps_to_target"])]
        if comparison.has_optimum:
            cells[-1] += [
                number(row["optimality_gap"]),
                interval({"low": row["gap_low"], "high": row["gap_high"]}),
            ]
    return cells


def _rooms_found(run: RunRecord) -> Metric:
    return Metric("search/rooms_found" if run.is_search else "episode/rooms_found")


def _metric(comparison: Comparison) -> str:
    return "normalized " * comparison.is_normalized + comparison.metric.name


def _finite(names: Iterable[str], values: Iterable[float]) -> Row:
    return {
        name: None if np.isnan(value) else float(value) for name, value in zip(names, values, strict=True)
    }


def _whole(value: float | None) -> int | None:
    return None if value is None or math.isinf(value) else round(value)


def _spread(values: Collection[float]) -> str:
    if len(values) < 2:
        return number(next(iter(values), None))
    return f"{number(fmean(values))} ± {number(stdev(values))}"


def number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def interval(row: Row) -> str:
    return "" if row["low"] is None else f"[{number(row['low'])}, {number(row['high'])}]"


def as_csv(rows: Sequence[Row], columns: Iterable[str] = ()) -> bytes:
    """Without `columns`, it has those of all the rows."""
    text, columns = io.StringIO(), dict.fromkeys(columns or (column for row in rows for column in row))
    csv.writer(text).writerows([columns, *(_cells(map(row.get, columns)) for row in rows)])
    return text.getvalue().encode("utf-8", "backslashreplace")


def _cells(values: Iterable[Any]) -> list[Any]:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return [
        f"'{v}" if isinstance(v, str) and v.lstrip().startswith(("=", "+", "-", "@")) else v for v in values
    ]
