"""Evaluation in real processes."""

import json
import signal
import sys
from pathlib import Path

import pytest

from tests.runs import (
    TOY,
    assert_same_run,
    command,
    group_members,
    lines,
    output,
    rnd,
    run,
    started,
    train,
    updates,
    wait_for,
)
from tests.training.test_evaluation import CARTPOLE, LOTTERY, evaluate


def test_json_is_all_that_is_printed_even_while_the_run_trains():
    with started(command(LOTTERY, num_epochs=10**6, checkpoint_seconds=0, keep_checkpoints=2)) as training:
        wait_for(lambda: updates("run"))
        result = rnd("eval", "run", "--episodes", "3", "--json")
        assert training.poll() is None
    printed = json.loads(result.stdout)
    assert printed["mean"] == pytest.approx(sum(printed["scores"]) / 3)
    assert "the lottery is open" in result.stderr


@pytest.mark.parametrize("lag", [0, 1])
def test_evaluation_beside_training_logs_each_frozen_copy_and_changes_nothing(lag):
    settings = CARTPOLE | {"policy_lag": lag, "checkpoint_seconds": 0}
    assert run(settings, eval_every_steps=40, eval_episodes=20).returncode == 0
    assert_same_run("run", train(settings, run_dir="plain"))
    logged = lines("run", "evaluations.jsonl")
    assert logged[-1]["agent_steps"] == 96
    for line in logged:
        again = evaluate(f"run/checkpoints/update-{line['update']:09d}.pt", eval_episodes=20)
        assert line.items() <= again.items()


def test_a_slow_or_killed_evaluator_holds_nothing_up():
    endless = TOY | {"num_epochs": 10**6, "eval_every_steps": 240, "eval_frames": 10**8}
    with started(command(endless)) as process:
        wait_for(lambda: output().count("falling behind") > 1)
        wait_for(lambda: [each for each in process.children() if each.children()])[0].kill()
        wait_for(lambda: "falling behind" in output().partition("the training goes on")[2])
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 128 + signal.SIGTERM
        wait_for(lambda: not group_members(process))
    assert "Resuming" not in output()


def test_a_stop_in_the_last_wait_names_the_evaluation_that_is_lost():
    with started(command(TOY, eval_every_steps=96, eval_frames=10**8)) as process:
        wait_for(lambda: "Waiting for the last evaluation" in output())
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 128 + signal.SIGINT
    assert "stopped before the evaluation of step 96" in output()


def test_an_interrupted_video_leaves_nothing_behind():
    train(TOY, env_name="tests.toys:ImageCounter-v0", num_epochs=1)
    Path("a.mp4").write_text("the last one")
    filming = [sys.executable, "-m", "rnd", "eval", "run", "--frames=1e8", "--video=a.mp4"]
    with started(filming) as process:
        wait_for(lambda: any("ffmpeg" in each.name() for each in process.children()))
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
        wait_for(lambda: not group_members(process))
    assert (Path("a.mp4").read_text(), list(Path().glob(".video*"))) == ("the last one", [])
