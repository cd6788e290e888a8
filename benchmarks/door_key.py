"""MiniGrid's DoorKey-8x8 without a bonus, with 20 scripted episodes and with none. It resumes."""

from benchmarks import curves, harness
from examples.door_key_episodes import TASK, write_episodes

_SETTINGS = {
    "preset": "minigrid",
    "env_name": TASK,
    "bonus": "none",
    "total_steps": 200_000,
    "in_process": True,
}
_SEEDS, _WINDOW, _TARGET = range(5), 50, 0.9


def main() -> None:
    (work := harness.parser(__doc__).parse_args().work.absolute()).mkdir(parents=True, exist_ok=True)
    write_episodes(episodes := work / "episodes.json")
    runs = {
        work / f"{arm}-{seed}": _SETTINGS | {"demonstrations": source, "seed": seed}
        for arm, source in (("taught", episodes), ("alone", None))
        for seed in _SEEDS
    }
    harness.sweep(runs)
    for folder in runs:
        played = harness.read(folder, "episodes.jsonl")
        steps, shares = curves.trailing_mean(played, lambda episode: episode["score"] > 0, _WINDOW)
        first = f"{steps[shares >= _TARGET][0]:,}" if shares.max() >= _TARGET else "never"
        print(f"{folder.name}: {shares[-1]:.0%} of new layouts at the end, {_TARGET:.0%} first at {first}")


if __name__ == "__main__":
    main()
