"""The results table: a row per run in the CSV, and a row per group on the page too."""

import csv
import io
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import Any

from training.report.groups import Group
from training.report.records import RunRecord

Row = dict[str, Any]


def run_row(env_name: str, group: Group, run: RunRecord) -> Row:
    def count(field: str) -> int | None:
        return None if (value := run.last(field)) is None else int(value)

    evaluation = {name: values[-1].item() for name, values in run.evaluations.items()}
    return {
        "env_name": env_name,
        "group": group.settings,
        "run": str(run.folder),
        "seed": run.config.seed,
        "finished": run.finished,
        "agent_steps": count("agent_steps") or 0,
        "seconds": round(run.last("time/elapsed_seconds") or 0, 1),
        "episodes": count("episode/count") or 0,
        "score": run.last("episode/score"),
        "rooms_found": count("episode/rooms_found"),
        "evaluation_score": evaluation.get("mean"),
        "evaluation_steps": int(evaluation["agent_steps"]) if evaluation else None,
        "parent": run.origin.get("path", "an earlier run") if run.origin else None,
        "fork_steps": run.origin.get("agent_steps"),
        **{field: run.last(field) for field in sorted(run.metrics) if field.startswith("info/")},
    }


def group_row(group: Group) -> dict[str, str]:
    """Its runs at equal steps."""
    lines = group.compared.values()
    return {
        "agent_steps": number(group.agent_steps if lines else None),
        "episodes": "",
        "score": _spread(line.get("episode/score") for line in lines),
        "evaluation_score": _spread(group.evaluations),
        "info/is_success": _spread(line.get("info/is_success") for line in lines),
        "rooms_found": _spread(line.get("episode/rooms_found") for line in lines),
    }


def _spread(of_runs: Iterable[float | None]) -> str:
    """The mean and the standard deviation."""
    values = [value for value in of_runs if value is not None]
    if len(values) < 2:
        return number(values[0] if values else None)
    return f"{number(fmean(values))} ± {number(stdev(values))}"


def number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def as_csv(rows: Sequence[Row]) -> bytes:
    text, columns = io.StringIO(), dict.fromkeys(column for row in rows for column in row)
    csv.writer(text).writerows([columns, *(_cells(map(row.get, columns)) for row in rows)])
    return text.getvalue().encode("utf-8", "backslashreplace")


def _cells(values: Iterable[Any]) -> list[Any]:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return [
        f"'{v}" if isinstance(v, str) and v.lstrip().startswith(("=", "+", "-", "@")) else v for v in values
    ]
