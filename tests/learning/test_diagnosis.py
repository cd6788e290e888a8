"""`rnd doctor RUN` names each fault in a real run that has it, and nothing in one that learns."""

import json
import re

import pytest

from rnd.training.report.diagnosis import diagnose
from rnd.training.report.records import read_runs
from tests.runs import TOY, make_run, rnd, train

BRIEF = {"num_workers": 8, "rollout_steps": 64, "num_epochs": 40, "run_dir": "run", "int_coeff_fade": None}
POLE = BRIEF | {"env_name": "CartPole-v1"}
# The side that is waited for takes about a hundred times as long, so that a busy machine changes nothing.
TINY = TOY | {"num_workers": 1, "rollout_steps": 1, "batch_size": 1, "num_epochs": 20, "bonus": "none"}
FAULTS = {
    "The bonus has died": BRIEF | {"bonus_scale_memory": 1},
    "The bonus drowns the reward": POLE | {"int_coeff": 100},
    "The entropy has collapsed": BRIEF
    | {"learning_rate": 1, "ppo_clip_range": 1, "ppo_entropy_coeff": 0, "bonus": "none"},
    "The value function explains nothing": POLE | {"learning_rate": 1e-7},
    "No reward was ever seen": BRIEF | {"bonus": "none"},
    "Coverage has stalled": BRIEF | {"env_name": "tests.tricky:Steps", "bonus": "none"},
    "The learner mostly waits": TINY | {"env_name": "tests.tricky:Slow"},
    "The workers mostly wait": TINY | {"ppo_passes": 150},
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named(name):
    (run,) = read_runs([train(FAULTS[name], "vector")])
    assert name in [finding.name for finding in diagnose(run)]


def test_the_command_is_quiet_on_a_run_that_learns_and_gives_evidence_and_a_setting_otherwise():
    train(POLE, "vector", int_coeff_fade=0.75, run_dir="runs/good")
    train(BRIEF, "vector", bonus="none", run_dir="runs/stuck")
    train(BRIEF, "vector", num_epochs=2, run_dir="runs/young")
    good, stuck, young = re.split(r"\n(?=runs)", (result := rnd("doctor", "runs")).stdout)
    assert (result.returncode, good) == (0, "runs/good, after 20,480 steps: nothing looks wrong")
    assert "all 96 episodes scored -200" in stuck
    assert "--bonus rnd" in stuck
    assert "too early to tell" in young


def test_a_reward_that_no_logged_mean_shows_has_been_seen():
    folder = make_run("run", [0] * 30)
    episodes = ({"agent_steps": 1, "env": 0, "score": number == 70} for number in range(200))
    (folder / "episodes.jsonl").write_text("".join(json.dumps(episode) + "\n" for episode in episodes))
    assert diagnose(*read_runs([folder])) == []


def test_coverage_that_was_logged_only_since_a_resume_has_not_stalled():
    folder = make_run("run", [0] * 30, ExtCoeff=0)
    with (folder / "metrics.jsonl").open("a") as file:
        print(json.dumps({"update": 31, "agent_steps": 310, "coverage/positions": 5}), file=file)
    assert diagnose(*read_runs([folder])) == []


@pytest.mark.parametrize(
    ("algorithm", "remedy"),
    [
        ("ppo", "a larger --batch-size, fewer --ppo-passes, more --threads, or a GPU"),
        ("a2c", "more --threads, or a GPU"),
    ],
)
def test_a_remedy_names_only_settings_that_the_algorithm_takes(algorithm, remedy):
    folder = make_run("run", [0] * 30, Algorithm=algorithm, ExtCoeff=0)
    times = {"time/environments_seconds": 1, "time/inference_seconds": 1, "time/waiting_seconds": 98}
    with (folder / "metrics.jsonl").open("a") as file:
        for update in range(31, 35):
            print(json.dumps({"update": update, "agent_steps": 10 * update} | times), file=file)
    assert [finding.remedy for finding in diagnose(*read_runs([folder]))] == [remedy]
