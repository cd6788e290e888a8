"""Two installations side by side, on the four main jobs: steps/s, memory, and whether their logs are equal.

Both run at once on one core. That halves their rates, and a shared machine's noise falls on both alike.
"""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks import harness

_JOBS = {
    "search": "search --total-steps 30000",
    "montezuma-fast": "train --preset montezuma-fast --num-epochs 10 --num-init-steps 8",
    "taught": "train --preset montezuma-route --demonstrations search-0 --num-epochs 10 --num-init-steps 8",
    "default": "train --num-epochs 2 --num-init-steps 8",
}


def _run(work: Path, job: str, side: int, command: Path) -> tuple[float, int, list[Any]]:
    """Its steps/s, its peak PSS, and its logs without the times."""
    shutil.rmtree(folder := work / f"{job}-{side}", ignore_errors=True)
    arguments = [
        str(command.absolute()),
        *_JOBS[job].split(),
        "--env-processes=2",
        f"--run-dir={folder.name}",
    ]
    with (output := harness.output_path(folder)).open("w") as file:
        process = psutil.Popen(arguments, cwd=work, stdout=file, stderr=subprocess.STDOUT)
    peak = harness.measure(process, output, 0, 1, lambda: len(harness.read(folder))).peak_bytes
    lines = harness.read(folder)
    timeless = [
        {name: value for name, value in line.items() if not name.startswith("time/")} for line in lines
    ]
    return harness.steady_rate(lines), peak, timeless + harness.read(folder, "episodes.jsonl")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("commands", type=Path, nargs=2, help="the `rnd` command of each installation")
    parser.add_argument("--only", nargs="+", choices=_JOBS, default=list(_JOBS), help="taught needs search")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print("| Job | Steps/s | Ratio | Peak PSS (MB) | Logs |\n" + "|---" * 5 + "|")
    for job in options.only:
        with ThreadPoolExecutor(2) as threads:
            rates, peaks, logs = zip(
                *threads.map(partial(_run, options.work, job), (0, 1), options.commands), strict=True
            )
        speed = f"{rates[0]:,.0f}, {rates[1]:,.0f} | {rates[1] / rates[0]:.3f}"
        are_equal = len(logs[0]) == len(logs[1]) and all(  # the second may log more fields
            old.items() <= new.items() for old, new in zip(*logs, strict=True)
        )
        memory = f"{peaks[0] / 1e6:,.0f}, {peaks[1] / 1e6:,.0f}"
        print(f"| {job} | {speed} | {memory} | {'equal' if are_equal else 'DIFFERENT'} |", flush=True)


if __name__ == "__main__":
    main()
