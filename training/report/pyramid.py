"""The report's maps of Montezuma's pyramid, for one group of runs."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter

from rnd.environments.montezuma import CELL, FIRST_ROOM, ROOMS, SCREEN
from rnd.training.report.groups import Group
from rnd.training.report.style import Drawing, as_text

_TOP, _BOTTOM = 46, 198  # the rows of the screen that show the room
_WIDTH, _HEIGHT, _GAP = SCREEN[1], _BOTTOM - _TOP, 4
_short = EngFormatter(sep="")


def draw_maps(group: Group, suffix: str) -> Iterator[Drawing]:
    if maps := [run.map for run in group.compared if run.map and run.map["visits"].any()]:
        first_steps = np.array([arrays["first_steps"] for arrays in maps])
        title = as_text(group.label) + "; a search, with restores" * group.runs[0].is_search
        caption = "The agent step at which each room was first entered: the median of the runs that did."
        yield Drawing(f"first-entries{suffix}", caption, _first_entries(first_steps, title))
        caption = "Where the player stood, over all steps of the group's runs."
        yield Drawing(f"positions{suffix}", caption, _positions(maps, title))


def _first_entries(first_steps: np.ndarray, title: str) -> Figure:
    """`first_steps` is [runs, rooms], and -1 where a room was never entered."""
    figure = Figure(figsize=(8, 3.3))
    axes, latest = figure.subplots(), first_steps.max()
    for room, (floor, column) in ROOMS.items():
        steps = first_steps[:, room][first_steps[:, room] >= 0]
        median = np.median(steps) if len(steps) else None
        fill = "0.95" if median is None else colormaps["YlGnBu"](0.15 + 0.35 * median / latest)
        axes.add_patch(Rectangle((column, floor), 1, 1, facecolor=fill, edgecolor="white", lw=2))
        axes.text(column + 0.07, floor + 0.09, str(room), va="top", size=8, color="0.3")
        if median is not None:
            step = "start" if room == FIRST_ROOM else _short(float(f"{median:.3g}"))
            axes.text(column + 0.5, floor + 0.56, step, ha="center", weight="bold")
            if len(first_steps) > 1:
                axes.text(
                    column + 0.5,
                    floor + 0.85,
                    f"{len(steps)} of {len(first_steps)} runs",
                    ha="center",
                    size=8,
                )
    axes.set(xlim=(0, 9), ylim=(4, 0), title=f"Step of the first entry ({title})")
    axes.set_axis_off()
    return figure


def _positions(maps: Sequence[dict[str, np.ndarray]], title: str) -> Figure:
    """The rooms that were entered, each in its place."""
    visits = np.sum([arrays["visits"] for arrays in maps], axis=0)
    entered = {room: place for room, place in ROOMS.items() if visits[room].any()}
    first, last = np.min(list(entered.values()), axis=0), np.max(list(entered.values()), axis=0)
    floors, columns = last - first + 1
    side = min(3.4, 9 / columns)
    figure = Figure(figsize=(side * columns + 1.1, side * floors * _HEIGHT / _WIDTH + 0.4))
    axes, share = figure.subplots(), np.ma.masked_equal(visits, 0) / visits.sum()
    scale = LogNorm(min(share.min(), share.max() / 10), share.max())
    for room, place in entered.items():
        top, left = (np.array(place) - first) * (_HEIGHT + _GAP, _WIDTH + _GAP)
        outline = Rectangle((left, top), _WIDTH, _HEIGHT, transform=axes.transData)
        picture = max(maps, key=lambda arrays: arrays["visits"][room].sum())["pictures"][room]
        screen = (left, left + _WIDTH, top - _TOP + SCREEN[0], top - _TOP)
        cells = (left, left + _WIDTH, top - _TOP + CELL * len(share[room]), top - _TOP)
        axes.imshow(picture, "gray_r", vmin=-15, vmax=300, extent=screen).set_clip_path(outline)
        image = axes.imshow(share[room], "plasma", scale, alpha=0.9, extent=cells)
        image.set_clip_path(outline)
        axes.text(left + 4, top + 6, str(room), va="top", size=8, bbox={"color": "white", "pad": 1})
    axes.set(
        xlim=(0, columns * (_WIDTH + _GAP)), ylim=(floors * (_HEIGHT + _GAP), 0), title=f"Positions ({title})"
    )
    axes.set_axis_off()
    figure.colorbar(image, ax=axes, label="share of steps", shrink=0.9, aspect=25)
    return figure
