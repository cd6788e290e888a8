"""Tests that need a GPU or torch-xla, and skip without. This process never opens XLA."""

import importlib.util
import os

import pytest
import torch

from rnd.util.errors import BadInput
from tests.devices import probes
from tests.runs import (
    ENVIRONMENT,
    GAME,
    TOY,
    command,
    lines,
    load,
    newest,
    output,
    rnd,
    run,
    started,
    train,
    under,
    updates,
    wait_for,
)
from tests.training.test_demonstrations import write_descent

needs_xla = pytest.mark.skipif(not importlib.util.find_spec("torch_xla"), reason="no torch-xla")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
needs_cpu_back_end = pytest.mark.skipif(
    os.environ.get("PJRT_DEVICE") != "CPU", reason="PJRT_DEVICE is not CPU"
)
ACCELERATORS = [pytest.param("xla", marks=needs_xla), pytest.param("cuda:0", marks=needs_cuda)]


def succeed(settings, **changes):
    result = run(settings, **changes)
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_close_metrics(lines, expected_lines):
    for line, expected in zip(lines, expected_lines, strict=True):
        learned = {name: value for name, value in expected.items() if not name.startswith("time/")}
        assert {name: line[name] for name in learned} == pytest.approx(learned, rel=5e-3, abs=1e-4)


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("device", ACCELERATORS)
def test_an_update_matches_the_cpus(device, recurrent):
    metrics, weights = probes.apart(probes.one_update, device, recurrent)
    expected_metrics, expected_weights = probes.one_update("cpu", recurrent)
    assert metrics == pytest.approx(expected_metrics, rel=1e-5, abs=1e-5)
    assert weights == pytest.approx(expected_weights, abs=1e-5)  # the update moves them by 2e-4


@needs_xla
@pytest.mark.parametrize(
    ("settings", "actor"),
    [
        ({"run_device": "auto", "recurrent": True, "rollout_steps": 4}, "xla ("),
        ({"run_device": "cpu", "use_bf16": True}, "cpu"),
        ({"run_device": "auto", "policy_lag": 1, "normalize_images": True, "bonus_outputs": 2}, "cpu"),
    ],
)
def test_montezuma_trains_on_xla_without_compiling_again(settings, actor):
    changing = {"decay_learning_rate": True, "int_coeff_fade": 0.6, "checkpoint_seconds": 0}
    shown = succeed(
        GAME | changing | settings, use_tpu=True, optim_device="auto", num_epochs=8, clip_grad_norm=0.5
    )
    assert "learner on xla (" in shown
    assert f"actor on {actor}" in shown
    assert ("acting on the CPU" in shown) == ("policy_lag" in settings)
    metrics = lines("run")
    for faded in (False, True):  # where the bonus's weight reaches 0, the loss becomes another program
        compiles = [line["time/xla_compiles"] for line in metrics if (line["int_coeff"] == 0) == faded]
        assert len(compiles) > 2
        assert compiles[1] == compiles[-1] > 0
    assert metrics[-1]["time/xla_fallbacks"] == 0
    assert lines("run", "episodes.jsonl")


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("ppo", {"self_imitation": 100}),
        ("a2c", {"decay_learning_rate": True, "self_imitation": 100}),
        ("dqn", {"exploration": "variance", "policy_lag": 0, "int_coeff_fade": 1}),
        ("r2d2", {"sequence_steps": 2, "burn_in_steps": 1, "bonus": "none"}),
        ("ppo", {"env_name": "Pendulum-v1", "recurrent": True, "rollout_steps": 4}),
        (
            "a2c",
            {
                "env_name": "tests.tasks:Walk",
                "env_kwargs": "{actions: many, mask: info}",
                "use_action_masks": True,
            },
        ),
    ],
)
@pytest.mark.parametrize("device", ACCELERATORS)
def test_the_other_algorithms_learn_on_the_device_as_on_the_cpu(monkeypatch, device, algorithm, settings):
    monkeypatch.setitem(ENVIRONMENT, "NVIDIA_TF32_OVERRIDE", "0")
    settings = under(algorithm, TOY, num_epochs=10, **{"env_name": "CartPole-v1"} | settings)
    succeed(settings, optim_device=device, run_device=device)
    there = lines("run")
    assert there[-5].get("time/xla_compiles") == there[-1].get("time/xla_compiles")
    assert not there[-1].get("time/xla_fallbacks")
    if device != "xla" or os.environ.get("PJRT_DEVICE") == "CPU":  # a TPU multiplies in bfloat16
        assert_close_metrics(there[:4], lines(train(settings, run_dir="plain"))[:4])


