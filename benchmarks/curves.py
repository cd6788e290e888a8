"""Learning curves: made from a run's episodes, kept in a CSV file, and drawn as `rnd report` draws them."""

import csv
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from rnd.training.report.statistics import Curve, band
from rnd.training.report.style import count_in_steps, draw_band, pens, styled

Arms = dict[tuple[str, ...], dict[int, Curve]]  # by their names, such as a task's and an arm's, then by seed


class Panel(NamedTuple):
    title: str
    ylabel: str
    arms: Mapping[str, Mapping[int, Curve]]  # by label, then by seed
    target: float | None = None


def trailing_mean(episodes: list[dict[str, Any]], measure: Callable[[Any], float], window: int) -> Curve:
    """A point for each episode from number `window` on."""
    sums = np.convolve([float(measure(episode)) for episode in episodes], np.ones(window), "valid")
    return np.array([episode["agent_steps"] for episode in episodes[window - 1 :]]), sums / window


def thin(curve: Curve, points: int = 40) -> Curve:
    steps, means = curve
    kept = np.unique(np.searchsorted(steps, np.linspace(steps[0], steps[-1], points), side="right") - 1)
    return steps[kept], means[kept]


def read(path: Path, column: str = "trailing_mean") -> Arms:
    """The columns before `seed` name an arm."""
    points: defaultdict[Any, defaultdict[int, list]] = defaultdict(lambda: defaultdict(list))
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            names = tuple(row.values())[: list(row).index("seed")]
            points[names][int(row["seed"])].append((int(row["agent_steps"]), float(row[column])))
    return {names: {seed: _curve(own) for seed, own in seeds.items()} for names, seeds in points.items()}


def _curve(points: Sequence[tuple[int, float]]) -> Curve:
    steps, values = zip(*points, strict=True)
    return np.array(steps), np.array(values)


def write(
    path: Path,
    arms: Arms,
    names: Sequence[str] = ("task", "arm"),
    column: str = "trailing_mean",
    digits: int = 4,
) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*names, "seed", "agent_steps", column])
        for arm, seeds in arms.items():
            for seed, curve in seeds.items():
                writer.writerows(
                    [*arm, seed, steps, f"{mean:.{digits}g}"] for steps, mean in zip(*curve, strict=True)
                )


def draw(path: Path, panels: Sequence[Panel], columns: int, inches: tuple[float, float] = (3.4, 3.3)) -> None:
    """Each arm's IQM in its 95% interval, and faintly each seed. `inches` is the size of a panel."""
    rows = -(-len(panels) // columns)
    with styled():
        figure = Figure(figsize=(inches[0] * columns, inches[1] * rows))
        for number, panel in enumerate(panels, start=1):
            axes = figure.add_subplot(rows, columns, number)
            for (label, seeds), pen in zip(panel.arms.items(), pens(len(panel.arms)), strict=True):
                for curve in seeds.values():
                    axes.plot(*curve, color=pen.color, lw=0.5, alpha=0.4)
                draw_band(axes, band([list(seeds.values())]), pen, f"{label} ({len(seeds)})")
            if panel.target is not None:
                axes.axhline(panel.target, color="black", ls=":", lw=1)
            axes.set(title=panel.title, xlabel="agent steps", ylabel=panel.ylabel, xlim=0)
            count_in_steps(axes)
            axes.legend(loc="upper center", bbox_to_anchor=(0.45, -0.2), ncols=2, fontsize=8, frameon=False)
        figure.savefig(path, dpi=100)
