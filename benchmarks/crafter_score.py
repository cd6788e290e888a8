"""`pixels` on Crafter for 1M steps, with its rewards and without. It needs `pip install crafter numba`.

The runs resume, and each uses one core. Curves are kept in results/crafter.csv, where a call renews its own.
"""

from typing import Any

import numpy as np

from benchmarks import curves, harness
from rnd.training.report.statistics import Curve

_SETTINGS = harness.ONE_CORE | {"preset": "pixels", "env_name": "examples.crafter_env:Crafter"}
_ARMS: dict[str, harness.Settings] = {
    "rnd": {},
    "none": {"bonus": "none"},
    "free": {"ext_coeff": 0, "bonus": "examples.rare_changes:RareChanges"},
}
_LABELS = {"rnd": "rewards and RND", "none": "rewards alone", "free": "RareChanges alone"}
_RUNS = {f"{arm}-{seed}": (arm, seed) for arm in _ARMS for seed in (0, 1, 2)}  # tuning used 100 and up
_DATA = harness.RESULTS / "crafter.csv"


def crafter_scores(episodes: list[dict[str, Any]]) -> Curve:
    """After each episode, exp(mean ln(1 + s)) - 1 over the success rates s, in percent, of all so far."""
    unlocked = np.array([list(episode["info"].values()) for episode in episodes], float)
    rates = 100 * unlocked.cumsum(0) / np.arange(1, len(episodes) + 1)[:, None]
    return np.array([episode["agent_steps"] for episode in episodes]), np.expm1(np.log1p(rates).mean(1))


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=_RUNS, default=list(_RUNS), help="these runs alone")
    parser.add_argument("--so-far", action="store_true", help="train nothing, and score what is there")
    options = parser.parse_args()
    runs = {options.work / name: _RUNS[name] for name in options.only}
    if not options.so_far:
        harness.sweep(
            {folder: _SETTINGS | _ARMS[arm] | {"seed": seed} for folder, (arm, seed) in runs.items()}
        )
    kept = curves.read(_DATA, "score") if _DATA.exists() else {}
    for folder, (arm, seed) in runs.items():
        steps, scores = curve = crafter_scores(harness.read(folder, "episodes.jsonl"))
        kept.setdefault((arm,), {})[seed] = curves.thin(curve)
        print(f"{folder.name}: {scores[-1]:.1f}% after {steps[-1]:,} steps")
    curves.write(_DATA, kept, names=("arm",), column="score")
    arms = {_LABELS[arm]: seeds for (arm,), seeds in kept.items()}
    panel = curves.Panel("Crafter", "score of all episodes so far, in %", arms, target=10)
    curves.draw(harness.ROOT / "docs" / "crafter.png", [panel], columns=1, inches=(5.5, 3.9))


if __name__ == "__main__":
    main()