@pytest.mark.parametrize(
    "own",
    [
        {
            "bonus": "tests.extensions:Demanding",
            "encoder": "tests.extensions:Dense",
            "env_name": "CartPole-v1",
        },
        {
            "bonus": "examples.count_bonus:CountBonus",
            "encoder": "impala",
            "encoder_options": "{channels: [2]}",
        },
        {"encoder": "foreground", "demonstrations": "search"},
    ],
)
@pytest.mark.parametrize("device", ACCELERATORS)
def test_a_researchers_classes_train_and_resume_on_the_device_without_compiling_again(device, own):
    write_descent()
    settings = GAME | own | {"optim_device": device, "run_device": device}
    train(settings, num_epochs=1, optim_device="cpu", run_device="cpu")
    succeed(settings, num_epochs=6)
    there = lines("run")
    assert there[-3].get("time/xla_compiles") == there[-1].get("time/xla_compiles")
    assert not there[-1].get("time/xla_fallbacks")
    assert there[-1]["bonus/raw"] > 0


@pytest.mark.parametrize(
    "settings",
    [
        {"bonus": "snd"},
        {"bonus": "foreground"},
        {"bonus": "noveld"},  # with count inside it
        {"bonus": "count", "env_name": "CartPole-v1"},
        {"bonus": "e3b-rnd", "env_name": "CartPole-v1"},  # with e3b inside it
        {"bonus": "icm", "env_name": "Pendulum-v1"},
    ],
    ids=lambda settings: settings["bonus"],
)
@pytest.mark.parametrize("device", ACCELERATORS)
def test_each_bonus_scores_on_the_device_as_on_the_cpu_without_compiling_again(monkeypatch, device, settings):
    monkeypatch.setitem(ENVIRONMENT, "NVIDIA_TF32_OVERRIDE", "0")
    settings = GAME | settings | {"num_epochs": 6}
    succeed(settings, optim_device=device)
    there, here = lines("run"), lines(train(settings, run_dir="plain", num_epochs=1))
    assert there[2].get("time/xla_compiles") == there[-1].get("time/xla_compiles")
    assert not there[-1].get("time/xla_fallbacks")
    assert there[0]["bonus/raw"] == pytest.approx(here[0]["bonus/raw"], rel=2e-2)


@needs_xla
@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("montezuma-fast", {"env_name": "Breakout"}),  # which pays soon, so that trajectories arrive
        ("montezuma-restores", {"search_steps": 0, "demonstrations": "search", "replay_start_steps": 64}),
        ("pixels", {"env_name": "Breakout"}),
        ("minigrid-hard", {"env_name": "FrozenLake-v1"}),
    ],
)
def test_no_preset_compiles_again_after_its_second_update(preset, settings):
    write_descent()
    small = {"num_workers": 4, "rollout_steps": 32, "batch_size": 64, "num_init_steps": 4, "num_epochs": 6}
    succeed(small | settings, preset=preset, optim_device="xla", run_device="xla", run_dir="run")
    learned = [line for line in lines("run") if "loss/value_ext" in line]  # DQN begins an update later
    there = learned[1:5]  # in PPO's last, the bonus may have faded
    assert there[0]["time/xla_compiles"] == there[-1]["time/xla_compiles"]
    assert there[-1]["time/xla_fallbacks"] == 0


@needs_xla
def test_the_timing_of_threads_does_not_compile_a_gradient_step_again():
    compiles = probes.apart(probes.compiles_on_one_core)
    assert compiles[1] == compiles[-1] <= 3  # the gradient, the step, and the first weights


@needs_xla
def test_batch_norm_in_eval_mode_has_the_cpus_gradients():
    assert probes.apart(probes.frozen_batch_norm, "xla") == pytest.approx(
        probes.frozen_batch_norm("cpu"), abs=1e-5
    )


@needs_cuda
def test_the_workers_of_a3c_learn_on_gpus():
    assert "learn on cuda:0 (" in succeed(under("a3c", GAME, optim_device="cuda", target_every_steps=20))
    assert updates("run") == [1, 2, 3, 4]


