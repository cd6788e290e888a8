"""The share of an update's time that counting coverage/states takes."""

import timeit

import numpy as np
import torch

from benchmarks import harness
from rnd.training.coverage import Coverage, hash_rows

_RUNS: dict[str, harness.Settings] = {
    "vector": {"preset": "vector"},
    "vector, A2C": {"preset": "vector", "algorithm": "a2c"},
    "a batch of 1,024, no bonus": {"preset": "vector", "env_name": "CartPole-v1", "env_backend": "vector"}
    | {"num_workers": 1024, "rollout_steps": 32, "batch_size": 4096, "ppo_passes": 1, "bonus": "none"},
    "montezuma-fast": {"preset": "montezuma-fast"},
}


def main() -> None:
    harness.require_empty(work := harness.parser(__doc__).parse_args().work)
    for number, (name, settings) in enumerate(_RUNS.items()):
        harness.train(folder := work / str(number), settings | {"num_epochs": 5, "num_init_steps": 0})
        lines, saved = harness.read(folder), torch.load(max(folder.glob("checkpoints/update-*.pt")))
        steps, ((part, shape),) = lines[0]["agent_steps"], saved["environment"]["shapes"].items()
        frames = (255 * np.random.default_rng(0).random((steps, *shape))).astype(
            "u1" if part == "image" else "f4"
        )
        count = "coverage.add(hash_rows([frames]), frames, 0)"
        names = {"coverage": Coverage((), None), "hash_rows": hash_rows, "frames": frames}
        seconds = timeit.timeit(count, number=50, globals=names) / 50
        seconds /= steps
        print(f"{name}: {1e9 * seconds:,.0f} ns a step, {seconds * harness.steady_rate(lines):.2%}")


if __name__ == "__main__":
    main()
