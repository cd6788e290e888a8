"""Two installations side by side, on the four main jobs: steps/s, memory, and whether their logs are equal.

They take turns, and each figure is the median of its runs. The machine should be quiet.
"""

import shutil
import subprocess
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks import harness

_JOBS = {
    "search": "search --total-steps 60000",
    "montezuma-fast": "train --preset montezuma-fast --num-epochs 16 --num-init-steps 64",
    "taught": "train --preset montezuma-route --demonstrations route --num-epochs 16 --num-init-steps 64 ",
    "default": "train --num-epochs 3 --num-init-steps 16",
}


def _run(command: Path, job: str, work: Path) -> tuple[float, int, list[Any]]:
    """Its steps/s, its peak PSS, and its logs without the times."""
    shutil.rmtree(folder := work / "run", ignore_errors=True)
    with harness.output_path(folder).open("w") as output:
        arguments = [command, *_JOBS[job].split(), f"--run-dir={folder.name}"]
        process = psutil.Popen(arguments, cwd=work, stdout=output, stderr=subprocess.STDOUT)
    peak = harness.measure(
        process, harness.output_path(folder), 0, 1, lambda: len(harness.read(folder))
    ).peak_bytes
    if job == "search":
        shutil.copytree(folder / "routes", work / "route" / "routes", dirs_exist_ok=True)
    lines = harness.read(folder)
    timeless = [
        {name: value for name, value in line.items() if not name.startswith("time/")} for line in lines
    ]
    return harness.steady_rate(lines), peak, timeless + harness.read(folder, "episodes.jsonl")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("commands", type=Path, nargs=2, help="the `rnd` command of each installation")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=_JOBS, default=list(_JOBS), help="taught needs search")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    print("| Job | Steps/s | Ratio | Peak PSS (MB) | Logs |\n" + "|---" * 5 + "|")
    for job in options.only:
        runs: tuple[list, list] = [], []
        for repeat in range(options.repeats):
            for side in (repeat % 2, 1 - repeat % 2):
                runs[side].append(_run(options.commands[side].absolute(), job, options.work))
        rates, peaks = ([median(run[column] for run in own) for own in runs] for column in (0, 1))
        logs = "equal" if all(run[2] == runs[0][0][2] for own in runs for run in own) else "DIFFERENT"
        cells = f"{rates[0]:,.0f}, {rates[1]:,.0f} | {rates[1] / rates[0]:.3f}"
        print(f"| {job} | {cells} | {peaks[0] / 1e6:,.0f}, {peaks[1] / 1e6:,.0f} | {logs} |", flush=True)


if __name__ == "__main__":
    main()
