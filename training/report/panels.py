"""The figures for a paper: one panel each, of the chosen metric, with the user's words and size."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rnd.training.report.comparison import Comparison
from rnd.training.report.options import ReportOptions
from rnd.training.report.statistics import POINTS, Band, performance_profile
from rnd.training.report.style import (
    LINE_INCHES,
    Drawing,
    add_legend,
    as_text,
    count_in_steps,
    draw_band,
    pens,
    wrapped,
)
from rnd.util.console import warn

_SIZE = (5.5, 3.6)
_MARGIN_INCHES, _LEAST_PLOT_INCHES = 0.7, 0.7  # of a panel's height: the title and an axis; what is between


def draw_panels(comparison: Comparison, options: ReportOptions) -> Iterator[Drawing]:
    if not any(sample.runs for sample in comparison.samples):
        return
    what = f"The IQM of the {comparison.measure}"
    figures = [
        ("curve", f"{what}, in its 95% interval.", _curve(comparison, options)),
        ("interval", "The same at the end, with a dot for each run.", _intervals(comparison, options)),
    ]
    if len(comparison.samples[0].values) > 1:
        figures.append(
            ("profile", "The performance profile, in its 95% band.", _profile(comparison, options))
        )
    for name, caption, figure in figures:
        if options.size and (height := figure.get_figheight()) > options.size[1]:
            warn(f"the {name} of {comparison.env_name} is {height:.1f} inches high, to fit its labels")
        yield Drawing(name, caption, figure, has_exact_size=True)


def _curve(comparison: Comparison, options: ReportOptions) -> Figure:
    figure, axes = _panel(comparison, options)
    width, height = figure.get_size_inches()
    for sample, pen in zip(comparison.samples, pens(len(comparison.samples)), strict=True):
        if sample.band:
            draw_band(axes, sample.band, pen, wrapped(sample.group.label, width - 0.6))
    if options.target is not None and any(sample.first_steps for sample in comparison.samples):
        axes.set_ylim(axes.get_ylim())  # a far target must not flatten the curves
        axes.axhline(options.target, color="0.4", ls=":", lw=0.8)
    axes.set_xlabel(_words(options.xlabel, "agent steps", width - 0.6))
    axes.set_ylabel(_words(options.ylabel, comparison.measure, height - _MARGIN_INCHES))
    axes.set_xlim(0)
    count_in_steps(axes)
    return add_legend(figure, spare_lines=(height - _MARGIN_INCHES - _LEAST_PLOT_INCHES) / LINE_INCHES)


def _profile(comparison: Comparison, options: ReportOptions) -> Figure:
    figure, axes = _panel(comparison, options)
    (width, height), samples = figure.get_size_inches(), comparison.samples
    values = np.concatenate([stratum for sample in samples for stratum in sample.values])
    values = np.append(values, [0, 1] * comparison.has_optimum)
    thresholds = np.linspace(values.min() - 0.02 * (np.ptp(values) or 1), values.max(), POINTS)
    for sample, pen in zip(samples, pens(len(samples)), strict=True):
        fraction, low, high = performance_profile(sample.values, thresholds)
        draw_band(
            axes,
            Band(thresholds, fraction, fraction, low, high),
            pen,
            wrapped(sample.group.label, width - 0.6),
        )
    axes.set_xlabel(_words(options.ylabel, comparison.measure, width - 0.6))
    axes.set_ylabel(wrapped("fraction of runs above it", height - _MARGIN_INCHES))
    return add_legend(figure, spare_lines=(height - _MARGIN_INCHES - _LEAST_PLOT_INCHES) / LINE_INCHES)


def _intervals(comparison: Comparison, options: ReportOptions) -> Figure:
    figure, axes = _panel(comparison, options)
    (width, height), samples = figure.get_size_inches(), comparison.samples
    for row, (sample, pen) in enumerate(zip(samples, pens(len(samples)), strict=True)):
        value, low, high = sample.iqm
        axes.fill_betweenx([row - 0.25, row + 0.25], low, high, color=pen.color, alpha=0.3, lw=0)
        axes.plot([value, value], [row - 0.25, row + 0.25], color=pen.color, lw=2.2)
        offsets = np.linspace(-0.18, 0.18, sample.runs + 2)[1:-1]  # so that equal runs all show
        axes.plot(np.concatenate(sample.values), row + offsets, ".", color="0.2", ms=3)
    labels = [as_text(wrapped(sample.group.label, 0.4 * width)) for sample in samples]
    axes.set_yticks(range(len(samples)), labels)
    axes.set_ylim(len(samples) - 0.5, -0.5)
    axes.set_xlabel(_words(options.ylabel, comparison.measure, 0.55 * width))
    axes.locator_params(axis="x", nbins=max(2, round(width)))
    needed = _MARGIN_INCHES + LINE_INCHES * len(labels) * max(label.count("\n") + 1 for label in labels)
    figure.set_figheight(max(needed, height if options.size else _MARGIN_INCHES + 0.45 * len(labels)))
    return figure


def _panel(comparison: Comparison, options: ReportOptions) -> tuple[Figure, Axes]:
    figure = Figure(figsize=options.size or _SIZE)
    if title := _words(options.title, comparison.label, 0.85 * figure.get_figwidth()):
        figure.suptitle(title, size=10)
    return figure, figure.subplots()


def _words(chosen: str | None, default: str, inches: float) -> str:
    return as_text(wrapped(default if chosen is None else chosen, inches))
