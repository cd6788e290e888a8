"""Every measurement of `rnd search`. Its scores are of routes, found with restores.

  runs     five seeds, the control with random selection, and three other games: the table and the figure
  rate     steps per second on all cores
  memory   a search of ten times the usual budget, with its memory at each tenth
  games    whether restores are exact in every Atari game

`runs` and `memory` resume. A search's result does not depend on its processes, so `runs` gives each one
core. Curves are kept in results/search.csv, and a call renews only its own runs.
"""

import argparse
import json
import shutil
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks import curves, harness
from rnd.environments.atari_ids import games
from rnd.environments.contract import Choice
from rnd.environments.factory import make_environment
from rnd.environments.frames import pack_frame
from rnd.training.report.statistics import Curve
from rnd.training.runs.status import last_line
from rnd.training.search.particles import Start, State, explore, prepare
from rnd.training.search.route_files import route_settings
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput
from rnd.util.run_folder import BEST, saved_updates

_SEARCH: harness.Settings = {"algorithm": "search"}
_BUDGET, _RATE_STEPS, _POINTS = 6_000_000, 200_000, 150
_DATA = harness.RESULTS / "search.csv"
_MEASURES = {"score": "route/score", "rooms": "search/rooms_found"}
_TARGETS = (("score", 8_000), ("score", 14_000), ("rooms", 15))


class Arm(NamedTuple):
    label: str
    seeds: tuple[int, ...]  # tuning used 100 and up
    changes: harness.Settings


_ARMS = {
    "rnd": Arm("RND", (0, 1, 2, 3, 4), {}),
    "random": Arm("random selection", (0, 1, 2, 3, 4), {"bonus": "none"}),
    "pitfall": Arm("Pitfall", (0,), {"env_name": "Pitfall"}),
    "venture": Arm("Venture", (0,), {"env_name": "Venture"}),
    "private-eye": Arm("PrivateEye", (0,), {"env_name": "PrivateEye"}),
}
_RUNS = {f"{arm}-{seed}": (arm, seed) for arm in _ARMS for seed in _ARMS[arm].seeds}


def _measures(folder: Path) -> dict[str, Curve]:
    lines, measures = harness.read(folder), {}
    for measure, field in _MEASURES.items():
        if points := [(line["agent_steps"], line[field]) for line in lines if field in line]:
            steps, values = zip(*points, strict=True)
            measures[measure] = np.array(steps), np.array(values, float)
    return measures


def _has_met_the_targets(folder: Path) -> bool:
    line = last_line(folder)
    return all(line.get(_MEASURES[measure], 0) >= target for measure, target in _TARGETS)


def _table_row(arm: Arm, seed: int, folder: Path, measures: dict[str, Curve]) -> str:
    cells = [arm.label, str(seed), f"{last_line(folder)['agent_steps'] / 1e6:.2f}M"]
    for measure, target in _TARGETS:
        steps, values = measures.get(measure, (np.zeros(0), np.zeros(0)))
        reached = steps[values >= target]
        cells.append(f"{reached[0] / 1e6:.2f}M" if len(reached) else "-")
    rooms = f"{measures['rooms'][1][-1]:.0f}" if "rooms" in measures else "-"
    route = ["-"] * 3
    if (folder / BEST).exists():
        best = json.loads((folder / BEST).read_text())
        route = [f"{best['score']:,.0f}", f"{best['length']:,}", str(len(best.get("rooms", ())) or "-")]
    return f"| {' | '.join([*cells, rooms, *route])} |"


def _draw(kept: curves.Arms, path: Path) -> None:
    panels = []
    for measure, title, target in (("score", "best route's score", 14_000), ("rooms", "rooms found", 15)):
        arms = {_ARMS[arm].label: kept[arm, measure] for arm in ("rnd", "random") if (arm, measure) in kept}
        panels.append(curves.Panel(title, "a search, with restores", arms, target))
    if all(panel.arms for panel in panels):
        curves.draw(path, panels, columns=2, inches=(5, 3.9))


