"""The limits of cgroups, and builds of torch that do not fit the machine. All are made up."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from rnd.util import machine, xla
from rnd.util.config.schema import Config
from rnd.util.cuda import unusable_gpu
from rnd.util.errors import BadInput
from rnd.util.placement import place
from rnd.util.ranks import Rank


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/slurm/job/step",
            {"memory.max": "max", "slurm/job/memory.max": "1000", "slurm/job/step/cpu.max": "50 100"},
        ),
        ("0::/", {"memory.max": "1000", "cpu.max": "100 100"}),
        (
            "5:memory:/slurm/job\n3:cpu,cpuacct:/slurm/job\n2:pids:/other",
            {
                "memory/slurm/job/memory.limit_in_bytes": "1000",
                "memory/other/memory.limit_in_bytes": "5",
                "cpu/slurm/job/cpu.cfs_quota_us": "100",
                "cpu/slurm/job/cpu.cfs_period_us": "100",
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100",
            },
        ),
    ],
)
def test_a_jobs_own_limits_count(monkeypatch, own, files):
    for name, text in (files | {"own": own}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_CGROUPS", Path())
    monkeypatch.setattr(machine, "_OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(8))
    assert (machine.available_bytes(), machine.available_cores()) == (1000, 1)


@pytest.mark.parametrize(
    ("capability", "built", "fitting"),
    [
        ((7, 0), "sm_75 sm_80 sm_120 compute_120", "CUDA 12.6"),
        ((12, 0), "sm_50 sm_90a", "a newer CUDA"),
        ((8, 9), "sm_75 sm_86", None),
        ((13, 0), "sm_75 compute_120", None),
        ((9, 0), "gfx90a", None),
    ],
)
def test_a_gpu_that_torch_has_no_kernels_for_is_passed_over_aloud(
    monkeypatch, capsys, capability, built, fitting
):
    made_up = {"is_available": True, "device_count": 1, "get_arch_list": built.split()}
    for name, value in (made_up | {"get_device_capability": capability, "get_device_name": "V100"}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    assert place(Config(), sees_images=True, rank=Rank()).learner == ("cpu" if fitting else "cuda:0")
    assert f"a build of torch for {fitting}" in capsys.readouterr().err if fitting else unusable_gpu() is None


def test_beside_torch_tpu_the_advice_is_a_venv_of_its_own(monkeypatch):
    Path("torch_tpu-1.0.dist-info").mkdir()
    Path("torch_tpu-1.0.dist-info/METADATA").write_text("Name: torch-tpu\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(BadInput, match="a venv of its own"):
        xla.check_installed()


def test_memory_that_a_child_holds_is_available_to_the_run(monkeypatch):
    monkeypatch.setattr(machine.psutil, "virtual_memory", lambda: SimpleNamespace(available=0))
    monkeypatch.setattr(machine, "resident_bytes", lambda: 0)
    before, holds = machine.available_bytes(), "held = b'x' * 10**8; print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", holds], stdin=-1, stdout=-1) as child:
        child.stdout.readline()
        gained = machine.available_bytes() - before
        child.kill()
    assert 10**8 < gained < 2 * 10**8
