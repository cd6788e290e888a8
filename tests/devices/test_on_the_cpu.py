"""As much of the accelerators' logic as a CPU can run."""

import ctypes
import signal
from importlib import metadata

import pytest
import torch

from rnd.agents.ppo import PPOAgent
from rnd.networks.policy import Policy
from rnd.training.commands import doctor
from rnd.util import xla
from rnd.util.config.schema import Config
from rnd.util.devices import Device
from rnd.util.errors import BadInput, RunFailed
from rnd.util.placement import in_turn, place
from rnd.util.ranks import Rank
from tests.runs import GAME, TOY, assert_same_run, lines, train, under


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(xla, "check_installed", lambda: None)


@pytest.mark.usefixtures("two_gpus")
@pytest.mark.parametrize(
    ("settings", "learner", "actor"),
    [
        ({}, "cuda:0", "cuda:0"),
        ({"optim_device": "cuda:1", "run_device": "cuda"}, "cuda:1", "cuda:0"),
        ({"use_tpu": True}, "xla", "xla"),
        ({"use_tpu": True, "policy_lag": 1}, "xla", "cpu"),
    ],
)
def test_auto_devices(settings, learner, actor):
    placement = place(Config(**settings), sees_images=True, rank=Rank())
    assert (placement.learner, placement.actor) == (learner, actor)


@pytest.mark.usefixtures("two_gpus")
@pytest.mark.parametrize(("device", "threads", "processes"), [("cpu", 15, 16), ("cuda", 2, 32)])
def test_an_accelerator_leaves_the_cores_to_the_workers(monkeypatch, device, threads, processes):
    monkeypatch.setattr("rnd.util.placement.available_cores", lambda: 16)
    placement = place(Config(optim_device=device, run_device=device, policy_lag=1), True, Rank())
    assert (placement.learner_threads, placement.actor_threads, placement.env_processes) == (
        threads,
        1,
        processes,
    )


@pytest.mark.usefixtures("two_gpus")
def test_each_rank_of_a_machine_takes_its_own_gpu():
    fourth = Rank(index=3, count=4, local_index=1, local_count=2)
    placement = place(Config(optim_device="cuda"), True, fourth)
    assert (placement.learner, placement.actor, placement.envs) == ("cuda:1", "cuda:1", range(96, 128))
    for settings, rank, cause in [
        ({"optim_device": "cuda:0"}, fourth, "2 learners on one GPU"),
        ({"use_tpu": True}, fourth, "XLA does not run under torchrun"),
        ({}, Rank(2, 4, 2, 4), "OptimDevice is cuda:2, but .* only 2 GPU"),
    ]:
        with pytest.raises(BadInput, match=cause):
            place(Config(**settings), True, rank)


@pytest.mark.usefixtures("two_gpus")
def test_the_actors_of_r2d2_leave_the_gpus_alone_unless_asked(capsys):
    train(under("r2d2", TOY, run_device="auto", num_epochs=1))
    assert "actor on cpu" in capsys.readouterr().out
    assert place(Config(run_device="cuda"), True, Rank(), many_actors=True).actor == "cuda:0"


@pytest.mark.usefixtures("two_gpus")
def test_the_workers_of_a3c_leave_the_gpus_alone_unless_asked():
    by_default, asked = (
        place(Config(optim_device=device), True, Rank(), process_per_env=True) for device in ("auto", "cuda")
    )
    assert (by_default.learner, by_default.actor, asked.learner) == ("cpu", "cpu", "cuda:0")


def test_a_stop_signal_is_still_handled_after_xla_has_taken_it(monkeypatch):
    def open_as_libtpu_does(*_):
        ctypes.CDLL(None).signal(signal.SIGTERM, ctypes.c_void_p(signal.SIG_IGN))
        return torch.device("cpu"), "TPU"

    monkeypatch.setattr(xla, "open_device", open_as_libtpu_does)
    received = []
    before = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        Device("xla", Config(), threads=1)
        signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert received == [signal.SIGTERM]


@pytest.mark.usefixtures("two_gpus")
def test_workers_take_the_gpus_in_turn_unless_one_is_named():
    assert [in_turn("cuda:0", "cuda", index) for index in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]
    assert [in_turn("cuda:1", "cuda:1", 2), in_turn("cpu", "auto", 1)] == ["cuda:1", "cpu"]


