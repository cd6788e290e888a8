"""The report's heat maps under PositionKeys, for one group of runs."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rnd.training.heat_map import HeatMap
from rnd.training.report.groups import Group
from rnd.training.report.style import Drawing, as_text
from rnd.util.console import format_count

_short = EngFormatter(sep="")


def draw_heat_maps(group: Group, suffix: str) -> Iterator[Drawing]:
    """Of the runs that have the keys of the first."""
    runs = [run for run in group.compared if len(run.heat_map.cells)]
    if not (runs := [run for run in runs if run.position_keys == runs[0].position_keys]):
        return
    whole, has_bonus = reduce(HeatMap.merge, [run.heat_map for run in runs]), runs[0].config.bonus != "none"
    periods = np.unique(whole.cells[:, 0])
    quarter, last_step = max(1, len(periods) // 4), max(run.agent_steps for run in runs)
    spans = {
        "early": periods[:quarter],
        "late": periods[-quarter - 1 :] if periods[4:].size else periods[-1:],
    }
    grids = {name: _grid(whole, own) for name, own in spans.items()}
    shares = {name: grid[..., 0] / grid[..., 0].sum() for name, grid in grids.items()}
    scale = _scale(np.ma.stack(list(shares.values())))
    figure = Figure(figsize=(4 * (2 + has_bonus), 3.4))
    panels = figure.subplots(1, 2 + has_bonus)
    for axes, (name, own) in zip(panels, spans.items(), strict=False):
        first, last = (
            _short(float(f"{min(last_step, period * whole.sizes[0]):.2g}"))
            for period in (own[0], own[-1] + 1)
        )
        _show(axes, whole, shares[name], scale, "plasma", "share of steps")
        axes.set_title(f"visits {name}, in steps {first} to {last}")
    if has_bonus:
        means = grids["late"][..., 2] / grids["late"][..., 1]
        _show(panels[2], whole, means, _scale(means), "viridis", "mean raw bonus")
        panels[2].set_title("the bonus, late")
    keys = list(map(as_text, runs[0].position_keys))
    labels = (
        keys if keys[1:] else [f"{keys[0]}[0]", f"{keys[0]}[1]"] if whole.cells[:, 2].any() else [*keys, ""]
    )
    for axes in panels:
        axes.set(xlabel=labels[0], ylabel=labels[1], **({} if labels[1] else {"yticks": []}))
    figure.suptitle(f"{as_text(group.label)} ({format_count(len(runs), 'run')})", size=10)
    yield Drawing(
        f"positions{suffix}", "Where the agents of the group's runs were. White is nowhere.", figure
    )


def _grid(whole: HeatMap, periods: np.ndarray) -> np.ma.MaskedArray:
    """[y, x, 3]: the sums over these periods, masked where nobody was."""
    places = (whole.cells[:, :0:-1] - whole.cells[:, :0:-1].min(0)).astype(int)
    grid, chosen = np.zeros((*places.max(0) + 1, 3)), np.isin(whole.cells[:, 0], periods)
    np.add.at(grid, tuple(places[chosen].T), whole.sums[chosen])
    return np.ma.array(grid, mask=(grid[..., :1] == 0).repeat(3, -1))


def _scale(values: np.ma.MaskedArray) -> Normalize:
    if not values.count() or values.min() <= 0:
        return Normalize()
    return LogNorm(min(values.min(), values.max() / 10), values.max())


def _show(axes: Axes, whole: HeatMap, values: np.ndarray, scale: Normalize, colors: str, label: str) -> None:
    (_, left, bottom), (_, right, top) = whole.sizes * [whole.cells.min(0), whole.cells.max(0) + 1]
    image = axes.imshow(
        values, colors, scale, aspect="auto", origin="lower", extent=(left, right, bottom, top)
    )
    axes.figure.colorbar(image, ax=axes, label=label)
