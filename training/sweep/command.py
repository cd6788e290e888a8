"""`rnd sweep`: check, train, report."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import filelock

from rnd.training.report import folder as report_folder
from rnd.training.runs.status import State
from rnd.training.settings import Request
from rnd.training.sweep.checks import Job, Share, check_sweep
from rnd.training.sweep.scheduler import run_jobs
from rnd.util import descendants
from rnd.util.console import format_count, say, warn
from rnd.util.errors import BadInput, RunFailed
from rnd.util.files import require_writable
from rnd.util.machine import CORES_VARIABLE
from rnd.util.run_folder import METRICS, is_run_folder
from rnd.util.signals import StopFlag

_REPORT = "report"
_MOST_NAMED = 10  # runs, in the error at the end


def sweep(
    runs: Mapping[Path, Request],
    out: Path,
    stop: StopFlag,
    at_once: int | None = None,
    index: int | None = None,
    dry_run: bool = False,
) -> list[Path]:
    """Returns the run folders, or raises RunFailed once the other runs and the report are done."""
    if index is not None and not (isinstance(index, int) and 0 <= index < len(runs)):
        raise BadInput(
            f"--index must be a number from 0 to {len(runs) - 1}, the last combination, not {index!r}"
        )
    require_writable(out, "--out")
    if is_run_folder(out):
        raise BadInput(f"--out {out} is a run folder. A sweep needs a folder for its runs")
    report_folder.check_out(out / _REPORT)
    chosen = dict(runs if index is None else [list(runs.items())[index]])
    jobs, shares = prepare(chosen, at_once)
    if dry_run:
        for number, job in enumerate(jobs, start=index or 0):
            say(f"{number:>{len(str(len(runs)))}}  {job.folder}{'  (finished)' * job.is_finished}")
        return list(chosen)
    states = run_jobs(jobs, shares, stop)
    has_logs = any((folder / METRICS).exists() for folder in runs)
    lacks_report = index is None and has_logs and not _write_report(out)
    require_finished(states)
    if lacks_report:
        raise RunFailed("all runs have finished, but the report is not written")
    return list(chosen)


def _write_report(out: Path) -> bool:
    """Whether it could. A fault in some other folder of `out` must not hide how the runs ended."""
    from rnd.training.report.command import write_report  # late: a task of an array never draws

    try:
        with filelock.FileLock(out / ".report.lock"):  # two sweeps of the same runs end together
            say(f"The report is {write_report([out], out / _REPORT)}")
    except (BadInput, RunFailed, OSError) as error:
        warn(f"the report cannot be written: {error}")
        return False
    return True


def prepare(runs: Mapping[Path, Request], at_once: int | None) -> tuple[Sequence[Job], Sequence[Share]]:
    """Check any set of runs, which need not be a grid, and say how they will share the machine."""
    say(f"Checking {format_count(len(runs), 'run')}")
    descendants.follow_this_process()
    jobs, shares = check_sweep(runs, at_once)
    each = format_count(int(shares[0][CORES_VARIABLE]), "core")
    if gpus := shares[0].get("CUDA_VISIBLE_DEVICES"):
        each += f" and {format_count(len(gpus.split(',')), 'GPU')}"
    finished = sum(job.is_finished for job in jobs)
    counts = f"{len(jobs) - finished:,} to train, {finished:,} finished"
    say(f"Sweep: {counts}; {len(shares)} at a time, each with {each}")
    return jobs, shares


def require_finished(states: Mapping[Path, State]) -> None:
    if left := [f"{folder.name} {state}" for folder, state in states.items() if state != "finished"]:
        more = f"; and {len(left) - _MOST_NAMED} more" * (len(left) > _MOST_NAMED)
        raise RunFailed(
            f"{len(left)} of {format_count(len(states), 'run')} did not finish: "
            f"{'; '.join(left[:_MOST_NAMED])}{more}. The same command tries again"
        )
