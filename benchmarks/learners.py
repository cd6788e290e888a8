"""Speed and memory of A2C, A3C, DQN and R2D2 on the CPU: with the bonus, and beside Stable-Baselines3."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

from benchmarks import harness, peers
from benchmarks.harness import Settings
from benchmarks.stable_baselines import STEPS_A_LINE
from rnd.environments.contract import EnvSpec
from rnd.training.algorithms.q_learning.actor import layout
from rnd.training.algorithms.replay.geometry import Geometry
from rnd.training.algorithms.replay.store import Replay, ReplaySettings
from rnd.training.settings import Request
from rnd.util.shared import SharedArrays

_EARLY_REPLAY = {"replay_start_steps": 256}
# With at least as many weights as Stable-Baselines3's networks have.
_SAME_WORK: dict[str, Settings] = {
    "a2c": {"hidden_size": 304},
    "dqn": {"hidden_size": 416, "eval_every_steps": None, "replay_size": 20_000, **_EARLY_REPLAY},
}


def _measure(folder: Path, steps: int, settings: Settings) -> tuple[float, float, list[dict]]:
    """Steps/s and the metrics after the first quarter of the run, and the peak PSS in GB."""
    settings = harness.CPU | {"total_steps": steps, "num_init_steps": 0} | settings
    began, process = time.monotonic(), harness.start(folder, settings)
    peak = harness.measure(process, harness.output_path(folder), began, 1, lambda: len(harness.read(folder)))
    metrics = [line for line in harness.read(folder) if line["agent_steps"] >= steps / 4]
    return harness.steady_rate(metrics), peak.peak_bytes / 1e9, metrics


def _with_the_bonus(work: Path) -> None:
    for algorithm in ("a2c", "a3c", "dqn", "r2d2"):
        settings: Settings = {"preset": "montezuma-cpu", "algorithm": algorithm}
        settings |= _EARLY_REPLAY if algorithm in ("dqn", "r2d2") else {}
        rate, memory, metrics = _measure(work / algorithm, 24_000, settings)
        print(f"{algorithm}, montezuma-cpu: {rate:,.0f} steps/s, peak PSS {memory:.2f} GB")
        if "replay/size" in metrics[0]:
            waiting, learning = (
                harness.phase_seconds(metrics, phase) for phase in ("replay_waiting", "learning")
            )
            print(f"  its learner waits for the replay {waiting / learning:.1%} of its time")


def _beside_stable_baselines(work: Path) -> None:
    for algorithm, lines in (("a2c", 16), ("dqn", 6)):
        for flags in ([], ["--processes"]):
            peer = peers.stable_baselines(algorithm, lines, *flags)
            rate, peak, *_ = peers.measure(peer, work / f"theirs-{algorithm}-{len(flags)}", STEPS_A_LINE)
            print(
                f"{algorithm}, Stable-Baselines3 {flags}: {rate:,.0f} steps/s, peak PSS {peak / 1e9:.2f} GB"
            )
        settings = {"algorithm": algorithm, "bonus": "none", **_SAME_WORK[algorithm]}
        rate, memory, metrics = _measure(work / f"plain-{algorithm}", lines * STEPS_A_LINE, settings)
        print(f"{algorithm}, ours: {rate:,.0f} steps/s, peak PSS {memory:.2f} GB")
    steps = (metrics[-1]["gradient_steps"] - metrics[0]["gradient_steps"]) / (len(metrics) - 1)
    learning, (sampling, size) = harness.phase_seconds(metrics, "learning") / steps, _full_replay()
    print(f"  a gradient step takes {1e3 * learning:.1f} ms")
    print(f"  drawing and reprioritizing from a full replay of {size / 1e9:.2f} GB: {1e3 * sampling:.2f} ms")


def _full_replay() -> tuple[float, int]:
    """The seconds for one batch from DQN's default replay, full of noise, and the bytes that it takes."""
    config, spec = Request(flags={"algorithm": "dqn"}).on_preset(), EnvSpec({"image": (1, 84, 84)}, 18, 4)
    geometry, random = Geometry.of(config, spec, hidden_state_size=0), np.random.default_rng(0)
    slot = SharedArrays(layout(config, spec, 0, config.num_workers))
    slot["image"][:], slot["terminated"][:] = random.integers(256, size=slot["image"].shape), True
    before, replay = psutil.Process().memory_info().rss, Replay(geometry, config.section(ReplaySettings))
    while len(replay) < config.replay_size:
        replay.add(slot)
    size = psutil.Process().memory_info().rss - before
    batch, began = SharedArrays(geometry.batch_layout(config.batch_size)), time.perf_counter()
    for _ in range(2000):
        random.random(out=batch["draws"])
        replay.reprioritize(replay.sample(batch, 0.5), random.random(batch["errors"].shape), batch["is_step"])
    return (time.perf_counter() - began) / 2000, size


def _uneven_steps(work: Path) -> None:
    settings = {"algorithm": "a2c", "bonus": "none", "env_name": "benchmarks.idle_task:Uneven-v0"}
    for lag in (0, 1):
        rate, *_ = _measure(work / f"uneven-{lag}", 16_000, settings | {"policy_lag": lag})
        print(f"a2c with steps of uneven length, lag {lag}: {rate:,.0f} steps/s")


def main() -> None:
    parts: dict[str, Callable[[Path], None]] = {
        "bonus": _with_the_bonus,
        "stable-baselines": _beside_stable_baselines,
        "lag": _uneven_steps,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="these parts alone")
    with tempfile.TemporaryDirectory() as work:
        for name in parser.parse_args().only:
            parts[name](Path(work))


if __name__ == "__main__":
    main()
