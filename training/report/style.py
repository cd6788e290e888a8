"""What all figures share: the look, the colors, bands, legends, and text that stays text."""

import textwrap
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from rnd.training.report.statistics import Band

_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's
_STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "pdf.fonttype": 42,  # TrueType, as publishers ask
}
_DASHES = ("-", (0, (5, 1.5)), (0, (3, 1, 1, 1)), (0, (1.5, 1)))
LETTERS_PER_INCH, LINE_INCHES = 13, 0.2


class Drawing(NamedTuple):
    name: str
    caption: str
    figure: Figure
    has_exact_size: bool = False  # or else it is cropped to what it shows


def styled() -> AbstractContextManager[None]:
    """Make and save figures within this block. It also keeps a user's matplotlibrc out."""
    return matplotlib.rc_context(matplotlib.rcParamsDefault | _STYLE)


class Pen(NamedTuple):
    color: Any
    dashes: Any


def pens(count: int) -> list[Pen]:
    """One for each group. All are equally broad, and their dashes let a line show behind an equal one."""
    colors = _COLORS if count <= len(_COLORS) else matplotlib.colormaps["turbo"](np.linspace(0, 1, count))
    return [Pen(colors[index], _DASHES[index % len(_DASHES)]) for index in range(count)]


def as_text(label: str) -> str:
    """Matplotlib takes what stands between two $ for a formula, and hides a label that starts with _."""
    return "\N{ZERO WIDTH SPACE}" * label.startswith("_") + label.replace("$", r"\$")


def wrapped(text: str, inches: float) -> str:
    letters = max(8, int(LETTERS_PER_INCH * inches))
    return "\n".join(textwrap.fill(line, letters) for line in text.split("\n"))


def draw_band(axes: Axes, band: Band, pen: Pen, label: str) -> None:
    """The IQM as a line, within its interval."""
    axes.fill_between(band.x, band.low, band.high, color=pen.color, alpha=0.18, lw=0)
    marker = "" if len(band.x) > 12 else "."
    axes.plot(band.x, band.iqm, marker=marker, color=pen.color, ls=pen.dashes, lw=1.5, label=as_text(label))


def count_in_steps(axes: Axes) -> None:
    axes.xaxis.set(major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]), major_formatter=EngFormatter(sep=""))


def add_legend(figure: Figure, spare_lines: float = 1) -> Figure:
    """Below the panels. The figure grows where that takes more lines than it can spare."""
    entries = [entry for axes in figure.axes for entry in zip(*axes.get_legend_handles_labels(), strict=True)]
    if handles := {label: handle for handle, label in entries}:
        widest = max(len(line) for label in handles for line in label.split("\n"))
        columns = max(1, min(len(handles), int(LETTERS_PER_INCH * figure.get_figwidth()) // (7 + widest)))
        lines = -(-sum(label.count("\n") + 1 for label in handles) // columns)
        figure.set_figheight(figure.get_figheight() + LINE_INCHES * max(0, lines - spare_lines))
        below: Any = "outside lower center"
        figure.legend(handles.values(), handles.keys(), loc=below, ncols=columns, frameon=False)
    return figure
