"""Every bonus, and none, under `minigrid-hard` on three tasks: train, then write the table and the figure.

A run stops once it has solved its task. The runs resume, so this can be stopped and started again.
"""

import itertools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import curves, harness
from rnd.training.report.statistics import Curve
from rnd.training.report.style import styled

BONUSES = ("noveld", "count", "e3b", "e3b-rnd", "rnd", "snd", "icm", "none")
_TASKS = ("DoorKey-8x8", "MultiRoom-N4-S5", "KeyCorridorS3R3")
_SEEDS = (0, 1, 2)  # tuning used 100 and 101
_STEPS, _WINDOW, _SOLVED = 250_000, 100, 0.9 - 1e-9
_COST_SETTINGS: list[harness.Settings] = [
    {"preset": "minigrid-hard", "num_epochs": 9},
    {"preset": "montezuma-cpu", "num_workers": 8, "rollout_steps": 64, "num_init_steps": 16, "num_epochs": 5},
]


def _curve(folder: Path) -> Curve:
    """The share of the last episodes that reached the goal, up to where the task was solved."""
    episodes = harness.read(folder, "episodes.jsonl")
    if len(episodes) < _WINDOW:
        return np.zeros(1), np.zeros(1)
    steps, shares = curves.trailing_mean(episodes, lambda episode: episode["score"] > 0, _WINDOW)
    end = next(iter(np.flatnonzero(shares >= _SOLVED) + 1), None)
    return steps[:end], shares[:end]


def _runs(work: Path, task: str, bonus: str) -> dict[Path, harness.Settings]:
    settings = harness.ONE_CORE | {"preset": "minigrid-hard", "total_steps": _STEPS, "bonus": bonus}
    settings["env_name"] = f"minigrid:MiniGrid-{task}-v0"
    return {work / f"{task}-{bonus}-{seed}": settings | {"seed": seed} for seed in _SEEDS}


def _cell(curve: Curve) -> str:
    steps, share = curve[0][-1], curve[1][-1]
    return f"{steps / 1000:.0f}k" if share >= _SOLVED else f"({share:.0%})"


def _draw(arms: curves.Arms) -> None:
    """Runs that end at different steps have no band, so each is a line in its arm's own panel."""
    with styled():
        figure = Figure(figsize=(11, 4.8))
        panels = figure.subplots(len(_TASKS), len(BONUSES), sharex=True, sharey=True)
        for (task, bonus), seeds in arms.items():
            axes = panels[_TASKS.index(task), BONUSES.index(bonus)]
            for steps, shares in seeds.values():
                axes.plot(steps / 1000, shares, "C0-o", lw=1.1, ms=4, markevery=shares >= _SOLVED)
            axes.set(title=bonus * (task == _TASKS[0]), ylabel=task, xlim=(0, _STEPS / 950), ylim=(-0.04, 1))
            axes.label_outer()
        figure.supxlabel("thousand steps; a line for each seed, and a dot where it solves the task")
        figure.supylabel(f"share of the last {_WINDOW} episodes that reach the goal")
        figure.savefig(harness.ROOT / "docs" / "bonuses.png", dpi=100)


def _update_microseconds(work: Path, settings: harness.Settings, bonus: str) -> float:
    """The learner's time for each collected step."""
    folder = work / f"{settings['preset']}-{bonus}"
    harness.train(folder, harness.ONE_CORE | settings | {"bonus": bonus})
    metrics = harness.read(folder)
    return 1e6 * harness.phase_seconds(metrics, "learning") / metrics[0]["agent_steps"]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--cost", action="store_true", help="time the updates instead; it needs quiet cores")
    options = parser.parse_args()
    if options.cost:
        harness.require_empty(options.work)
        for bonus in BONUSES:
            times = (_update_microseconds(options.work, settings, bonus) for settings in _COST_SETTINGS)
            print(f"| `{bonus}` | {' | '.join(f'{each:,.0f}' for each in times)} |", flush=True)
        return
    runs = {arm: _runs(options.work, *arm) for arm in itertools.product(_TASKS, BONUSES)}
    harness.sweep(
        {folder: settings for seeds in runs.values() for folder, settings in seeds.items()},
        until=lambda folder: _curve(folder)[1][-1] >= _SOLVED,
    )
    arms: curves.Arms = {
        arm: {seed: curves.thin(_curve(folder), 20) for seed, folder in zip(_SEEDS, seeds, strict=True)}
        for arm, seeds in runs.items()
    }
    print(f"| Bonus | {' | '.join(_TASKS)} |\n{'|---' * (1 + len(_TASKS))}|")
    for bonus in BONUSES:
        cells = (" ".join(map(_cell, arms[task, bonus].values())) for task in _TASKS)
        print(f"| `{bonus}` | {' | '.join(cells)} |")
    curves.write(harness.RESULTS / "bonuses.csv", arms, names=("task", "bonus"))
    _draw(arms)


if __name__ == "__main__":
    main()
