"""Several ranks, over loopback."""

import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from rnd.training.runs.agreement import check_shares
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput
from tests.runs import (
    ENVIRONMENT,
    GAME,
    TOY,
    assert_same_run,
    command,
    lines,
    load,
    newest,
    output,
    started,
    train,
    under,
    updates,
    wait_for,
)
from tests.training.test_demonstrations import write_route
from tests.training.test_self_imitation import SCORING

SHARED = GAME | {"num_workers": 4, "policy_lag": 1, "normalize_advantages": True}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def torchrun(port, *options):
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--local-addr=127.0.0.1"]
    return [sys.executable, "-m", "torch.distributed.run", *meeting, *options]


def side_by_side(*commands):
    """Ranks with no torchrun to stop the rest when one ends, so each must end by itself."""
    meeting = {"TORCHELASTIC_RUN_ID": "test", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    meeting |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(len(commands)))
    processes = [
        subprocess.Popen(
            each,
            env=ENVIRONMENT | meeting | dict.fromkeys(["RANK", "LOCAL_RANK"], str(index)),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        for index, each in enumerate(commands)
    ]
    try:
        return [(each.communicate(timeout=120)[1], each.returncode) for each in processes]
    finally:
        for each in processes:
            each.kill()


def test_two_nodes_restart_after_a_kill_stop_together_and_equal_a_run_left_alone():
    node = torchrun(free_port(), "--nnodes=2", "--max-restarts=3")
    node += command(SHARED, num_epochs=10**6, checkpoint_seconds=0)[1:]
    with started(node) as one, started(node) as other:
        try:
            wait_for(lambda: len(updates("run")) >= 2)
            ranks = [*one.children(), *other.children()]
            max(ranks, key=lambda each: each.environ()["RANK"]).kill()
            wait_for(lambda: "Resuming after update" in output())
            assert not any(each.is_running() for each in ranks)
            reached = len(updates("run"))
            wait_for(lambda: len(updates("run")) >= reached + 2)
        finally:
            ranks = [*one.children(), *other.children()]  # in sessions of their own, which `started` misses
            for each in ranks[:1]:
                each.send_signal(signal.SIGTERM)
        wait_for(lambda: not any(each.is_running() for each in ranks), 30)
    budget = len(updates("run"))
    assert f"Saved after update {budget}" in output()
    assert {(line["ranks/count"], line["ranks/distinct_weights"]) for line in lines("run")} == {(2, 1)}

    alone = command(SHARED, num_epochs=budget, run_dir="whole", in_process=True)
    assert [status for _, status in side_by_side(alone, alone)] == [0, 0]
    assert_same_run("run", "whole")
    assert [each["env"] for each in lines("run", "episodes.jsonl")[:4]] == [0, 1, 2, 3]
    assert load(newest("run"))["map"]["visits"].sum() == budget * 4 * 8


@pytest.mark.parametrize("algorithm", ["ppo", "a2c"])
def test_a_run_resumes_on_another_number_of_ranks_with_every_environment(algorithm):
    """The rate is too small to change an action, so the ranks must play exactly as one process does."""
    settings = under(algorithm, SHARED, learning_rate=1e-12, max_steps_per_episode=21, in_process=True)
    train(settings, num_epochs=1)
    onward = command(settings, num_epochs=3, eval_every_steps=64, eval_episodes=1)
    assert side_by_side(onward, onward) == [("", 0), ("", 0)]
    ours, alone = (load(newest(train(settings, run_dir=each)))["state"] for each in ("run", "alone"))
    assert [line.get("ranks/count") for line in lines("run")] == [None, 2, 2, None]
    assert [line["update"] for line in lines("run", "evaluations.jsonl")] == [2]
    assert lines("run", "episodes.jsonl") == lines("alone", "episodes.jsonl") != []
    assert ours["runner"]["environments"] == alone["runner"]["environments"]
    torch.testing.assert_close(ours["learner"]["bonus"], alone["learner"]["bonus"])


def test_ranks_imitate_the_trajectories_of_all_and_resume_exactly():
    settings = SCORING | {"num_workers": 4, "in_process": True}
    for changes in ({"num_epochs": 3}, {}, {"run_dir": "whole"}):
        assert side_by_side(*[command(settings, **changes)] * 2) == [("", 0), ("", 0)]
    assert_same_run("run", "whole")
    assert {line["ranks/distinct_weights"] for line in lines("run")} == {1}
    alone = lines(train(settings, run_dir="alone", num_epochs=1))
    assert lines("run")[0]["imitation/steps"] == alone[0]["imitation/steps"] > 0
    assert lines(train(settings, num_epochs=5))[-1]["imitation/steps"] >= lines("run")[-2]["imitation/steps"]


def test_ranks_restart_along_one_route_share_their_scenes_and_resume_exactly():
    write_route("Breakout", [1, 2, 3] * 4, [0] * 12)
    taught = {"env_name": "Breakout", "demonstrations": "search", "encoder": "foreground", "in_process": True}
    for changes in ({"num_epochs": 2}, {}, {"run_dir": "whole"}):
        assert side_by_side(*[command(SHARED | taught, **changes)] * 2) == [("", 0), ("", 0)]
    assert_same_run("run", "whole")
    assert {line["ranks/distinct_weights"] for line in lines("run")} == {1}
    assert {each["env"] for each in lines("run", "episodes.jsonl")} == {0}


@pytest.mark.parametrize("bonus", ["noveld", "e3b-rnd"])
def test_ranks_share_an_episodic_bonus_and_resume_exactly_in_mid_episode(bonus):
    settings = SHARED | {"bonus": bonus, "in_process": True}
    for changes in ({"num_epochs": 3}, {}, {"run_dir": "whole"}):
        assert side_by_side(*[command(settings, **changes)] * 2) == [("", 0), ("", 0)]
    assert_same_run("run", "whole")
    assert {line["ranks/distinct_weights"] for line in lines("run")} == {1}
    alone = lines(train(settings, run_dir="alone", num_epochs=1))
    assert lines("run")[0]["bonus/raw"] == pytest.approx(alone[0]["bonus/raw"], rel=1e-3)


@pytest.mark.parametrize(
    ("both", "second", "cause"),
    [
        ({"num_workers": 3}, {}, "NumWorkers 3 cannot be shared evenly by 2 ranks"),
        ({"algorithm": "a3c"}, {}, "a3c does not scale out over ranks; only ppo and a2c do"),
        ({}, {"seed": 5}, "rank 1 has others: Seed is 5 there and 0 on rank 0"),
        ({}, {"in_process": True}, "InProcess must be alike on all ranks"),
        ({}, {"seed": "five"}, "Seed cannot be five"),
    ],
)
def test_a_refusal_reaches_every_rank(both, second, cause):
    settings = under(both.get("algorithm", "ppo"), TOY, num_workers=4) | both
    outcomes = side_by_side(command(settings), command(settings | second))
    assert [(cause in error, status) for error, status in outcomes] == [(True, 2), (True, 2)], outcomes
    assert not Path("run").exists()


@pytest.mark.parametrize(("settings", "multiple"), [({"batch_size": 128}, 3), ({"recurrent": True}, 384)])
def test_a_minibatch_that_the_ranks_cannot_share_is_refused(settings, multiple):
    check_shares(Config(num_workers=96, **settings), 1)
    with pytest.raises(BadInput, match=f"BatchSize .* make it a multiple of {multiple}$"):
        check_shares(Config(num_workers=96, **settings), 3)
