"""The report's overview of an environment: scores, rooms, losses and diagnostics, several panels a figure."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from rnd.environments.atari_ids import find_rom
from rnd.environments.multi_agent.specs import printable
from rnd.training.report.groups import Group
from rnd.training.report.metric import Metric
from rnd.training.report.statistics import POINTS, band
from rnd.training.report.style import Drawing, add_legend, as_text, count_in_steps, draw_band, pens
from rnd.training.starts.along_waypoints import TENTH
from rnd.util.console import format_count

# Burda et al. (2018): the mean scores of RND and of PPO after 1.97 billion frames.
PAPER_SCORES = {
    "montezuma_revenge": (8152, 2497),
    "gravitar": (3906, 3426),
    "pitfall": (-3, 0),
    "private_eye": (8666, 105),
    "solaris": (3282, 3387),
    "venture": (1859, 0),
}
_STEPS, _TIME = "agent_steps", "time/elapsed_seconds"
_BY_AGENT, _MOST_AGENTS = "episode/scores/", 24
_SEARCH = ("route/score", "search/rooms_found", "route/length")
_TENTHS = [TENTH.format(number) for number in range(1, 11)]
_COVERAGE = ("coverage/states", "coverage/positions")
_LEARNING = {
    "bonus/raw": "raw bonus",
    "bonus/std": "its standard deviation",
    "bonus/max": "its maximum",
    "bonus/scaled": "scaled bonus",
    "loss/predictor": "predictor loss",
    "loss/policy": "policy loss",
    "loss/value_ext": "extrinsic value loss",
    "loss/value_int": "intrinsic value loss",
    "demonstration/success": "success along the route",
    "policy/entropy": "entropy (nats)",
    "policy/kl": "KL divergence",
    "value/explained_variance_ext": "explained extrinsic variance",
    "value/mean_ext": "extrinsic Q-value",
    "explore/non_greedy_fraction": "share of non-greedy actions",
}
_LOGARITHMIC = (
    "bonus/raw",
    "bonus/std",
    "bonus/max",
    "bonus/scaled",
    "loss/predictor",
    "loss/value_ext",
    "loss/value_int",
    "policy/kl",
)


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
        _plot(figure.subplots(), groups, _STEPS, "evaluation/score", "evaluation score")
        _add_paper_scores(figure.axes[0], env_name)
        yield Drawing("evaluation", "The score of each evaluation.", add_legend(figure))
    if has("episode/rooms"):
        fields = {"episode/rooms_found": "rooms found", "episode/rooms": "rooms per episode"}
        figure = _against_steps_and_time(groups, fields)
        for axes in figure.axes:
            axes.set_ylim(0, max(2, axes.get_ylim()[1]))
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        yield Drawing("rooms", "The rooms of finished episodes.", figure)
    if fields := {field: Metric(field).label for field in _SEARCH if has(field)}:
        figure = _against_steps_and_time(groups, fields)
        for axes in figure.axes[2 * has("route/score") :]:
            axes.set_ylim(0)
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        yield Drawing("search", "What the search found by restoring states. No policy played this.", figure)
    if any(map(has, _TENTHS)):
        caption = (
            "The share of restarted episodes that got through each tenth of the route, in a run's last fifth."
        )
        yield Drawing("route", caption, _along_the_route(groups))
    if fields := {field: Metric(field).label for field in _COVERAGE if has(field)}:
        yield Drawing("coverage", "How much each run has seen so far.", _panels(groups, fields))
    logged = {field for group in groups for run in group.runs for field in run.metrics}
    if agents := sorted(field for field in logged if field.startswith(_BY_AGENT)):
        fields = {
            field: f"score of {printable(field.removeprefix(_BY_AGENT))}" for field in agents[:_MOST_AGENTS]
        }
        whose = (
            f"The score of {len(fields)} of the {len(agents)} agents"
            if agents[_MOST_AGENTS:]
            else "Each agent's score"
        )
        yield Drawing("agents", f"{whose}, over the last 100 episodes.", _panels(groups, fields))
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


def _along_the_route(groups: Sequence[Group]) -> Figure:
    """A line for each run, since each has its own route."""
    figure = Figure(figsize=(5.5, 3.2))
    axes = figure.subplots()
    for group, pen in zip(groups, pens(len(groups)), strict=True):
        for run in group.runs:
            late = [np.array_split(run.metrics.get(field, np.zeros(0)), 5)[-1] for field in _TENTHS]
            shares = [np.nanmean(each) if np.isfinite(each).any() else np.nan for each in late]
            if np.isfinite(shares).any():
                axes.plot(range(1, 11), shares, ".-", color=pen.color, label=as_text(group.label))
    axes.set(xlabel="tenth of the route", ylabel="success", xticks=range(1, 11), ylim=(0, 1.02))
    return add_legend(figure)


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
    return add_legend(figure)


def _against_steps_and_time(groups: Sequence[Group], fields: dict[str, str]) -> Figure:
    figure = Figure(figsize=(10, 2.8 * len(fields) + 0.6))
    for row, (field, label) in zip(
        figure.subplots(len(fields), 2, squeeze=False), fields.items(), strict=True
    ):
        for axes, x in zip(row, (_STEPS, _TIME), strict=True):
            _plot(axes, groups, x, field, label)
    return add_legend(figure)


def _plot(axes: Axes, groups: Sequence[Group], x: str, y: str, label: str) -> None:
    longest = max(run.last(_TIME) or 0 for group in groups for run in group.runs)
    unit, seconds = (
        ("hours", 3600) if longest > 7200 else ("minutes", 60) if longest > 180 else ("seconds", 1)
    )
    points = POINTS // 4 if y in _LEARNING else POINTS  # those are noisy, and their panels small
    for group, pen in zip(groups, pens(len(groups)), strict=True):
        color = pen.color
        found = {run: curve for run in group.runs if (curve := Metric(y).curve(run, x, points))}
        curves = {run: (xs / (seconds if x == _TIME else 1), ys) for run, (xs, ys) in found.items()}
        shared = np.zeros(0)
        if group.compared and all(run in curves for run in group.compared):
            whole, count = band([[curves[run] for run in group.compared]]), len(group.compared)
            draw_band(axes, whole, pen, f"{group.label} ({format_count(count, 'run')})")
            shared = whole.x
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
        count_in_steps(axes)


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
