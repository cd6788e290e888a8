"""`montezuma-cpu` on its game, beside plain PPO: train both, then write the table, data and pictures.

The runs resume, so this can be stopped and started again. Each uses one thread, so that its result does not
depend on the number of cores.
"""

import csv
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks import harness
from benchmarks.curves import Curve, thin, trailing_mean
from util.machine import available_cores

_SETTINGS = harness.CPU | {"preset": "montezuma-cpu", "threads": 1, "env_processes": 1}
_ARMS = {"rnd": "RND", "none": "no bonus"}
_WINDOW, _POINTS = 100, 150
# Nothing in the game scores before the first key.
_MEASURES: dict[str, Callable[[dict[str, Any]], float]] = {
    "score": lambda episode: episode["score"],
    "share with the key": lambda episode: episode["score"] > 0,
    "share with a second room": lambda episode: len(episode["rooms"]) > 1,
}
_DOCS = harness.ROOT / "docs"
Run = tuple[str, int]  # Bonus and Seed


def _folder(work: Path, run: Run) -> Path:
    return work / "{}-{}".format(*run)


def _row(run: Run, folder: Path, episodes: list[dict[str, Any]], curves: dict[str, Curve]) -> str:
    last = harness.read(folder)[-1]
    _, *events = _MEASURES.values()
    firsts = [next((each["agent_steps"] for each in episodes if event(each)), None) for event in events]
    cells = [
        _ARMS[run[0]],
        str(run[1]),
        f"{last['agent_steps'] / 1e6:.2f}M",
        f"{last['time/elapsed_seconds'] / 3600:.1f}",
        *("-" if first is None else f"{first / 1e6:.2f}M" for first in firsts),
        str(last["episode/rooms_found"]),
        *(f"{means[-1]:.4g}" for _, means in curves.values()),
    ]
    return f"| {' | '.join(cells)} |"


def _write(results: dict[Run, dict[str, Curve]]) -> None:
    with (harness.RESULTS / "montezuma.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["bonus", "seed", "agent_steps", *_MEASURES])
        for run, curves in results.items():
            columns = np.column_stack([curves["score"][0], *(means for _, means in curves.values())])
            writer.writerows([*run, int(steps), *(f"{m:.4g}" for m in means)] for steps, *means in columns)

    figure = Figure(figsize=(12, 3.6), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(_MEASURES)), _MEASURES, strict=True):
        lines = {}
        for (bonus, _), curves in results.items():
            steps, means = curves[name]
            (lines[_ARMS[bonus]],) = axes.plot(steps / 1e6, means, f"C{list(_ARMS).index(bonus)}", lw=1.3)
        axes.set(title=name, xlabel="million steps", ylabel=f"over the last {_WINDOW} episodes", xlim=0)
        if name != "score":
            axes.set_ylim(-0.03, 1.03)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=len(lines), frameon=False)
    figure.savefig(_DOCS / "montezuma.png", dpi=100)


def _picture(folders: list[Path]) -> None:
    """Each arm's heat map from `rnd report`, and a clip of the first run's newest checkpoint."""
    with tempfile.TemporaryDirectory() as report:
        harness.rnd("report", *folders, "--out", report)
        for number in range(1, len(_ARMS) + 1):
            name = f"positions-{number}.png"
            shutil.copy(Path(report, f"MontezumaRevenge-{name}"), _DOCS / f"montezuma-{name}")
    print(harness.rnd("eval", folders[0], "--episodes=1", "--device=cpu", "--video", _DOCS / "montezuma.gif"))


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[3], help="the preset was tuned on 0 to 2")
    parser.add_argument("--steps", type=int, default=3_000_000)
    parser.add_argument("--so-far", action="store_true", help="train nothing, and draw what is there")
    options = parser.parse_args()
    runs = [(bonus, seed) for seed in options.seeds for bonus in _ARMS]

    def train(run: Run) -> None:
        settings = _SETTINGS | {"bonus": run[0], "seed": run[1], "total_steps": options.steps}
        harness.train(_folder(options.work, run), settings)

    if not options.so_far:
        with ThreadPoolExecutor(available_cores()) as pool:
            list(pool.map(train, runs))
    results = {}
    print("| Arm | Seed | Steps | Hours | First key | First new room | Rooms | Score | Key | New room |")
    print("|---" * 10 + "|")
    for run in runs:
        folder = _folder(options.work, run)
        if len(episodes := harness.read(folder, "episodes.jsonl")) < _WINDOW:
            parser.error(f"{folder} holds fewer than {_WINDOW} episodes")
        results[run] = {
            name: thin(trailing_mean(episodes, measure, _WINDOW), _POINTS)
            for name, measure in _MEASURES.items()
        }
        print(_row(run, folder, episodes, results[run]))
    _write(results)
    _picture([_folder(options.work, run) for run in runs])


if __name__ == "__main__":
    main()