def compare_runs(options: argparse.Namespace) -> None:
    runs = {options.work / name: _RUNS[name] for name in options.only}
    if not options.so_far:
        shared = _SEARCH | {"in_process": True, "env_processes": 1, "total_steps": options.steps}
        harness.sweep(
            {folder: shared | _ARMS[arm].changes | {"seed": seed} for folder, (arm, seed) in runs.items()},
            until=None if options.whole else _has_met_the_targets,
        )
    kept = curves.read(_DATA, "value") if _DATA.exists() else {}
    print("| Arm | Seed | Steps | To 8,000 | To 14,000 | To 15 rooms | Rooms | Route | Length | Its rooms |")
    print("|---" * 10 + "|")
    for folder, (arm, seed) in runs.items():
        if last_line(folder)["agent_steps"]:
            print(_table_row(_ARMS[arm], seed, folder, measures := _measures(folder)))
            for measure, curve in measures.items():
                kept.setdefault((arm, measure), {})[seed] = curves.thin(curve, _POINTS)
    curves.write(_DATA, kept, names=("arm", "measure"), column="value", digits=7)
    _draw(kept, options.work / "search.png")


def measure_rate(options: argparse.Namespace) -> None:
    shutil.rmtree(folder := options.work / "rate", ignore_errors=True)
    began = time.monotonic()
    harness.train(folder, _SEARCH | {"total_steps": _RATE_STEPS})
    seconds, lines = time.monotonic() - began, harness.read(folder)
    waiting, own = (harness.phase_seconds(lines, phase) for phase in ("environments", "learning"))
    print(
        f"{harness.steady_rate(lines):,.0f} steps/s, or {lines[-1]['agent_steps'] / seconds:,.0f} with the "
        f"start and the last save. The main process takes {own / (own + waiting):.0%} of a round"
    )


def measure_memory(options: argparse.Namespace) -> None:
    folder, budget = options.work / "memory", 10 * options.steps
    peaks: dict[int, int] = {}  # by tenth

    def watch(process: psutil.Popen) -> None:
        if steps := last_line(folder)["agent_steps"]:
            tenth = min(10, 1 + steps // options.steps)
            peaks[tenth] = max(peaks.get(tenth, 0), harness.pss_bytes(process))

    harness.train(folder, _SEARCH | {"total_steps": budget, "archive_size": options.archive_size}, watch)
    for tenth, peak in peaks.items():
        print(f"up to {tenth * options.steps:,} steps: a peak of {peak / 1e6:,.0f} MB")
    print(f"the newest checkpoint: {saved_updates(folder)[0][1].stat().st_size / 1e6:,.0f} MB")


def restores_are_exact(rom: str, particles: int = 10) -> bool:
    """Chain particles, each after a decoy from an earlier state, and then play their route straight."""
    settings = route_settings(Config(env_name=rom), seed=0)
    env, game = make_environment(settings), make_environment(settings)
    chain: list[tuple[State, tuple[Choice, ...]]] = [(State(prepare(env, settings)[0], b"", 0, 0.0, 0.0), ())]
    for seed in range(particles):
        starts = [Start(1000 + seed, *chain[len(chain) // 2]), Start(seed, *chain[-1])]
        if (rollout := explore(env, settings, starts, 20)[1]).states:
            chain.append((rollout.states[-1], (*chain[-1][1], *rollout.actions)[: rollout.states[-1].length]))
    end, route = chain[-1]
    game.reset()
    steps = [game.step(action) for action in route]
    return (
        pack_frame(steps[-1].frame) == pack_frame(end.frame)
        and sum(step.reward for step in steps) == end.score
    )


def try_games(options: argparse.Namespace) -> None:
    outcomes: dict[str, list[str]] = {}
    for rom in sorted(set(games().values())):
        try:
            outcome = "exact" if restores_are_exact(rom) else "not exact"
        except BadInput as error:
            outcome = str(error).partition(": ")[2]
        outcomes.setdefault(outcome, []).append(rom)
    for outcome, roms in outcomes.items():
        print(f"{outcome}: {len(roms)}" + ("" if outcome == "exact" else f" ({', '.join(roms)})"))


def main() -> None:
    measurements = {"runs": compare_runs, "rate": measure_rate, "memory": measure_memory, "games": try_games}
    parser = harness.parser(__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("--steps", type=int, default=_BUDGET, help="the usual budget")
    parser.add_argument("--only", nargs="+", choices=_RUNS, default=list(_RUNS), help="runs: these alone")
    parser.add_argument("--whole", action="store_true", help="runs: go on past 14,000 points and 15 rooms")
    parser.add_argument("--so-far", action="store_true", help="runs: search no more, and draw what is there")
    parser.add_argument("--archive-size", type=int, default=Config().archive_size, help="memory: ArchiveSize")
    options = parser.parse_args()
    measurements[options.measurement](options)


if __name__ == "__main__":
    main()
