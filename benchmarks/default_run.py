"""`python montezuma_train.py` with its default settings, for 10M steps: the table's row and the figure.

The run resumes, so this can be stopped and started again. Its curve is kept in results/default-run.csv.
"""

import subprocess
import sys

from benchmarks import curves, harness

_STEPS, _WINDOW, _POINTS = 10_000_000, 100, 200
_PUBLISHED_MEAN = 404  # of the six logs of RND by Pechac et al. (2023), at 10M steps


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--so-far", action="store_true", help="train nothing, and draw what is there")
    options = parser.parse_args()
    if not options.so_far:
        options.work.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, str(harness.ROOT / "montezuma_train.py"), f"--total-steps={_STEPS}"]
        subprocess.run(command, cwd=options.work, check=True)
    (folder,) = options.work.glob("runs/*/")
    episodes, last = harness.read(folder, "episodes.jsonl"), harness.read(folder)[-1]
    scored = [episode for episode in episodes if episode["score"] > 0]
    first = f"{scored[0]['agent_steps'] / 1e6:.2f}M" if scored else "-"
    print("| Steps | First key | Episodes with the key | Rooms | Score |\n" + "|---" * 5 + "|")
    print(
        f"| {last['agent_steps'] / 1e6:.2f}M | {first} | {len(scored):,} of {len(episodes):,} | "
        f"{last['episode/rooms_found']} | {last['episode/score']:,.0f} |"
    )
    measures = {"score": lambda episode: episode["score"], "length": lambda episode: episode["length"]}
    kept: curves.Arms = {
        (name,): {0: curves.thin(curves.trailing_mean(episodes, measure, _WINDOW), _POINTS)}
        for name, measure in measures.items()
    }
    curves.write(harness.RESULTS / "default-run.csv", kept, names=("measure",))
    panel = curves.Panel(
        "score", f"over the last {_WINDOW} episodes", {"default": kept["score",]}, _PUBLISHED_MEAN
    )
    curves.draw(harness.ROOT / "docs" / "default-run.png", [panel], columns=1, inches=(5, 3.9))


if __name__ == "__main__":
    main()
