"""`rnd sweep`: check, train, report."""

import os
from collections.abc import Mapping
from pathlib import Path

import filelock

from training.runs.status import State
from training.settings import Request
from training.sweep.checks import Job, Slot, check_sweep
from training.sweep.scheduler import run_jobs
from util.console import say
from util.errors import BadInput, RunFailed
from util.machine import CORES_VARIABLE
from util.run_folder import METRICS, is_run_folder
from util.signals import StopFlag

_MOST_NAMED = 10  # runs, in the error at the end


def sweep(
    runs: Mapping[Path, Request],
    out: Path,
    stop: StopFlag,
    at_once: int | None = None,
    index: int | None = None,
    dry_run: bool = False,
) -> None:
    """Raises RunFailed if a run did not finish, once the others have and the report is written."""
    if index is not None and not 0 <= index < len(runs):
        raise BadInput(f"--index must be from 0 to {len(runs) - 1}, as there are {len(runs)} combinations")
    _check_out(out)
    chosen = dict(runs if index is None else [list(runs.items())[index]])
    say(f"Checking {_count(len(chosen), 'run')}")
    jobs, slots = check_sweep(chosen, at_once)
    _introduce(jobs, slots, out)
    if dry_run:
        for number, job in enumerate(jobs, start=index or 0):
            say(f"{number:>{len(str(len(runs)))}}  {job.folder}{'  (finished)' * job.is_finished}")
        return
    states = run_jobs(jobs, slots, stop)
    if index is None:
        _report([folder for folder in runs if (folder / METRICS).exists()], out)
    require_finished(states)


def require_finished(states: Mapping[Path, State]) -> None:
    if left := [f"{folder.name} {state}" for folder, state in states.items() if state != "finished"]:
        more = f"; and {len(left) - _MOST_NAMED} more" * (len(left) > _MOST_NAMED)
        raise RunFailed(
            f"{len(left)} of {_count(len(states), 'run')} did not finish: {'; '.join(left[:_MOST_NAMED])}"
            f"{more}. The same command tries again"
        )


def _check_out(out: Path) -> None:
    nearest = next(path for path in (out.absolute(), *out.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise BadInput(f"--out {out} cannot be written, as {nearest} is not a writable folder")
    if is_run_folder(out):
        raise BadInput(f"--out {out} is a run folder. A sweep needs a folder for its runs")


def _introduce(jobs: list[Job], slots: list[Slot], out: Path) -> None:
    share = _count(int(slots[0][CORES_VARIABLE]), "core")
    if gpus := slots[0].get("CUDA_VISIBLE_DEVICES"):
        share += f" and {_count(len(gpus.split(',')), 'GPU')}"
    say(f"Sweep: {_count(len(jobs), 'run')} in {out}, {len(slots)} at a time, each with {share}")


def _report(folders: list[Path], out: Path) -> None:
    from training.report.command import write_report  # late: a task of an array never draws

    if folders:
        with filelock.FileLock(out / ".report.lock"):  # two sweeps of the same runs end together
            say(f"The report is {write_report(folders, out / 'report')}")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
