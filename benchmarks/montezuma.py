"""`montezuma-fast` on four seeds, without the bonus, with SND, and on Venture: the table and the figure.

The runs resume, so this can be stopped and started again. Each uses one thread, so that its result does not
depend on the number of cores. Curves are kept in results/montezuma.csv, and a call renews only its own runs.
"""

import csv
import math
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks import harness
from benchmarks.curves import trailing_mean
from benchmarks.stopping import train_until
from util.machine import available_cores

_SETTINGS = harness.CPU | {"preset": "montezuma-fast", "threads": 1, "env_processes": 1, "in_process": True}
_WINDOW, _POINTS, _MASTERED = 100, 200, 0.9
_DATA, _DOCS = harness.RESULTS / "montezuma.csv", harness.ROOT / "docs"


class Arm(NamedTuple):
    label: str
    seeds: tuple[int, ...]  # tuning used 0, 1, 11, 12, 21 and 22
    changes: harness.Settings
    stop_at: float = math.inf  # steps; the schedules still follow the whole budget


_ARMS = {
    "rnd": Arm("RND", (23, 24, 25, 26), {}),
    "none": Arm("no bonus", (23, 24), {"bonus": "none", "total_steps": 1_000_000}),
    "snd": Arm("SND", (25, 26), {"bonus": "snd", "bonus_options": "{convolutions: false}"}, 1_500_000),
    "venture": Arm("Venture", (23,), {"env_name": "Venture"}),
}
_LINES = {"rnd": "-", "snd": "--", "none": ":"}
Run = tuple[str, int]  # an arm and a seed


def _episodes(arm: str, folder: Path) -> list[dict[str, Any]]:
    episodes = harness.read(folder, "episodes.jsonl")
    return [episode for episode in episodes if episode["agent_steps"] <= _ARMS[arm].stop_at]


def _curve(episodes: list[dict[str, Any]]) -> np.ndarray:
    """Rows of agent steps, mean score, and the share of episodes that scored: in Montezuma, took the key."""
    steps, scores = trailing_mean(episodes, lambda episode: episode["score"], _WINDOW)
    _, shares = trailing_mean(episodes, lambda episode: episode["score"] > 0, _WINDOW)
    return np.column_stack([steps, scores, shares])


def _table_row(run: Run, episodes: list[dict[str, Any]]) -> str:
    steps, scores, shares = _curve(episodes).T
    first = next((episode["agent_steps"] for episode in episodes if episode["score"] > 0), None)
    rooms = {room for episode in episodes for room in episode.get("rooms", ())}
    mastered = np.flatnonzero(shares >= _MASTERED - 1e-9)
    cells = [
        _ARMS[run[0]].label,
        str(run[1]),
        f"{steps[-1] / 1e6:.2f}M",
        "-" if first is None else f"{first / 1e6:.2f}M",
        f"{steps[mastered[0]] / 1e6:.2f}M" if len(mastered) else "-",
        f"{shares[mastered[0] :].min():.0%}" if len(mastered) else "-",
        str(len(rooms) or "-"),
        f"{scores[-1]:,.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def _renew_data(curves: dict[Run, np.ndarray]) -> dict[Run, list[list[float]]]:
    """Replace these runs' curves, thinned, and return those of all runs."""
    kept = defaultdict(list)
    with _DATA.open(newline="") as file:
        for arm, seed, *point in list(csv.reader(file))[1:]:
            kept[arm, int(seed)].append([float(number) for number in point])
    for run, curve in curves.items():
        kept[run] = curve[np.unique(np.linspace(0, len(curve) - 1, _POINTS).astype(int))].tolist()
    with _DATA.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["arm", "seed", "agent_steps", "score", "share that scored"])
        for run, points in sorted(kept.items()):
            writer.writerows(
                [*run, int(steps), f"{score:.5g}", f"{share:.2f}"] for steps, score, share in points
            )
    return kept


def _draw(curves: dict[Run, list[list[float]]]) -> None:
    figure = Figure(figsize=(10, 3.9), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, 2), start=1):
        for (arm, seed), points in sorted(curves.items()):
            if arm != "venture":
                curve, style = np.array(points), f"C{_ARMS['rnd'].seeds.index(seed)}{_LINES[arm]}"
                label = f"{_ARMS[arm].label}, seed {seed}" if column == 1 else None
                axes.plot(curve[:, 0] / 1e6, curve[:, column], style, lw=1.3, label=label)
        title = "score" if column == 1 else "share with the key"
        axes.set(title=title, xlabel="million steps", ylabel=f"over the last {_WINDOW} episodes", xlim=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(_DOCS / "montezuma.png", dpi=100)


def main() -> None:
    runs = {f"{arm}-{seed}": (arm, seed) for arm in _ARMS for seed in _ARMS[arm].seeds}
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=runs, default=list(runs), help="these runs alone")
    parser.add_argument("--so-far", action="store_true", help="train nothing, and draw what is there")
    options = parser.parse_args()

    def train(name: str) -> None:
        folder, (arm, seed) = options.work / name, runs[name]
        train_until(
            folder,
            _SETTINGS | _ARMS[arm].changes | {"seed": seed},
            lambda: any(line["agent_steps"] >= _ARMS[arm].stop_at for line in harness.read(folder)[-1:]),
        )

    if not options.so_far:
        with ThreadPoolExecutor(available_cores()) as pool:
            list(pool.map(train, options.only))
    curves = {}
    print("| Arm | Seed | Steps | First key | 90% with the key | Lowest since | Rooms | Final score |")
    print("|---" * 8 + "|")
    for name in options.only:
        if len(episodes := _episodes(runs[name][0], folder := options.work / name)) < _WINDOW:
            parser.error(f"{folder} holds fewer than {_WINDOW} episodes")
        curves[runs[name]] = _curve(episodes)
        print(_table_row(runs[name], episodes))
    _draw(_renew_data(curves))


if __name__ == "__main__":
    main()
