"""Sweep tasks, arms and seeds, then print their rows of the results table, and renew their curves.

Runs that have finished in the work folder are not repeated. Each uses one thread, so that its result does
not depend on the number of cores.
"""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import curves, harness
from benchmarks.tasks import TASKS
from rnd.training.report.statistics import Curve
from rnd.util.config.schema import Config

_DATA = harness.RESULTS / "learning.csv"
_ARMS = [(name, arm) for name, task in TASKS.items() for arm in task.arms]


class Result(NamedTuple):
    curve: Curve
    final: float


def _runs(work: Path, name: str, arm: str) -> dict[Path, harness.Settings]:
    task = TASKS[name]
    settings: harness.Settings = harness.CPU | task.settings | task.arms[arm] | {"threads": 1}
    if Config(algorithm=settings.get("algorithm", "ppo")).uses("env_processes"):
        settings["env_processes"] = 1
    return {
        work / re.sub(r"\W+", "-", f"{name} {arm} {seed}"): settings | {"seed": seed}
        for seed in range(task.seeds)
    }


def _result(name: str, folder: Path) -> Result:
    task = TASKS[name]
    curve = curves.trailing_mean(harness.read(folder, "episodes.jsonl"), task.of_episode, task.window)
    return Result(curve, harness.score_best(folder) if task.by_best_checkpoint else curve[1][-1])


def _row(name: str, arm: str, results: list[Result]) -> str:
    target, (seeds, finals) = TASKS[name].target, zip(*results, strict=True)
    firsts = [steps[means >= target][0] if means.max() >= target else np.inf for steps, means in seeds]
    cells = [
        name,
        arm,
        f"{sum(final >= target for final in finals)} of {len(seeds)}",
        " ".join(f"{final:.3g}" for final in finals),
        " ".join(f"{first / 1000:.0f}" for first in firsts).replace("inf", "-"),
        f"{np.median(firsts) / 1000:.0f}".replace("inf", "-"),
    ]
    return f"| {' | '.join(cells)} |"


def _draw(kept: curves.Arms) -> None:
    panels = []
    for name, task in TASKS.items():
        if arms := {arm: kept[name, arm] for arm in task.arms if (name, arm) in kept}:
            panels.append(curves.Panel(name, f"{task.measure}, last {task.window}", arms, task.target))
    curves.draw(harness.ROOT / "docs" / "learning.png", panels, columns=4)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument(
        "--only", nargs="*", choices=TASKS, default=TASKS, help="these tasks; none just draws"
    )
    parser.add_argument("--arms", nargs="+", help="these arms alone")
    parser.add_argument("--jobs", type=int, help="runs at a time (default: one for each core)")
    options = parser.parse_args()
    arms = {
        (name, arm): _runs(options.work, name, arm)
        for name, arm in _ARMS
        if name in options.only and arm in (options.arms or [arm])
    }
    harness.sweep({folder: runs[folder] for runs in arms.values() for folder in runs}, options.jobs)
    kept = curves.read(_DATA)
    print("| Task | Arm | Solved | At the end, by seed | First at target (k steps), by seed | Median |")
    print("|---|---|---|---|---|---|")
    for (name, arm), runs in arms.items():
        results = [_result(name, folder) for folder in runs]
        print(_row(name, arm, results), flush=True)
        kept[name, arm] = {seed: curves.thin(result.curve) for seed, result in enumerate(results)}
    curves.write(_DATA, {arm: kept[arm] for arm in _ARMS if arm in kept})
    _draw(kept)


if __name__ == "__main__":
    main()
