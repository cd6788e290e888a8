"""PointMaze without its reward, with RND and with no bonus, and then fine-tuning on the reward.

It resumes, and writes a report of each phase. The figures of docs/results.md come from the first.
"""

import shutil

from benchmarks import harness

_SEEDS = range(5)
_MAZE = {"preset": "continuous", "config": harness.ROOT / "examples" / "point_maze.yaml", "in_process": True}
_REWARD_FREE = {"ext_coeff": 0, "total_steps": 300_000}
_FINE_TUNING = {"total_steps": 200_000}


def main() -> None:
    work = harness.parser(__doc__).parse_args().work.absolute()
    explorers = {
        work / "reward-free" / f"{bonus}-{seed}": _MAZE | _REWARD_FREE | {"bonus": bonus, "seed": seed}
        for bonus in ("rnd", "none")
        for seed in _SEEDS
    }
    harness.sweep(explorers)
    tuned = {
        work / "fine-tuned" / f"{start}-{seed}": _MAZE | _FINE_TUNING | {"init_from": parent, "seed": seed}
        for seed in _SEEDS
        for start, parent in (("pre-trained", work / "reward-free" / f"rnd-{seed}"), ("new", None))
    }
    harness.sweep(tuned)
    by_coverage = [
        "--metric",
        "coverage/positions",
        "--label",
        "Bonus=none",
        "no bonus",
        "--label",
        "Bonus=rnd",
        "RND",
    ]
    for phase, flags in (("reward-free", by_coverage), ("fine-tuned", [])):
        print(harness.rnd("report", work / phase, "--out", work / f"{phase}-report", *flags))
    for folder in (*explorers, *tuned):
        last = harness.read(folder)[-1]
        print(f"{folder.name}: {last['coverage/positions']} positions, score {last['episode/score']:.2f}")
    (figure,) = work.glob("reward-free-report/*-positions-2.png")
    shutil.copy(figure, harness.ROOT / "docs" / "point-maze-rnd.png")


if __name__ == "__main__":
    main()
