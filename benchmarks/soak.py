"""Memory, descriptors and time per update: over 2,000 small updates, and with ten times the environments."""

from statistics import median

import psutil

from benchmarks import harness

_SMALL = harness.CPU | {
    "num_workers": 4,
    "rollout_steps": 8,
    "batch_size": 32,
    "ppo_passes": 1,
    "num_init_steps": 8,
    "max_steps_per_episode": 50,
    "hidden_size": 32,
    "bonus_size": 32,
    "threads": 1,
}


def main() -> None:
    work = harness.parser(__doc__).parse_args().work
    harness.require_empty(work)
    samples: list[tuple[int, int, int]] = []  # updates so far, bytes, descriptors

    def watch(process: psutil.Popen) -> None:
        path = folder / "metrics.jsonl"
        updates = path.read_bytes().count(b"\n") if path.exists() else 0
        samples.append(
            (updates, harness.pss_bytes(process), sum(p.num_fds() for p in harness.family(process)))
        )

    folder = work / "soak"
    harness.train(folder, _SMALL | {"num_epochs": 2000, "checkpoint_seconds": 2}, watch)
    metrics = harness.read(folder)
    print("updates      PSS MB  descriptors  ms per update  (medians)")
    for first in range(0, 2000, 400):
        _, sizes, descriptors = zip(
            *(sample for sample in samples if first < sample[0] < first + 400), strict=True
        )
        seconds = median(32 / line["time/steps_per_second"] for line in metrics[first : first + 400])
        print(
            f"{first + 1:4}-{first + 400:<6}{median(sizes) / 1e6:8.0f}"
            f"{median(descriptors):13.0f}{1e3 * seconds:15.1f}"
        )

    print("environments  peak PSS MB  s per update")
    for envs in (16, 160):
        folder = work / f"envs-{envs}"
        samples.clear()
        settings = {
            "num_workers": envs,
            "rollout_steps": 16,
            "batch_size": 256,
            "rnd_update_proportion": 0.25,
        }
        harness.train(folder, harness.CPU | settings | {"num_init_steps": 8, "num_epochs": 5}, watch)
        seconds = 16 * envs / harness.steady_rate(harness.read(folder))
        print(f"{envs:12}{max(sample[1] for sample in samples) / 1e6:13.0f}{seconds:14.2f}")


if __name__ == "__main__":
    main()
