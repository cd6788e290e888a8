"""Checking every run of a sweep before one starts, and sharing out the machine."""

import io
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from rnd.environments.contract import EnvSpec
from rnd.environments.probe import probe_environment
from rnd.training.algorithms.table import algorithm_of
from rnd.training.idle_settings import remark_on_idle_settings
from rnd.training.runs.folder import check_folder
from rnd.training.runs.identity import differences
from rnd.training.runs.source import resolve
from rnd.training.runs.status import has_finished
from rnd.training.settings import Request, written_config
from rnd.training.supervisor import check_run
from rnd.util.checkpoints import CheckpointFolder
from rnd.util.config.schema import Config
from rnd.util.console import format_bytes, note, say
from rnd.util.errors import BadInput
from rnd.util.machine import CORES_VARIABLE, available_bytes, available_cores
from rnd.util.ranks import Rank

Share = dict[str, str]  # of the machine, as the environment variables of the run that has it


class Job(NamedTuple):
    folder: Path
    request: Request
    config: Config

    @property
    def is_finished(self) -> bool:
        """With these settings and this budget: another command may have used the folder."""
        written = written_config(self.folder)
        is_ours = written is not None and not differences(written, self.config)
        return is_ours and has_finished(self.folder, self.config)


def check_sweep(runs: Mapping[Path, Request], at_once: int | None) -> tuple[list[Job], list[Share]]:
    """Raises BadInput, and writes nothing. There is a share for each run that may train at one time."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise BadInput("a sweep does not run under torchrun, as each of its runs has one rank")
    if at_once is not None and (not isinstance(at_once, int) or at_once < 1):
        raise BadInput(f"--jobs must be a whole number of at least 1, not {at_once}")
    with _saying_each_once():
        jobs = [_job(folder, request) for folder, request in runs.items()]
        _refuse_twins(jobs)
        _check_finished(jobs)
        return jobs, _fitting_shares(jobs, at_once)


def _fitting_shares(jobs: Sequence[Job], at_once: int | None) -> list[Share]:
    """Fewer runs get more cores each, and so more processes and memory: each count is tried anew."""
    configs = [job.config for job in jobs]
    shares = share_out(configs, at_once)
    while True:
        ram, available = _try_unfinished(jobs, shares[0]), available_bytes()
        if (fitting := max(1, available // max(ram, 1))) >= len(shares):
            return shares
        cause = f"each run needs up to {format_bytes(ram)} of the {format_bytes(available)} of memory"
        if at_once:
            raise BadInput(f"{cause}. Lower --jobs to {fitting}")
        note(f"{cause}, so fewer train at a time")
        shares = share_out(configs, fitting)


def share_out(configs: Sequence[Config], at_once: int | None) -> list[Share]:
    """A share does not depend on how many runs are left, since the count of threads changes the rounding."""
    devices = {
        "xla" if device == "auto" and config.use_tpu else device
        for config in configs
        for device in (config.optim_device, config.run_device)
    }
    gpus = _visible_gpus() if devices & {"auto", "cuda"} else []
    is_pinned = "xla" in devices or any(":" in device for device in devices)
    count = min(at_once or (1 if is_pinned else len(gpus) or available_cores()), len(configs))
    if count > 1 and "xla" in devices:
        raise BadInput("only one process may open an XLA device, so --jobs must be 1")
    shares = [{CORES_VARIABLE: str(max(1, available_cores() // count))} for _ in range(count)]
    for index, share in enumerate(shares if gpus and not is_pinned else ()):
        share["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[index % len(gpus) :: count])
    return shares


def _visible_gpus() -> list[str]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


def _job(folder: Path, request: Request) -> Job:
    request = replace(request, flags=request.flags | {"run_dir": folder.absolute()})
    with _naming(folder):
        return Job(folder, request, resolve(request)[0])


def _refuse_twins(jobs: Sequence[Job]) -> None:
    by_settings: dict[str, Job] = {}
    by_save_path: dict[Path, Job] = {}
    for job in jobs:
        if (twin := by_settings.setdefault(_settings(job.config), job)) is not job:
            raise BadInput(f"{twin.folder.name} and {job.folder.name} come to the same settings")
        if (path := job.config.save_path) and by_save_path.setdefault(path, job) is not job:
            raise BadInput(f"the runs of a sweep cannot share SavePath {path}. Add --save-path none")


def _settings(config: Config, *aside: str) -> str:
    return config.model_dump_json(exclude={"run_dir", *aside})


def _check_finished(jobs: Sequence[Job]) -> None:
    """They are skipped, so only this notices that their environment's id now means another task."""
    specs: dict[str, EnvSpec] = {}
    for job in (job for job in jobs if job.is_finished and CheckpointFolder(job.folder).newest_first()):
        with _naming(job.folder):
            if (arm := _settings(job.config, "seed")) not in specs:
                specs[arm] = probe_environment(job.config)[0]
            if specs[arm].registration:
                check_folder(algorithm_of(job.config), job.folder, job.config, specs[arm], None)


def _try_unfinished(jobs: Sequence[Job], share: Share) -> int:
    """Returns the most bytes of RAM that one needs. Runs that differ in their seed alone share a trial."""
    trials: dict[str, tuple[EnvSpec, int]] = {}
    with _cores_of(share):
        for job in (job for job in jobs if not job.is_finished):
            with _naming(job.folder):
                config, source = resolve(job.request) if job.config.state_dict else (job.config, None)
                if (arm := _settings(config, "seed")) not in trials:
                    spec, _, ram = check_run(config, source, Rank())
                    trials[arm] = spec, ram
                    for remark in (*spec.notes, *remark_on_idle_settings(job.request, config, spec)):
                        note(remark)
                check_folder(algorithm_of(job.config), job.folder, config, trials[arm][0], source)
    return max((ram for _, ram in trials.values()), default=0)


@contextmanager
def _cores_of(share: Share) -> Iterator[None]:
    before = os.environ.get(CORES_VARIABLE)
    os.environ[CORES_VARIABLE] = share[CORES_VARIABLE]
    try:
        yield
    finally:
        del os.environ[CORES_VARIABLE]
        os.environ.update({CORES_VARIABLE: before} if before else {})


@contextmanager
def _naming(folder: Path) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        advice = ". In a sweep, --out chooses the RunDir" * ("another RunDir" in str(error))
        raise BadInput(f"no run was started, because of {folder.name}: {error}{advice}") from error


@contextmanager
def _saying_each_once() -> Iterator[None]:
    """Most notes are the same for all the runs."""
    notes, warnings = io.StringIO(), io.StringIO()
    try:
        with redirect_stdout(notes), redirect_stderr(warnings):
            yield
    finally:
        for said, stream in ((notes, sys.stdout), (warnings, sys.stderr)):
            for line in dict.fromkeys(said.getvalue().splitlines()):
                say(line, stream)
