"""Train tasks, arms and seeds, then print their rows of the results table, and renew their curves.

Runs that have finished in the work folder are not repeated. Each uses one thread, so that its result does
not depend on the number of cores.
"""

import csv
import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks import harness
from benchmarks.curves import Curve, thin, trailing_mean
from benchmarks.tasks import TASKS
from util.config.schema import Config
from util.machine import available_cores

_DATA = harness.RESULTS / "learning.csv"
_COLUMNS = 4
Arm = tuple[str, str]  # the task's name, and the arm's


class Result(NamedTuple):
    curve: Curve
    final: float


def _run(work: Path, name: str, arm: str, seed: int) -> Result:
    task = TASKS[name]
    folder = work / re.sub(r"\W+", "-", f"{name} {arm} {seed}")
    settings: harness.Settings = task.settings | task.arms[arm] | {"seed": seed, "threads": 1}
    if Config(algorithm=settings.get("algorithm", "ppo")).uses("env_processes"):
        settings["env_processes"] = 1
    metrics = harness.read(folder)
    if not metrics or metrics[-1]["agent_steps"] < settings["total_steps"]:
        harness.train(folder, harness.CPU | settings)
    curve = trailing_mean(harness.read(folder, "episodes.jsonl"), task.of_episode, task.window)
    final = harness.score_best(folder) if task.by_best_checkpoint else curve[1][-1]
    print(f"{folder.name}: {final:.3g}", flush=True)
    return Result(curve, final)


def _row(name: str, arm: str, results: list[Result]) -> str:
    target, (curves, finals) = TASKS[name].target, zip(*results, strict=True)
    firsts = [steps[means >= target][0] if means.max() >= target else np.inf for steps, means in curves]
    cells = [
        name,
        arm,
        f"{sum(final >= target for final in finals)} of {len(curves)}",
        " ".join(f"{final:.3g}" for final in finals),
        " ".join(f"{first / 1000:.0f}" for first in firsts).replace("inf", "-"),
        f"{np.median(firsts) / 1000:.0f}".replace("inf", "-"),
    ]
    return f"| {' | '.join(cells)} |"


def _renew_data(results: dict[Arm, list[Result]]) -> list[list[str]]:
    """Replace the curves of these arms, and return the rows of all."""
    with _DATA.open(newline="") as file:
        header, *rows = csv.reader(file)
    rows = [row for row in rows if (row[0], row[1]) not in results]
    for arm, seeds in results.items():
        for seed, (curve, _) in enumerate(seeds):
            rows += ([*arm, str(seed), str(s), f"{m:.4g}"] for s, m in zip(*thin(curve), strict=True))
    order = [(name, arm) for name, task in TASKS.items() for arm in task.arms]
    rows.sort(key=lambda row: order.index((row[0], row[1])))
    with _DATA.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])
    return rows


def _draw(rows: list[list[str]]) -> None:
    names = list(dict.fromkeys(row[0] for row in rows))
    lines = -(-len(names) // _COLUMNS)
    figure = Figure(figsize=(3.3 * _COLUMNS, 3.3 * lines), layout="constrained")
    for number, name in enumerate(names, start=1):
        axes, task = figure.add_subplot(lines, _COLUMNS, number), TASKS[name]
        own = (row for row in rows if row[0] == name)
        for (arm, seed), points in itertools.groupby(own, lambda row: row[1:3]):
            steps, means = np.array([row[3:] for row in points], float).T
            color = f"C{list(task.arms).index(arm)}"
            axes.plot(steps / 1000, means, color, alpha=0.7, lw=1.1, label=arm if seed == "0" else None)
        axes.axhline(task.target, color="black", ls=":", lw=1)
        axes.set(title=name, xlabel="thousand steps", ylabel=f"{task.measure}, last {task.window}", xlim=0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(fontsize=8, framealpha=0.85)
    figure.savefig(harness.ROOT / "docs" / "learning.png", dpi=100)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=TASKS, help="these tasks alone")
    parser.add_argument("--arms", nargs="+", help="these arms alone")
    parser.add_argument("--jobs", type=int, default=available_cores(), help="runs at a time")
    options = parser.parse_args()
    arms = [
        (name, arm) for name in options.only for arm in TASKS[name].arms if arm in (options.arms or [arm])
    ]
    with ThreadPoolExecutor(options.jobs) as pool:
        jobs = {
            arm: [pool.submit(_run, options.work, *arm, seed) for seed in range(TASKS[arm[0]].seeds)]
            for arm in arms
        }
    results = {arm: [job.result() for job in seeds] for arm, seeds in jobs.items()}
    print("| Task | Arm | Solved | At the end, by seed | First at target (k steps), by seed | Median |")
    print("|---|---|---|---|---|---|")
    print("\n".join(_row(*arm, seeds) for arm, seeds in results.items()))
    _draw(_renew_data(results))


if __name__ == "__main__":
    main()
