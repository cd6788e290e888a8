"""Running the real command and reading what it leaves."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import psutil

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"
Settings = dict[str, Any]
VARIABLES = {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo"}
CPU: Settings = {"optim_device": "cpu", "run_device": "cpu"}
ONE_CORE = CPU | {"threads": 1, "env_processes": 1, "in_process": True}


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("work", type=Path, help="a folder for the runs")
    return result


def start(folder: Path, settings: Settings) -> psutil.Popen:
    """Start `rnd train` on the run folder `folder`, with its output added to the file beside it.

    With "ranks" among the settings, torchrun starts so many, over loopback.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    settings, python = dict(settings), [sys.executable, "-P", "-m"]
    if ranks := settings.pop("ranks", None):
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        python += ["torch.distributed.run", *meeting, f"--nproc-per-node={ranks}", "-m"]
    flags = [
        f"--{name.replace('_', '-')}={value}" for name, value in (settings | {"run_dir": folder}).items()
    ]
    with output_path(folder).open("a") as output:
        return psutil.Popen(
            [*python, "rnd", "train", *flags],
            env=os.environ | VARIABLES,
            stdout=output,
            stderr=subprocess.STDOUT,
        )


def train(folder: Path, settings: Settings, watch: Callable[[psutil.Popen], None] | None = None) -> None:
    """Train to the end of the budget, calling `watch` twice a second."""
    _follow(start(folder, settings), output_path(folder), watch)


def sweep(
    runs: Mapping[Path, Settings], jobs: int | None = None, until: Callable[[Path], bool] | None = None
) -> None:
    """Train or resume these runs as `rnd sweep` does, though they need not form a grid.

    A run stops early once its folder satisfies `until`. A sweep's runs have one rank, so those with "ranks"
    follow, one at a time and to their end.
    """
    from rnd.training.settings import Request, read_settings  # late: most benchmarks stay free of torch
    from rnd.training.sweep.command import prepare, require_finished
    from rnd.training.sweep.scheduler import run_jobs
    from rnd.util.config.layers import entries_of
    from rnd.util.signals import StopFlag

    def request(preset: str | None = None, config: Path | None = None, **flags: Any) -> Request:
        return Request.read(preset, read_settings(config) if config else [], entries_of(flags, "a benchmark"))

    requests = {folder: request(**settings) for folder, settings in runs.items() if "ranks" not in settings}
    if requests:
        stop = StopFlag()
        stop.listen()
        require_finished(run_jobs(*prepare(requests, jobs), stop, until))
    for folder in (folder for folder in runs if folder not in requests):
        train(folder, runs[folder])


def score_best(folder: Path, episodes: int = 100) -> float:
    """The mean in `rnd eval` of the best checkpoint, on other episodes than those that chose it."""
    flags = ["--best", "--json", f"--episodes={episodes}", "--seed=1000", "--device=cpu"]
    return json.loads(rnd("eval", folder, *flags))["mean"]


def rnd(*arguments: str | Path) -> str:
    """What the `rnd` command prints."""
    command = [sys.executable, "-P", "-m", "rnd", *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | VARIABLES, text=True)


def _follow(process: psutil.Popen, output: Path, watch: Callable[[psutil.Popen], None] | None) -> None:
    while watch and process.poll() is None:
        with suppress(psutil.Error):  # a process ended while it was looked at
            watch(process)
        time.sleep(0.5)
    if process.wait():
        raise RuntimeError(output.read_text()[-2000:])


class Measurement(NamedTuple):
    steps_per_second: float  # after the first update
    peak_bytes: int
    first_output_seconds: float
    first_update_seconds: float


def measure(
    process: psutil.Popen, output: Path, began: float, steps_per_update: int, updates: Callable[[], int]
) -> Measurement:
    """Time any trainer from outside, to the half second. `updates` counts those that it has finished."""
    peak = most_resident = 0
    first_output: list[float] = []
    ends: list[float] = []

    def watch(process: psutil.Popen | None) -> None:
        nonlocal peak, most_resident
        now = time.monotonic() - began
        if not first_output and output.stat().st_size:
            first_output.append(now)
        ends.extend([now] * (updates() - len(ends)))
        # Reading the PSS holds a process up, so wait for a new high of the resident size.
        if (
            process
            and (resident := sum(member.memory_info().rss for member in family(process))) > most_resident
        ):
            peak, most_resident = max(peak, pss_bytes(process)), resident

    _follow(process, output, watch)
    watch(None)
    return Measurement(
        steps_per_update * (len(ends) - 1) / (ends[-1] - ends[0]), peak, first_output[0], ends[0]
    )


def output_path(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.txt")


def read(folder: Path, name: str = "metrics.jsonl") -> list[dict[str, Any]]:
    path = folder / name
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def kill_family(process: psutil.Process) -> None:
    """Those in sessions of their own too."""
    with suppress(psutil.NoSuchProcess):
        members = family(process)
        for member in members:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        psutil.wait_procs(members, timeout=10)


def pss_bytes(process: psutil.Process) -> int:
    """The memory of a process and its children, with shared pages counted once."""
    return sum(member.memory_full_info().pss for member in family(process))


def steady_rate(metrics: list[dict[str, Any]]) -> float:
    """Steps per second after the first update."""
    first, last = metrics[0], metrics[-1]
    seconds = last["time/elapsed_seconds"] - first["time/elapsed_seconds"]
    return (last["agent_steps"] - first["agent_steps"]) / seconds


def phase_seconds(metrics: list[dict[str, Any]], phase: str) -> float:
    """The mean per update, after the first."""
    return fmean(line[f"time/{phase}_seconds"] for line in metrics[1:])


def require_empty(work: Path) -> None:
    if work.exists() and any(work.iterdir()):
        sys.exit(f"{work} is not empty: this benchmark needs new runs")
