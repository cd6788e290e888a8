"""Every bonus, and none, under `minigrid-hard` on three tasks: train, then write the table and the figure.

A run stops once it has solved its task. The runs resume, so this can be stopped and started again.
"""

import csv
import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import harness
from benchmarks.curves import Curve, thin, trailing_mean
from benchmarks.stopping import train_until
from util.machine import available_cores

BONUSES = ("noveld", "count", "e3b", "e3b-rnd", "rnd", "snd", "icm", "none")
_TASKS = ("DoorKey-8x8", "MultiRoom-N4-S5", "KeyCorridorS3R3")
_SEEDS = (0, 1, 2)  # tuning used 100 and 101
_STEPS, _WINDOW, _SOLVED = 250_000, 100, 0.9 - 1e-9
_ONE_CORE = harness.CPU | {"threads": 1, "env_processes": 1, "in_process": True}
_COST_SETTINGS: list[harness.Settings] = [
    {"preset": "minigrid-hard", "num_epochs": 9},
    {"preset": "montezuma-cpu", "num_workers": 8, "rollout_steps": 64, "num_init_steps": 16, "num_epochs": 5},
]
Run = tuple[str, str, int]  # a task, a bonus and a seed


def _curve(folder: Path) -> Curve:
    """The share of the last episodes that reached the goal, up to where the task was solved."""
    episodes = harness.read(folder, "episodes.jsonl")
    if len(episodes) < _WINDOW:
        return np.zeros(1), np.zeros(1)
    steps, shares = trailing_mean(episodes, lambda episode: episode["score"] > 0, _WINDOW)
    end = next(iter(np.flatnonzero(shares >= _SOLVED) + 1), None)
    return steps[:end], shares[:end]


def _train(work: Path, run: Run) -> Curve:
    task, bonus, seed = run
    folder, settings = work / f"{task}-{bonus}-{seed}", {"preset": "minigrid-hard", "total_steps": _STEPS}
    settings |= {"env_name": f"minigrid:MiniGrid-{task}-v0", "bonus": bonus, "seed": seed}
    train_until(folder, _ONE_CORE | settings, lambda: _curve(folder)[1][-1] >= _SOLVED)
    return _curve(folder)


def _cell(curve: Curve) -> str:
    steps, share = curve[0][-1], curve[1][-1]
    return f"{steps / 1000:.0f}k" if share >= _SOLVED else f"({share:.0%})"


def _keep(curves: dict[Run, Curve]) -> None:
    with (harness.RESULTS / "bonuses.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["task", "bonus", "seed", "agent_steps", "share that reached the goal"])
        for run, curve in curves.items():
            writer.writerows([*run, x, f"{y:.2f}"] for x, y in zip(*thin(curve, 20), strict=True))


def _draw(curves: dict[Run, Curve]) -> None:
    figure = Figure(figsize=(12, 5), layout="constrained")
    panels = figure.subplots(len(_TASKS), len(BONUSES), sharex=True, sharey=True)
    for (task, bonus, seed), (steps, shares) in curves.items():
        axes = panels[_TASKS.index(task), BONUSES.index(bonus)]
        solved = [-1] if shares[-1] >= _SOLVED else []
        axes.plot(steps / 1000, shares, f"C{seed}-o", lw=1.2, ms=4, markevery=solved)
        axes.set(title=bonus if task == _TASKS[0] else "", ylabel=task, xlim=0, ylim=(-0.04, 1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.label_outer()
    figure.supxlabel("thousand steps; a line for each seed, with a dot where it solved the task", size=10)
    figure.supylabel(f"share of the last {_WINDOW} episodes that reached the goal", size=10)
    figure.savefig(harness.ROOT / "docs" / "bonuses.png", dpi=100)


def _update_microseconds(work: Path, settings: harness.Settings, bonus: str) -> float:
    """The learner's time for each collected step."""
    folder = work / f"{settings['preset']}-{bonus}"
    harness.train(folder, _ONE_CORE | settings | {"bonus": bonus})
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
    runs = list(itertools.product(_TASKS, BONUSES, _SEEDS))
    with ThreadPoolExecutor(available_cores()) as pool:
        curves = dict(zip(runs, pool.map(lambda run: _train(options.work, run), runs), strict=True))
    print(f"| Bonus | {' | '.join(_TASKS)} |\n{'|---' * (1 + len(_TASKS))}|")
    for bonus in BONUSES:
        cells = (" ".join(_cell(curves[task, bonus, seed]) for seed in _SEEDS) for task in _TASKS)
        print(f"| `{bonus}` | {' | '.join(cells)} |")
    _keep(curves)
    _draw(curves)


if __name__ == "__main__":
    main()
