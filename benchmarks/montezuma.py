"""`montezuma-fast` on four seeds, without the bonus, on Venture and for longer: the table and the figure.

The runs resume, so this can be stopped and started again. Each uses one thread, so that its result does not
depend on the number of cores. Curves are kept in results/montezuma.csv, and a call renews only its own runs.
"""

from typing import Any, NamedTuple

import numpy as np

from benchmarks import curves, harness
from rnd.training.report.statistics import Curve

_SETTINGS = harness.ONE_CORE | {"preset": "montezuma-fast"}
_WINDOW, _POINTS, _MASTERED = 100, 200, 0.9
_DATA = harness.RESULTS / "montezuma.csv"
Episodes = list[dict[str, Any]]


class Arm(NamedTuple):
    label: str
    seeds: tuple[int, ...]  # tuning used 0, 1, 11, 12, 21, 22 and those from 100 on
    changes: harness.Settings


_ARMS = {
    "fast": Arm("montezuma-fast", (23, 24, 25, 26), {}),
    "none": Arm("no bonus", (23, 24), {"bonus": "none"}),
    "venture": Arm("Venture", (23,), {"env_name": "Venture", "total_steps": 2_000_000}),
    "long": Arm("20M steps", (23,), {"total_steps": 20_000_000}),
}
_RUNS = {f"{arm}-{seed}": (arm, seed) for arm in _ARMS for seed in _ARMS[arm].seeds}


def _measures(episodes: Episodes) -> dict[str, Curve]:
    """The mean score, and the share of episodes that scored: in Montezuma, took the key."""
    return {
        "score": curves.trailing_mean(episodes, lambda episode: episode["score"], _WINDOW),
        "share": curves.trailing_mean(episodes, lambda episode: episode["score"] > 0, _WINDOW),
    }


def _table_row(arm: Arm, seed: int, episodes: Episodes) -> str:
    (steps, scores), (_, shares) = _measures(episodes).values()
    first = next((episode["agent_steps"] for episode in episodes if episode["score"] > 0), None)
    rooms = {room for episode in episodes for room in episode.get("rooms", ())}
    mastered = np.flatnonzero(shares >= _MASTERED - 1e-9)
    cells = [
        arm.label,
        str(seed),
        f"{steps[-1] / 1e6:.2f}M",
        "-" if first is None else f"{first / 1e6:.2f}M",
        f"{steps[mastered[0]] / 1e6:.2f}M" if len(mastered) else "-",
        f"{shares[mastered[0] :].min():.0%}" if len(mastered) else "-",
        str(len(rooms) or "-"),
        f"{scores[-1]:,.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def _draw(kept: curves.Arms) -> None:
    panels = []
    for measure, title in (("score", "score"), ("share", "share with the key")):
        arms = {_ARMS[arm].label: kept[arm, measure] for arm in ("fast", "none") if (arm, measure) in kept}
        panels.append(curves.Panel(title, f"over the last {_WINDOW} episodes", arms))
    curves.draw(harness.ROOT / "docs" / "montezuma.png", panels, columns=2, inches=(5, 3.9))


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=_RUNS, default=list(_RUNS), help="these runs alone")
    parser.add_argument("--so-far", action="store_true", help="train nothing, and draw what is there")
    options = parser.parse_args()
    runs = {options.work / name: _RUNS[name] for name in options.only}
    if not options.so_far:
        harness.sweep(
            {folder: _SETTINGS | _ARMS[arm].changes | {"seed": seed} for folder, (arm, seed) in runs.items()},
        )
    kept = curves.read(_DATA)
    print("| Arm | Seed | Steps | First key | 90% with the key | Lowest since | Rooms | Final score |")
    print("|---" * 8 + "|")
    for folder, (arm, seed) in runs.items():
        episodes = harness.read(folder, "episodes.jsonl")
        if len(episodes) < _WINDOW:
            parser.error(f"{folder} holds fewer than {_WINDOW} episodes")
        print(_table_row(_ARMS[arm], seed, episodes))
        for measure, curve in _measures(episodes).items():
            kept.setdefault((arm, measure), {})[seed] = curves.thin(curve, _POINTS)
    curves.write(_DATA, kept, names=("arm", "measure"))
    _draw(kept)


if __name__ == "__main__":
    main()
