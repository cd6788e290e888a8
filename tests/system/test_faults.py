"""Real processes, real signals."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

from benchmarks import faults
from tests.runs import (
    ENVIRONMENT,
    GAME,
    TOY,
    assert_same_run,
    command,
    group_members,
    lines,
    load,
    newest,
    output,
    run,
    saved_update,
    started,
    train,
    under,
    updates,
    wait_for,
)

ENDLESS = GAME | {"num_epochs": 10**6}


def child(process, name):
    return next(each for each in process.children(recursive=True) if each.name().startswith(f"rnd {name}"))


def wait_for_more_updates(count=2):
    reached = len(updates("run"))
    wait_for(lambda: len(updates("run")) >= reached + count)


def assert_continues_exactly(settings):
    budget = len(updates("run")) + 2
    assert_same_run(train(settings, num_epochs=budget), train(settings, num_epochs=budget, run_dir="whole"))


@pytest.mark.parametrize(
    ("number", "send", "lag"),
    [
        (signal.SIGINT, os.killpg, 0),
        (signal.SIGINT, os.kill, 1),
        (signal.SIGTERM, os.killpg, 1),
        (signal.SIGUSR1, os.kill, 0),
        (signal.SIGUSR2, os.killpg, 0),
    ],
)
def test_a_signal_saves_and_exits(number, send, lag):
    with started(command(ENDLESS, policy_lag=lag)) as process:
        wait_for_more_updates()
        send(process.pid, number)
        assert process.wait(30) == 128 + number
        wait_for(lambda: not group_members(process), 5)
    assert saved_update() == len(updates("run")) >= 2
    assert "Traceback" not in output()
    assert_continues_exactly(GAME | {"policy_lag": lag})


@pytest.mark.parametrize(
    ("algorithm", "victims"),
    [("a2c", ["worker"]), ("a3c", ["worker"]), ("dqn", ["learner"]), ("r2d2", ["replay", "actor"])],
)
def test_every_other_algorithm_outlives_killed_children_and_saves_on_a_signal(algorithm, victims):
    settings = under(algorithm, GAME)
    with started(command(settings, num_epochs=10**6, checkpoint_seconds=0.5)) as process:
        for number, victim in enumerate(victims, start=1):
            wait_for_more_updates(3)
            child(process, victim).kill()
            wait_for(lambda number=number: output().count("Devices:") > number)
            assert f"the {victim}" in output()
        wait_for_more_updates(4)  # by then a Q-learner draws by priorities, even if it began again
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(30) == 128 + signal.SIGINT
        wait_for(lambda: not group_members(process), 5)
    assert updates("run") == list(range(1, saved_update() + 1))
    assert "Traceback" not in output()
    if algorithm != "a3c":  # whose workers race
        assert_continues_exactly(settings)


def test_with_a_slow_learner_or_a_slow_actor_r2d2_waits_and_nothing_piles_up():
    def work_and_memory():
        return np.array(
            [(sum(each.cpu_times()[:2]), each.memory_info().rss) for each in group_members(process)]
        )

    with started(command(under("r2d2", GAME, num_epochs=10**6, env_processes=2))) as process:
        for name in ("learner", "actor"):
            wait_for_more_updates(3)
            (slow := child(process, name)).suspend()
            time.sleep(1)
            before = work_and_memory()
            time.sleep(1)
            assert (work_and_memory() - before <= (0.1, 100_000)).all()
            slow.resume()
        wait_for_more_updates(3)
    assert "resuming" not in output()


@pytest.mark.parametrize("algorithm", ["a3c", "r2d2"])  # the others' environments run as PPO's do
def test_an_environment_that_raises_beside_a_network_ends_the_run(algorithm):
    with started(
        command(under(algorithm, TOY, env_name="tests.toys:Raises-v0", num_init_steps=0))
    ) as process:
        assert process.wait(120) == 1
        assert time.time() - float(Path("fault-time").read_text()) < 10
        wait_for(lambda: not group_members(process), 5)
    assert "ZeroDivisionError: the toy broke\nin environment" in output()


def test_a_second_signal_exits_at_once():
    with started(command(ENDLESS)) as process:
        wait_for_more_updates()
        child(process, "learner").suspend()  # the save would wait for it
        process.terminate()
        wait_for(lambda: "Saving" in output())
        time.sleep(0.5)
        assert process.poll() is None
        process.terminate()
        assert process.wait(5) == 128 + signal.SIGTERM
        wait_for(lambda: not group_members(process), 5)


def test_a_signal_during_the_warm_up_exits_cleanly():
    with started(command(GAME, num_init_steps=10**6)) as process:
        wait_for(lambda: "warm-up" in output())
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(10) == 128 + signal.SIGINT
    assert "Traceback" not in output()
    assert updates(train(GAME)) == [1, 2, 3, 4]


def test_after_kill_9_nothing_is_left_and_each_update_stands_once(capsys):
    train(GAME)
    shared_before = set(Path("/dev/shm").iterdir())
    with started(command(ENDLESS)) as process:
        wait_for_more_updates()
        second = run(ENDLESS)
        child(process, "worker").suspend()  # even one that cannot notice anything
        process.kill()
        wait_for(lambda: not group_members(process), 5)
    assert second.returncode == 2
    assert "in use by another process" in second.stderr
    wait_for(lambda: set(Path("/dev/shm").iterdir()) <= shared_before, 5)  # another test's lasts a moment
    assert saved_update() == 4

    capsys.readouterr()
    train(GAME, num_epochs=10)
    assert "warm-up" not in capsys.readouterr().out
    assert updates("run") == list(range(1, 11))
    scalars = event_accumulator.EventAccumulator("run/tensorboard").Reload().Scalars("loss/policy")
    tensors = plugin_event_accumulator.EventAccumulator("run/tensorboard").Reload().Tensors("loss/policy")
    assert [each.step for each in scalars] == [each.step for each in tensors] == list(range(24, 241, 24))
    assert [each.value for each in scalars] == pytest.approx([line["loss/policy"] for line in lines("run")])
    assert_same_run("run", train(GAME, num_epochs=10, run_dir="whole"))


def test_a_hung_child_is_replaced():
    with started(command(ENDLESS, hang_seconds=10, checkpoint_seconds=0)) as process:
        wait_for_more_updates()
        hung = child(process, "worker")
        hung.suspend()
        wait_for(lambda: "worker 0 gave no sign of life" in output())
        wait_for_more_updates(3)
        assert not hung.is_running()
    assert_continues_exactly(GAME)


def test_seeded_kills_change_nothing():
    settings = GAME | {"num_workers": 4, "policy_lag": 1, "recurrent": True, "num_init_steps": 300}
    del settings["run_dir"], settings["num_epochs"]
    kills = [("warm-up", "worker"), ("saving", "main"), ("training", "learner"), ("training", "main")]
    assert faults.survives(Path.cwd(), settings, kills, seed=0)


@pytest.mark.parametrize("name", ["CartPole-v1", "minigrid:MiniGrid-DoorKey-5x5-v0", "Pendulum-v1"])
def test_a_killed_gymnasium_run_ends_as_one_that_was_left_alone(name):
    settings = TOY | {"env_name": name, "max_steps_per_episode": 37}
    with started(command(settings, num_epochs=10**6, checkpoint_seconds=0, env_processes=2)) as process:
        wait_for_more_updates(12)
        process.kill()
        wait_for(lambda: not group_members(process), 5)
    assert saved_update() >= 10
    budget = len(updates("run")) + 10
    assert_same_run(train(settings, num_epochs=budget), train(settings, num_epochs=budget, run_dir="whole"))


def test_a_child_that_always_dies_is_given_up_on_with_status_1():
    result = run(TOY, env_name="tests.toys:Crashes-v0", num_init_steps=30)
    assert result.returncode == 1
    assert result.stderr.count("resuming from the last checkpoint") == 3
    assert "(Killed), while it ran tests.toys:Crashes-v0; giving up after 3 restarts" in result.stderr


@pytest.mark.parametrize(
    ("toy", "status", "shown"),
    [
        ("Raises", 1, ["toys.py", "ZeroDivisionError: the toy broke", "in environment 0"]),
        ("NanObservation", 1, ["environment 0 (tests.toys:NanObservation-v0): observation holds NaN"]),
        ("Exits", 1, ["worker 0 exited with status 7"]),
    ],
)
def test_a_fault_that_would_recur_ends_the_run(toy, status, shown):
    with started(
        command(TOY, env_name=f"tests.toys:{toy}-v0", checkpoint_seconds=0, policy_lag=1, num_init_steps=0)
    ) as process:
        assert process.wait(120) == status
        assert time.time() - float(Path("fault-time").read_text()) < 10
        wait_for(lambda: not group_members(process), 5)
    assert all(text in output() for text in shown), output()
    assert "resuming" not in output()
    assert saved_update() == 1


def test_a_learner_that_raises_shows_its_traceback():
    checkpoint = load(newest(train(TOY, num_epochs=1)))
    del checkpoint["state"]["learner"]["policy"]["core.bias"]
    torch.save(checkpoint, newest("run"))
    with started(command(TOY)) as process:
        assert process.wait(120) == 1
        wait_for(lambda: not group_members(process), 5)
    assert "the learner raised:\nTraceback" in output()
    assert "core.bias" in output()


NOTEBOOK = """
import signal, rnd
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would inherit "ignore"
try:
    rnd.train({settings})
