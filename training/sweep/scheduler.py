"""The sweep's process. It owns a `rnd train` in each share of the machine, and a claim on that run's folder.

It keeps no state on disk: the run folders say what is left to do. So the same command resumes a sweep, and
several may work on the same runs, each taking those that no other has claimed.
"""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import filelock

from rnd.launcher import Call
from rnd.training.runs.display import Display
from rnd.training.runs.status import State, gist, last_line, read_failure, record_failure, steps_left
from rnd.training.sweep.checks import Job, Share
from rnd.util.console import note, say, warn
from rnd.util.errors import Stopped
from rnd.util.files import is_locked
from rnd.util.run_folder import CLAIM, CONSOLE, FAILURE, LOCK
from rnd.util.signals import STOP_SIGNALS, StopFlag

_POLL_SECONDS = 0.5
Until = Callable[[Path], bool]


class _Started(NamedTuple):
    job: Job
    share: Share
    claim: filelock.BaseFileLock
    call: Call


def run_jobs(
    jobs: Sequence[Job], shares: Sequence[Share], stop: StopFlag, until: Until | None = None
) -> dict[Path, State]:
    """Returns how each run ended. On a stop request, all save, and then it raises Stopped.

    A run whose folder satisfies `until` is saved and stopped short of its budget, and counts as finished.
    The benchmarks use that.
    """
    scheduler = _Scheduler(jobs, shares, until or (lambda _: False))
    with stop.deferring(), Display("sweep", scheduler.steps, scheduler.budget) as display:
        try:
            while (scheduler.waiting or scheduler.started) and not stop.signal_number:
                before = scheduler.steps
                scheduler.collect()
                scheduler.fill_shares()
                display.advance(scheduler.steps - before, scheduler.status())
                time.sleep(_POLL_SECONDS if scheduler.waiting or scheduler.started else 0)
        finally:
            scheduler.stop_all()
    if stop.signal_number:
        say("The runs are saved. The same command resumes the sweep.")
        raise Stopped
    return {job.folder: scheduler.ended[job.folder] for job in jobs}


class _Scheduler:
    def __init__(self, jobs: Sequence[Job], shares: Sequence[Share], until: Until) -> None:
        self._free, self._until = list(shares), until
        self.ended: dict[Path, State] = {job.folder: "finished" for job in jobs if self._is_done(job)}
        self.waiting = {job.folder: job for job in jobs if job.folder not in self.ended}
        self.started: dict[Path, _Started] = {}
        self._elsewhere: set[Path] = set()
        # Of each run: the steps that it has made, and those that it had left at the start.
        lines = {job.folder: last_line(job.folder) for job in jobs}
        self._made = {folder: line["agent_steps"] for folder, line in lines.items()}
        left = (steps_left(lines[folder], job.config) for folder, job in self.waiting.items())
        self.budget = self.steps + sum(left)

    @property
    def steps(self) -> int:
        return sum(self._made.values())

    def status(self) -> str:
        counts = Counter[str](self.ended.values())
        counts.update(running=len(self.started), waiting=len(self.waiting))
        return ", ".join(f"{count} {state}" for state, count in counts.items() if count)

    def fill_shares(self) -> None:
        for folder, job in list(self.waiting.items()):
            if not self._free:
                return
            if (claim := _claim(folder)) is None:
                if folder not in self._elsewhere:
                    note(f"another process has {folder.name}, so the sweep will come back to it")
                self._elsewhere.add(folder)
                self._made[folder] = last_line(folder)["agent_steps"]
                continue
            del self.waiting[folder]
            if self._is_done(job):  # by that other process
                claim.release()
                self._end(folder, "finished")
            else:
                share = self._free.pop(0)
                self.started[folder] = _Started(job, share, claim, _start(job, share))

    def collect(self) -> None:
        """Take note of the runs' progress, and of those that have ended."""
        for folder, (job, share, claim, call) in list(self.started.items()):
            if (status := call.process.poll()) is None:
                before, self._made[folder] = self._made[folder], last_line(folder)["agent_steps"]
                if self._made[folder] > before and self._until(folder):
                    call.hang_up()
                continue
            error = call.outcome().get("error", "")
            if status == 2 and is_locked(folder / LOCK):  # a `rnd train` was quicker
                self.waiting[folder] = job
            elif status != 2 and self._is_done(job):  # whatever happened after its last save
                self._end(folder, "finished")
            elif status - 128 in STOP_SIGNALS or -status in STOP_SIGNALS:
                self._end(folder, "stopped")
            else:
                if status and not read_failure(folder):  # it was killed, or had not opened the folder
                    record_failure(folder, error)
                self._end(folder, "failed" if status else "finished")
            claim.release()
            self._free.append(share)
            del self.started[folder]

    def stop_all(self) -> None:
        for started in self.started.values():
            started.call.hang_up()
        for started in self.started.values():
            started.call.process.wait()
        self.collect()

    def _is_done(self, job: Job) -> bool:
        return job.is_finished or self._until(job.folder)

    def _end(self, folder: Path, state: State) -> None:
        line = last_line(folder)
        self.ended[folder], self._made[folder] = state, line["agent_steps"]
        if state == "failed":
            warn(f"{folder.name} failed: {gist(read_failure(folder) or '')} (see {folder / CONSOLE})")
        else:
            score = f", score {line['episode/score']:,.5g}" if "episode/score" in line else ""
            say(f"{folder.name} {state} at {line['agent_steps']:,} steps{score}")


def _claim(folder: Path) -> filelock.BaseFileLock | None:
    """None while another sweep has the run, or a process trains it: that of a killed sweep may be saving."""
    if is_locked(folder / LOCK):
        return None
    folder.mkdir(parents=True, exist_ok=True)
    claim = filelock.FileLock(folder / CLAIM, timeout=0)
    try:
        claim.acquire()
    except filelock.Timeout:
        return None
    return claim


def _start(job: Job, share: Mapping[str, str]) -> Call:
    """The settings travel as they were checked, so that an edit to their file cannot split the sweep."""
    request = {
        "command": "train",
        "preset": job.request.preset,
        "config": job.request.file,
        "overrides": job.request.flags,
    }
    (job.folder / FAILURE).unlink(missing_ok=True)
    with (job.folder / CONSOLE).open("ab") as console:
        return Call(request, console, share)
