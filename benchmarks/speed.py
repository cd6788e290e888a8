"""Speed and memory on the CPU: beside other trainers, beside this machine's limits, and at other sizes."""

import argparse
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import harness, limits, peers
from benchmarks.harness import Settings
from rnd.util.config.schema import Config
from rnd.util.machine import available_cores

_PHASES = ("environments", "inference", "learning", "saving")
# CleanRL's defaults. Neither side warms up.
_SAME_WORK = harness.CPU | {
    "preset": "paper",
    "ppo_passes": 4,
    "rnd_update_proportion": 0.25,
    "num_init_steps": 0,
}

_TINY_POLICY = {"bonus": "none", "encoder": "mlp", "hidden_size": 4, "frame_stack": 1, "ppo_passes": 1}
_SLEEPING = "benchmarks.idle_task:Sleeping-v0"


def _measure(folder: Path, envs: int, updates: int, **changes: Any) -> harness.Measurement:
    settings = _SAME_WORK | {"num_workers": envs, "batch_size": envs * 128 // 4, "num_epochs": updates}
    began, process = time.monotonic(), harness.start(folder, settings | changes)
    return harness.measure(
        process, harness.output_path(folder), began, envs * 128, lambda: len(harness.read(folder))
    )


def _show(name: str, result: harness.Measurement) -> None:
    speed, memory, first_output, first_update = result
    print(f"{name}: {speed:.0f} steps/s, peak PSS {memory / 1e9:.2f} GB")
    print(f"  first output after {first_output:.1f} s, first update after {first_update:.0f} s")


def _beside_cleanrl(work: Path) -> None:
    matrices = limits.matrix_rate()
    for envs, updates in ((128, 2), (32, 3)):
        theirs = peers.measure(peers.cleanrl(envs, updates), work / f"cleanrl-{envs}", envs * 128)
        _show(f"CleanRL, {envs} x 128", theirs)
        # Ours runs longer: it is faster while the environments still move in step, as they do at first.
        folder, emulation = work / f"ours-{envs}", limits.emulation_rate()
        ours = _measure(folder, envs, 3 * updates, checkpoint_seconds=0)
        emulation = (emulation + limits.emulation_rate()) / 2
        _show(f"rnd-ppo, {envs} x 128", ours)

        speed, memory = ours.steps_per_second, ours.peak_bytes / theirs.peak_bytes
        print(f"  {speed / theirs.steps_per_second:.1f} times the speed, in {memory:.0%} of the memory")
        seconds = {phase: harness.phase_seconds(harness.read(folder), phase) for phase in _PHASES}
        print("  s per update:", ", ".join(f"{phase} {value:.2f}" for phase, value in seconds.items()))
        print(f"  saving at the default interval: {seconds['saving'] / Config().checkpoint_seconds:.2%}")
        collection = envs * 128 / (seconds["environments"] + seconds["inference"])
        print(
            f"  with acting, collection at {collection / emulation:.0%} of bare emulation's {emulation:,.0f}"
        )
        limit = 1 / (limits.FLOP_PER_STEP / matrices + 1 / emulation)
        print(
            f"  {speed / limit:.0%} of the plain limit: {limit:.0f} steps/s at {matrices / 1e9:.0f} GFLOP/s"
        )


def _beside_other_peers(work: Path) -> None:
    """Where a peer has two ways to use the cores, both are timed."""
    envs, updates = 32, 3
    contenders = {
        "rnd": {"RLeXplore": peers.rlexplore(envs, updates)},
        "none": {
            "Sample Factory": peers.sample_factory(envs, updates),
            "Sample Factory, serial": peers.sample_factory(
                envs, updates, "--serial_mode=true", "--async_rl=false"
            ),
            "Stable-Baselines3": peers.stable_baselines("ppo", updates),
            "Stable-Baselines3, processes": peers.stable_baselines("ppo", updates, "--processes"),
        },
    }
    for bonus, others in contenders.items():
        ours = _measure(work / f"ours-{bonus}", envs, 3 * updates, bonus=bonus)
        _show(f"rnd-ppo, Bonus {bonus}", ours)
        for name, peer in others.items():
            _show(name, theirs := peers.measure(peer, work / name, envs * 128))
            print(f"  ours is {ours.steps_per_second / theirs.steps_per_second:.1f} times as fast")


def _one_core(work: Path) -> None:
    before = limits.emulation_rate()
    metrics = _train(
        work / "one-core", harness.ONE_CORE | {"preset": "montezuma-fast", "total_steps": 80_000}
    )
    rate, bare = harness.steady_rate(metrics), (before + limits.emulation_rate()) / 2 / available_cores()
    print(
        f"montezuma-fast on one core: {rate:,.0f} steps/s, {rate / bare:.0%} of bare emulation's {bare:,.0f}"
    )


def _train(folder: Path, settings: Settings) -> list[dict[str, Any]]:
    harness.train(folder, settings)
    return harness.read(folder)


def _busy_screen(work: Path) -> None:
    _show("Solaris, 32 x 128", _measure(work / "solaris", 32, 4, env_name="Solaris"))


def _environments(work: Path) -> None:
    """Short rollouts keep this brief. All play the same number of steps, so they see the same scenes."""
    for envs in (32, 128, 1024):
        settings = {"num_workers": envs, "rollout_steps": 32, "batch_size": 1024, "num_epochs": 3}
        rate = harness.steady_rate(_train(work / f"envs-{envs}", _SAME_WORK | settings))
        print(f"{envs} x 32: {1e3 / rate:.2f} ms per step")


def _small_tasks(work: Path) -> None:
    idle = {"env_name": "benchmarks.idle_task:Idle-v0", "bonus": "none", "hidden_size": 4, "frame_stack": 1}
    metrics = _train(work / "idle", _SAME_WORK | idle | {"num_epochs": 20})
    runner, network = (harness.phase_seconds(metrics, phase) for phase in ("environments", "inference"))
    print(f"collecting from 128 idle environments: {128 * 128 / (runner + network):,.0f} steps/s")
    for preset in ("vector", "minigrid"):
        for lag in (0, 1):
            settings = harness.CPU | {"preset": preset, "policy_lag": lag, "total_steps": 40_000}
            rate = harness.steady_rate(_train(work / f"{preset}-lag-{lag}", settings))
            print(f"{preset}, lag {lag}: {rate:,.0f} steps/s")


def _collection_rate(folder: Path, envs: int, updates: int, **changes: Any) -> float:
    """Steps/s while rollouts are played, acting included."""
    settings = (
        _SAME_WORK | _TINY_POLICY | {"num_workers": envs, "batch_size": envs * 128, "num_epochs": updates}
    )
    metrics = _train(folder, settings | changes)
    return envs * 128 / sum(harness.phase_seconds(metrics, phase) for phase in ("environments", "inference"))


def _sleeping(work: Path) -> None:
    lone, each = (
        _collection_rate(work / f"sleeping-{count}", 8 * count, 11, env_name=_SLEEPING, env_processes=count)
        / count
        for count in (1, 16)
    )
    print(
        f"sleeping environments: a lone worker {lone:.0f} steps/s, each of 16 {each:.0f} ({each / lone:.0%})"
    )


def _collection(work: Path) -> None:
    before = limits.emulation_rate()
    rate = _collection_rate(work / "collection", 128, 7)
    bare = (before + limits.emulation_rate()) / 2
    print(f"a tiny policy collects {rate:,.0f} steps/s, {rate / bare:.0%} of bare emulation's {bare:,.0f}")


def _start_up(work: Path) -> None:
    def seconds(number: int, **changes: Any) -> float:
        folder, began = work / f"start-{number}-{len(changes)}", time.monotonic()
        process = harness.start(folder, harness.CPU | {"preset": "vector"} | changes)
        while not harness.read(folder):
            if process.poll() is not None:
                sys.exit(harness.output_path(folder).read_text())
            time.sleep(0.01)
        taken = time.monotonic() - began
        process.terminate()
        process.wait()
        return taken

    torch_alone = min(
        timeit.repeat(partial(subprocess.run, [sys.executable, "-c", "import torch"]), number=1)
    )
    for changes in ({}, {"in_process": True}):
        taken = min(seconds(number, **changes) for number in range(5))
        print(f"first update {changes or ''}: {taken:.1f} s, {taken / torch_alone:.1f} times `import torch`")


def main() -> None:
    parts: dict[str, Callable[[Path], None]] = {
        "cleanrl": _beside_cleanrl,
        "peers": _beside_other_peers,
        "one-core": _one_core,
        "sleeping": _sleeping,
        "collection": _collection,
        "busy-screen": _busy_screen,
        "environments": _environments,
        "small-tasks": _small_tasks,
        "start-up": _start_up,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, help="these parts alone")
    options = parser.parse_args()
    print(f"{available_cores()} cores")
    with tempfile.TemporaryDirectory() as work:
        for name in options.only or parts:
            parts[name](Path(work))


if __name__ == "__main__":
    main()