except KeyboardInterrupt:
    print("interrupted")
    rnd.train({settings})
"""


def test_rnd_train_saves_on_an_interrupt_resumes_and_does_not_outlive_its_caller():
    with started([sys.executable, "-c", NOTEBOOK.format(settings=ENDLESS)]) as process:
        try:
            wait_for_more_updates()
            os.killpg(process.pid, signal.SIGINT)
            wait_for(lambda: "interrupted" in output())
            assert f"Saved after update {saved_update()}" in output()
            wait_for_more_updates()
            assert f"Resuming after update {saved_update()}" in output()
        finally:
            trainers = process.children()
            process.kill()
        wait_for(lambda: not group_members(trainers[0]), 30)
    assert updates("run") == list(range(1, saved_update() + 1))


def test_a_small_dev_shm_does_not_matter():
    sandbox = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=1m none /dev/shm && exec "$@"',
        "sh",
    ]
    if not shutil.which("unshare") or subprocess.run([*sandbox, "true"]).returncode:
        pytest.skip("a private /dev/shm cannot be mounted here")
    large = command(GAME, image_height=200, image_width=200, num_epochs=1)  # 1.4 MB of frames
    subprocess.run([*sandbox, *large], env=ENVIRONMENT, check=True)
    assert updates("run") == [1]


@pytest.mark.parametrize(("lag", "processes"), [(0, 1), (0, 3), (1, 2)])
def test_a_run_depends_on_its_seed_and_not_on_its_processes(lag, processes):
    twin = train(GAME, policy_lag=lag, run_dir="twin")
    assert run(GAME, policy_lag=lag, env_processes=processes).returncode == 0
    assert_same_run("run", twin)
    other = train(GAME, policy_lag=lag, seed=1, run_dir="other")
    assert lines(other)[0]["bonus/raw"] != lines(twin)[0]["bonus/raw"]
