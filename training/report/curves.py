"""The report's curves: the mean over a group's seeds, in a band from the lowest to the highest."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, StrMethodFormatter

from environments.atari_ids import find_rom
from training.report.groups import Group

# Burda et al. (2018): the mean scores of RND and of PPO after 1.97 billion frames.
PAPER_SCORES = {
    "montezuma_revenge": (8152, 2497),
    "gravitar": (3906, 3426),
    "pitfall": (-3, 0),
    "private_eye": (8666, 105),
    "solaris": (3282, 3387),
    "venture": (1859, 0),
}
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's
_POINTS = 300
_FEWEST_EPISODES = 10  # the first to end are the shortest, and their mean misleads
_STEPS, _TIME = "agent_steps", "time/elapsed_seconds"
_LEARNING = {
    "bonus/raw": "raw bonus",
    "bonus/scaled": "scaled bonus",
    "loss/predictor": "predictor loss",
    "loss/policy": "policy loss",
    "loss/value_ext": "extrinsic value loss",
    "loss/value_int": "intrinsic value loss",
    "policy/entropy": "entropy (nats)",
    "policy/kl": "KL divergence",
    "value/explained_variance_ext": "explained extrinsic variance",
    "value/mean_ext": "extrinsic Q-value",
    "explore/non_greedy_fraction": "share of non-greedy actions",
}
_LOGARITHMIC = (
    "bonus/raw",
    "bonus/scaled",
    "loss/predictor",
    "loss/value_ext",
    "loss/value_int",
    "policy/kl",
)
Curve = tuple[np.ndarray, np.ndarray]


class Drawing(NamedTuple):
    name: str
    caption: str
    figure: Figure


class Band(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def band(curves: Sequence[Curve]) -> Band:
    """Over the span that all the curves share: a mean of changing members would jump."""
    first, last = max(xs[0] for xs, _ in curves), min(xs[-1] for xs, _ in curves)
    x = np.unique(np.concatenate([xs[(first <= xs) & (xs <= last)] for xs, _ in curves]))
    x = np.linspace(first, last, _POINTS) if len(x) > _POINTS else x
    rows = np.array([np.interp(x, xs, ys) for xs, ys in curves])
    return Band(x, rows.mean(axis=0), rows.min(axis=0), rows.max(axis=0))


def as_text(label: str) -> str:
    """Matplotlib takes what stands between two $ for a formula."""
    return label.replace("$", r"\$")


def draw_curves(env_name: str, groups: Sequence[Group]) -> Iterator[Drawing]:
    def has(field: str) -> bool:
        return any(field in run.metrics for group in groups for run in group.runs)

    if has("episode/score"):
        figure = _against_steps_and_time(groups, {"episode/score": "score, last 100 episodes"})
        for axes in figure.axes:
            _add_paper_scores(axes, env_name)
        yield Drawing("score", "The score in training.", figure)
    if any(run.evaluations for group in groups for run in group.runs):
        figure = Figure(figsize=(5.5, 3.4))
        _plot(figure.subplots(), groups, _STEPS, "mean", "evaluation score", record="evaluations")
        _add_paper_scores(figure.axes[0], env_name)
        yield Drawing("evaluation", "The score of frozen copies.", _with_legend(figure))
    if has("episode/rooms"):
        fields = {"episode/rooms_found": "rooms found", "episode/rooms": "rooms per episode"}
        figure = _against_steps_and_time(groups, fields)
        for axes in figure.axes:
            axes.set_ylim(0, max(2, axes.get_ylim()[1]))
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        yield Drawing("rooms", "The rooms of finished episodes.", figure)
    logged = {field for group in groups for run in group.runs for field in run.metrics}
    if fields := {
        field: field.removeprefix("info/") for field in sorted(logged) if field.startswith("info/")
    }:
        yield Drawing(
            "info", "The environment's own metrics, over the last 100 episodes.", _panels(groups, fields)
        )
    if fields := {field: label for field, label in _LEARNING.items() if has(field)}:
        figure = _panels(groups, fields)
        for axes, field in zip(figure.axes, fields, strict=True):
            if field in _LOGARITHMIC and axes.dataLim.y1 > 20 * max(axes.dataLim.y0, 0):
                axes.set_yscale("log")
            elif "explained" in field:  # it has no lower bound, and nothing below -1 is of interest
                axes.set_ylim(max(-1.05, axes.get_ylim()[0]), 1.05)
        yield Drawing("learning", "The bonus, the losses and the policy.", figure)


def _panels(groups: Sequence[Group], fields: dict[str, str]) -> Figure:
    rows, columns = -(-len(fields) // 3), min(3, len(fields))
    figure = Figure(figsize=(1 + 3 * columns, 2.3 * rows + 0.4))
    for number, (field, label) in enumerate(fields.items(), start=1):
        _plot(
            figure.add_subplot(rows, columns, number),
            groups,
            _STEPS,
            field,
            textwrap.fill(label, 30, max_lines=3),
        )
    return _with_legend(figure)


def _against_steps_and_time(groups: Sequence[Group], fields: dict[str, str]) -> Figure:
    figure = Figure(figsize=(10, 2.8 * len(fields) + 0.6))
    for row, (field, label) in zip(
        figure.subplots(len(fields), 2, squeeze=False), fields.items(), strict=True
    ):
        for axes, x in zip(row, (_STEPS, _TIME), strict=True):
            _plot(axes, groups, x, field, label)
    return _with_legend(figure)


def _plot(axes: Axes, groups: Sequence[Group], x: str, y: str, label: str, record: str = "metrics") -> None:
    longest = max(run.last(_TIME) or 0 for group in groups for run in group.runs)
    unit, seconds = (
        ("hours", 3600) if longest > 7200 else ("minutes", 60) if longest > 180 else ("seconds", 1)
    )
    colors = _COLOURS if len(groups) <= len(_COLOURS) else colormaps["turbo"](np.linspace(0, 1, len(groups)))
    for group, color in zip(groups, colors, strict=False):
        width = 2.4 if group is groups[0] and len(groups) > 1 else 1.3  # it shows behind an equal line
        found = {run: curve for run in group.runs if (curve := _curve(getattr(run, record), x, y))}
        curves = {run: (xs / (seconds if x == _TIME else 1), ys) for run, (xs, ys) in found.items()}
        shared = np.zeros(0)
        if group.compared and all(run in curves for run in group.compared):
            shared, mean, low, high = band([curves[run] for run in group.compared])
            name = f"{as_text(group.label)} ({len(group.compared)} run{'s' * (len(group.compared) > 1)})"
            axes.fill_between(shared, low, high, color=color, alpha=0.18, lw=0)
            axes.plot(shared, mean, "-" if len(shared) > 12 else ".-", color=color, lw=width, label=name)
        elif curves:
            axes.plot([], [], ":", color=color, lw=1, label=f"{as_text(group.label)}, single runs")
        for run, (xs, ys) in curves.items():
            first, last = shared[[0, -1]] if len(shared) and run in group.compared else (np.inf, np.inf)
            for outside in (xs <= first, xs >= last):
                axes.plot(xs[outside], ys[outside], ":", color=color, lw=1)
            if x == _STEPS and xs[0] <= (fork := run.origin.get("agent_steps", -1)) <= xs[-1]:
                axes.plot(fork, np.interp(fork, xs, ys), "v", color=color, ms=5)
    axes.set(
        xlabel="agent steps" if x == _STEPS else f"training time ({unit})", ylabel=as_text(label), xlim=0
    )
    if x == _STEPS:
        axes.xaxis.set(
            major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]), major_formatter=EngFormatter(sep="")
        )


def _curve(columns: dict[str, np.ndarray], x: str, y: str) -> Curve | None:
    """A long curve is averaged over neighboring updates, and keeps its span."""
    if x not in columns or y not in columns:
        return None
    points = np.stack([columns[x], columns[y]])
    if y.startswith(("episode/", "info/")) and (episodes := columns.get("episode/count")) is not None:
        points = points[:, episodes >= min(_FEWEST_EPISODES, episodes[-1] / 10)]
    points = points[:, np.isfinite(points).all(axis=0)]
    most = _POINTS // 4 if y in _LEARNING else _POINTS  # those are noisy, and their panels small
    if points.shape[1] > 2 * most:
        ends = points[0, [0, -1]]
        points = np.column_stack([group.mean(axis=1) for group in np.array_split(points, most, axis=1)])
        points[0, [0, -1]] = ends
    return (points[0], points[1]) if points.size else None


def _add_paper_scores(axes: Axes, env_name: str) -> None:
    if (scores := PAPER_SCORES.get(find_rom(env_name) or "")) is None:
        return
    low, high, top = min(axes.dataLim.y0, *scores, 0), axes.dataLim.y1, max(scores)
    if top > 5 * max(high, -low, 1):  # or the runs would lie flat on the axis
        axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(max(1, high / 10))))
        axes.set(ylim=(1.5 * low - 0.2, 3 * top), ylabel=f"{axes.get_ylabel()} (log scale)")
    else:
        margin = 0.12 * (max(high, top) - low)
        axes.set_ylim(low - margin, max(high, top) + margin)
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    for name, score in zip(("RND", "PPO"), scores, strict=True):
        gap = np.ptp((axes.transScale + axes.transLimits).transform([(0, score), (0, top)])[:, 1])
        rise = -3 if 0 < gap < 0.07 else 2  # the labels of two close lines must not meet
        axes.axhline(score, color="0.4", ls="--", lw=0.8)
        axes.annotate(
            f"{name} in the paper, 1.97B frames: {score:,}",
            (0.01, score),
            (0, rise),
            xycoords=("axes fraction", "data"),
            textcoords="offset points",
            va="bottom" if rise > 0 else "top",
            color="0.3",
            size=8,
            bbox={"color": "white", "alpha": 0.7, "pad": 0},
        )


def _with_legend(figure: Figure) -> Figure:
    lines: dict[str, Any] = {}
    for axes in figure.axes:
        lines |= dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
    if lines:
        columns = max(1, min(len(lines), int(12 * figure.get_figwidth()) // (8 + max(map(len, lines)))))
        figure.set_figheight(figure.get_figheight() + 0.2 * ((len(lines) - 1) // columns))
        below: Any = "outside lower center"
        figure.legend(lines.values(), lines.keys(), loc=below, ncols=columns, frameon=False)
    return figure