@pytest.mark.usefixtures("two_gpus")
@pytest.mark.parametrize(("algorithm", "flag"), [("a3c", "--optim-device"), ("r2d2", "--run-device")])
def test_xla_in_several_processes_is_refused(algorithm, flag):
    with pytest.raises(BadInput, match=f"only one process may open an XLA device. Add {flag} cpu"):
        train(under(algorithm, TOY), optim_device="xla", run_device="xla", policy_lag=0)


@pytest.mark.parametrize(
    ("version", "cause"), [(None, "not installed"), ("2.1.0", "does not work with torch")]
)
def test_a_missing_or_mismatched_torch_xla_gets_the_install_command(monkeypatch, version, cause):
    def find(_):
        if version is None:
            raise metadata.PackageNotFoundError
        return version

    monkeypatch.setattr(metadata, "version", find)
    with pytest.raises(BadInput, match=rf"{cause}.*pip install 'torch==2.9.\*' 'torch-xla\[tpu\]==2.9.\*'"):
        place(Config(use_tpu=True), sees_images=True, rank=Rank())


@pytest.mark.parametrize("recurrent", [False, True])
def test_the_compiled_actor_is_one_graph_that_follows_the_weights(monkeypatch, recurrent):
    graphs, compile = [], torch.compile

    def back_end(graph, _):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(
        torch, "compile", lambda module, mode, **options: compile(module, backend=back_end, **options)
    )
    settings = GAME | {"recurrent": recurrent}
    assert_same_run(train(settings, compile_actor=True), train(settings, run_dir="plain"))
    assert len(graphs) == 1


def test_bfloat16_stays_close_to_float32():
    exact, rough = (
        lines(train(GAME, use_bf16=each, run_dir=str(each), num_epochs=1))[0] for each in (False, True)
    )
    assert exact["gradient_norm"] != rough["gradient_norm"]
    assert exact["loss/value_int"] == pytest.approx(rough["loss/value_int"], rel=0.01)


@pytest.mark.parametrize(
    ("owner", "method", "error", "setting"),
    [
        (PPOAgent, "update", torch.OutOfMemoryError("CUDA out of memory"), "BatchSize"),
        (PPOAgent, "update", RuntimeError("RESOURCE_EXHAUSTED: hbm"), "BatchSize"),
        (PPOAgent, "update", ValueError("Ran out of memory in memory space hbm"), "BatchSize"),
        (PPOAgent, "update", RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), "BatchSize"),
        (Policy, "forward", torch.OutOfMemoryError("CUDA out of memory"), "NumWorkers"),
    ],
)
def test_running_out_of_memory_names_what_to_lower(monkeypatch, owner, method, error, setting):
    def fail(*_):
        raise error

    monkeypatch.setattr(owner, method, fail)
    with pytest.raises(RunFailed, match=f"ran out of memory. Lower {setting}"):
        train(TOY)


def test_a_gpu_with_an_old_driver_is_passed_over_aloud(monkeypatch, capsys):
    def start():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040). Please update")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", start)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    advice = "too old, and goes up to CUDA 12.4. Update the driver, or install a build of torch for CUDA 12.4"
    place(Config(optim_device="cpu", run_device="cpu"), sees_images=True, rank=Rank())
    assert not capsys.readouterr().err
    assert place(Config(), sees_images=True, rank=Rank()).learner == "cpu"
    assert advice in capsys.readouterr().err
    assert any(advice in finding.text for finding in doctor._devices())
    with pytest.raises(BadInput, match=advice):
        place(Config(optim_device="cuda"), sees_images=True, rank=Rank())


@pytest.mark.parametrize("sees_images", [True, False])
def test_a_cpu_multiplies_in_float32_and_with_onednn_only_for_images(sees_images):
    Device("cpu", Config(), 1, sees_images)
    left, right = torch.randn(2, 300, 300, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(left @ right, (left.double() @ right.double()).float(), rtol=0, atol=2e-4)
    assert sees_images or torch.get_float32_matmul_precision() == "highest"