@needs_xla
@needs_cpu_back_end
def test_an_update_on_four_chips_matches_the_cpus():
    (metrics, weights), spreads = probes.apart(probes.sharded_update, False)
    expected_metrics, expected_weights = probes.one_update("cpu", False)
    assert spreads == {"{devices=[1,4]0,1,2,3}"}
    assert metrics == pytest.approx(expected_metrics, rel=1e-5, abs=1e-5)
    assert weights == pytest.approx(expected_weights, abs=1e-5)


@needs_xla
@needs_cpu_back_end
def test_four_chips_train_as_one_device_does_without_compiling_again(monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "CPU_NUM_DEVICES", "4")
    settings = TOY | {"env_name": "CartPole-v1", "recurrent": True, "num_workers": 8, "rollout_steps": 2}
    assert "learner on xla (4 x CPU), actor on xla" in succeed(settings, optim_device="xla", run_device="xla")
    sharded = lines("run")
    assert sharded[1]["time/xla_compiles"] == sharded[-1]["time/xla_compiles"]
    assert sharded[-1]["time/xla_fallbacks"] == 0
    assert_close_metrics(sharded, lines(train(settings, run_dir="plain")))


@needs_xla
@needs_cpu_back_end
def test_a_large_upload_to_four_chips_crosses_once():
    sent, arrived, spread = probes.apart(probes.sharded_upload)
    assert 1 <= sent < 1.01
    assert (arrived, spread) == (True, "{replicated}")


@needs_xla
def test_only_the_learner_loads_torch_xla():
    with started(command(TOY, run_device="xla", num_epochs=10**6)) as process:
        wait_for(lambda: updates("run"))
        family = [process, *process.children()]
        loaded = [p.name() for p in family if any("_XLAC" in each.path for each in p.memory_maps())]
    assert loaded == ["rnd learner"]
    assert "learner on cpu, actor on xla (" in output()


@needs_xla
def test_an_xla_update_reads_back_the_bonuses_and_the_statistics_and_nothing_else():
    assert probes.apart(probes.xla_read_backs, [1, 3]) == [5, 5]


@needs_xla
@needs_cpu_back_end
def test_xla_without_a_tpu_is_refused_unless_the_user_chose_it():
    with pytest.raises(BadInput, match="there is no TPU: XLA found only CPU"):
        probes.apart(probes.open_xla_as_if_by_default)


@needs_xla
@pytest.mark.parametrize("device", ACCELERATORS)
def test_a_checkpoint_moves_to_the_device_and_back(device):
    settings = GAME | {"bonus": "none", "num_epochs": 3}
    train(settings, num_epochs=1)
    succeed(settings, num_epochs=2, optim_device=device)
    moved, stayed = (
        load(newest(train(settings, run_dir=each)))["state"]["learner"] for each in ("run", "cpu")
    )
    assert updates("run") == [1, 2, 3]
    assert moved["optimizer"][0]["step"] == 9
    # A fresh optimizer, or lost weights, would differ by several steps of 1e-4 nearly everywhere.
    assert (moved["policy"]["core.weight"] - stayed["policy"]["core.weight"]).abs().median() < 1e-5


@pytest.mark.parametrize("device", ACCELERATORS)
def test_a_checkpoint_plays_on_the_device_as_on_the_cpu(device):
    train(TOY, env_name="CartPole-v1", num_epochs=1)
    there, here = (
        rnd("eval", "run", "--json", "--episodes=3", f"--device={each}") for each in (device, "cpu")
    )
    assert there.returncode == 0, there.stderr
    assert there.stdout == here.stdout


@needs_cuda
@pytest.mark.parametrize(
    "settings",
    [
        {"deterministic": True},
        {"policy_lag": 1, "recurrent": True, "use_bf16": True},
        {"compile_actor": True},
        {"compile_actor": True, "recurrent": True},
        {"run_device": f"cuda:{torch.cuda.device_count() - 1}"},
    ],
)
def test_montezuma_trains_on_cuda(settings):
    shown = succeed(GAME | {"optim_device": "auto", "run_device": "auto"} | settings)
    assert "learner on cuda:0 (" in shown
    assert all(line["policy/kl"] < 0.01 for line in lines("run"))  # actor and learner agree
    assert updates("run") == [1, 2, 3, 4]


@needs_cuda
def test_no_cuda_minibatch_waits_for_the_device():
    assert probes.apart(probes.cuda_minibatches_without_waiting) == 2
