"""A search, and then a policy that is taught its route, on three seeds: the table.

With --further, one seed gets a second stage: its search goes on, and its policy is taught the new route.

The runs resume, and each uses one core. Curves are kept in results/demonstrations.csv, and a call renews only
its own seeds. Their steps include the search's.
"""

import json
from pathlib import Path
from typing import NamedTuple

from benchmarks import curves, harness
from rnd.training.report.statistics import Curve
from rnd.training.runs.status import last_line
from rnd.util.run_folder import BEST

SEEDS = (0, 1, 2)  # tuning used 100 and up
_SEARCH = {"algorithm": "search", "in_process": True, "env_processes": 1, "total_steps": 500_000}
_POLICY = harness.ONE_CORE | {"preset": "montezuma-route"}
_FURTHER_SEED, _FURTHER_SEARCH_STEPS = 1, 1_500_000  # it has the best route of benchmarks.search
_WINDOW, _POINTS = 30, 100
_DATA = harness.RESULTS / "demonstrations.csv"


class Stage(NamedTuple):
    seed: int
    search: Path
    policy: Path
    earlier_policy: Path | None = None

    def steps_before(self) -> int:
        return sum(_steps(folder) for folder in (self.search, self.earlier_policy) if folder)


def _steps(folder: Path) -> int:
    return last_line(folder)["agent_steps"]


def _run(stages: list[Stage], search_settings: harness.Settings) -> None:
    harness.sweep({stage.search: search_settings | {"seed": stage.seed} for stage in stages})
    harness.sweep(
        {
            policy: _POLICY | {"seed": seed, "demonstrations": search, "init_from": earlier_policy}
            for seed, search, policy, earlier_policy in stages
        }
    )


def _curve(stage: Stage) -> Curve:
    episodes = harness.read(stage.policy, "episodes.jsonl")
    steps, scores = curves.trailing_mean(episodes, lambda episode: episode["score"], _WINDOW)
    return curves.thin((steps + stage.steps_before(), scores), _POINTS)


def _table_row(stage: Stage) -> str:
    route = json.loads((stage.search / BEST).read_text())
    played = json.loads(harness.rnd("eval", stage.policy, "--json", "--episodes=100", "--device=cpu"))
    cells = [
        f"{stage.seed}, further" if stage.earlier_policy else str(stage.seed),
        f"{route['score']:,.0f} in {route['length']:,} steps",
        f"{(stage.steps_before() + _steps(stage.policy)) / 1e6:.2f}M",
        f"**{played['mean']:,.0f}**",
        "{:,.0f} to {:,.0f}".format(*played["interval"]),
        f"{max(played['scores']):,.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=SEEDS)
    parser.add_argument("--further", action="store_true", help=f"also seed {_FURTHER_SEED}'s second stage")
    options = parser.parse_args()
    work = options.work
    stages = [Stage(seed, work / f"search-{seed}", work / f"policy-{seed}") for seed in options.seeds]
    _run(stages, _SEARCH)
    if options.further:
        folders = (work / name for name in ("search-further", "policy-further", f"policy-{_FURTHER_SEED}"))
        stages.append(Stage(_FURTHER_SEED, *folders))
        _run(stages[-1:], _SEARCH | {"total_steps": _FURTHER_SEARCH_STEPS})
    kept = curves.read(_DATA) if _DATA.exists() else {}
    print("| Seed | Route, with restores | Steps in all | Policy's mean | 95% interval | Best episode |")
    print("|---" * 6 + "|")
    for stage in stages:
        print(_table_row(stage))
        kept.setdefault(("further" if stage.earlier_policy else "taught",), {})[stage.seed] = _curve(stage)
    curves.write(_DATA, kept, names=("arm",))


if __name__ == "__main__":
    main()
