"""`montezuma-restores` on three seeds, and on two other games: the table and the figure.

The runs resume, and each uses one core. Curves are kept in results/restores.csv, where a call renews its own.
"""

import json
from pathlib import Path

import numpy as np

from benchmarks import curves, harness
from rnd.training.report.statistics import Curve
from rnd.util.run_folder import BEST

_SETTINGS = harness.ONE_CORE | {"preset": "montezuma-restores"}
_GAMES = {"montezuma": "MontezumaRevenge", "venture": "Venture", "gravitar": "Gravitar"}
_SEEDS = {"montezuma": (2, 3, 4), "venture": (2,), "gravitar": (2,)}  # tuning used 0, 1 and 101
_RUNS = {f"{game}-{seed}": (game, seed) for game in _GAMES for seed in _SEEDS[game]}
_WINDOW, _POINTS, _PAPER_SCORE = 20, 150, 8_152
_DATA = harness.RESULTS / "restores.csv"


def _measures(folder: Path) -> dict[str, Curve]:
    routes = np.array(
        [(line["agent_steps"], line.get("route/score", 0)) for line in harness.read(folder)], int
    )
    scores = curves.trailing_mean(harness.read(folder, "episodes.jsonl"), lambda each: each["score"], _WINDOW)
    return {"policy": scores, "route": (routes[:, 0], routes[:, 1])}


def _table_row(folder: Path, game: str, seed: int) -> str:
    played = json.loads(harness.rnd("eval", folder, "--json", "--episodes=100", "--device=cpu"))
    taught = json.loads((folder / BEST).read_text())["score"] if (folder / BEST).exists() else 0
    cells = [
        f"{_GAMES[game]} | {seed}",
        f"{played['agent_steps'] / 1e6:.2f}M | {taught:,.0f}",
        f"**{played['mean']:,.0f}**",
        "{:,.0f} to {:,.0f}".format(*played["interval"]),
        f"{np.median(played['scores']):,.0f} | {max(played['scores']):,.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def _draw(kept: curves.Arms) -> None:
    arms = {
        "policy, trained with restores": kept["montezuma", "policy"],
        "the search's best route": kept["montezuma", "route"],
        "montezuma-fast, with no restores": curves.read(harness.RESULTS / "montezuma.csv")["fast", "score"],
    }
    panel = curves.Panel("Montezuma's Revenge", "score", arms, _PAPER_SCORE)
    curves.draw(harness.ROOT / "docs" / "restores.png", [panel], columns=1, inches=(6.5, 4))


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=_RUNS, default=list(_RUNS), help="these runs alone")
    parser.add_argument(
        "--so-far", action="store_true", help="train and score nothing, and draw what is there"
    )
    options = parser.parse_args()
    runs = {options.work / name: _RUNS[name] for name in options.only}
    if not options.so_far:
        harness.sweep(
            {run: _SETTINGS | {"env_name": _GAMES[game], "seed": seed} for run, (game, seed) in runs.items()}
        )
        print("| Game | Seed | Steps in all | Route | Policy's mean | 95% interval | Median | Best |")
        print("|---" * 8 + "|", *(_table_row(folder, *run) for folder, run in runs.items()), sep="\n")
    kept = curves.read(_DATA) if _DATA.exists() else {}
    for folder, (game, seed) in runs.items():
        for measure, curve in _measures(folder).items():
            kept.setdefault((game, measure), {})[seed] = curves.thin(curve, _POINTS)
    curves.write(_DATA, kept, names=("game", "measure"), digits=6)
    _draw(kept)


if __name__ == "__main__":
    main()
