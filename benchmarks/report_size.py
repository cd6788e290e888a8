"""The time and memory of `rnd report` over 10 runs of a million episodes and 30,000 updates each."""

import json
import resource
import shutil
import time
from pathlib import Path

import numpy as np
import yaml

from benchmarks import harness

_UPDATES, _EPISODES = 30_000, 1_000_000
_TINY = {
    "num_workers": 2,
    "rollout_steps": 16,
    "num_init_steps": 4,
    "num_epochs": 1,
    "max_steps_per_episode": 9,
}


def _inflate(real: Path, folder: Path, number: int) -> None:
    """A made-up run with the fields of a real one, and every room visited."""
    folder.mkdir(parents=True)
    random, line = np.random.default_rng(number), harness.read(real)[0]
    changes = {"Seed": number // 2, "IntCoeff": 1 + number % 2}
    (folder / "config.yaml").write_text(
        yaml.safe_dump(yaml.safe_load((real / "config.yaml").read_text()) | changes)
    )
    with (folder / "metrics.jsonl").open("w") as file:
        for update, noise in enumerate(random.uniform(0.5, 1.5, _UPDATES).tolist(), start=1):
            clocks = {"update": update, "agent_steps": 16384 * update, "time/elapsed_seconds": update}
            values = {name: value * noise for name, value in line.items()} | {
                "episode/score": noise * update / 5
            }
            print(json.dumps(values | clocks), file=file)
    (folder / "episodes.jsonl").write_text(
        _EPISODES * f"{json.dumps(harness.read(real, 'episodes.jsonl')[0])}\n"
    )
    with np.load(real / "map.npz") as arrays:
        rooms = {name: arrays[name][[1] * 24] for name in ("visits", "pictures")}
    np.savez(folder / "map.npz", first_steps=random.integers(16384 * _UPDATES, size=24), **rooms)


def main() -> None:
    work = harness.parser(__doc__).parse_args().work.absolute()
    harness.require_empty(work)
    harness.train(work / "real", harness.CPU | _TINY | {"hidden_size": 8, "bonus_size": 8})
    for number in range(10):
        _inflate(work / "real", work / "runs" / str(number), number)
    began = time.monotonic()
    print(harness.rnd("report", work / "runs", "--out", work / "report"), end="")
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss  # of the largest child so far
    print(f"{time.monotonic() - began:.0f} s, and at most {peak_bytes / 1e9:.2f} GB")
    shutil.rmtree(work / "runs")


if __name__ == "__main__":
    main()
