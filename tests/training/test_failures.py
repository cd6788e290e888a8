"""Failures that need no real process. Kills and signals are in tests/system/test_faults.py."""

import pytest

from rnd.agents.ppo import PPOAgent
from rnd.util.errors import BadInput, ChildLost, RunFailed
from tests.runs import (
    ALGORITHMS,
    TOY,
    saved_update,
    train,
    under,
    updates,
)


@pytest.mark.parametrize("algorithm", ALGORITHMS[1:])
def test_no_algorithm_saves_what_is_not_finite(algorithm):
    settings = under(algorithm, TOY, env_name="tests.toys:Overflows-v0", checkpoint_seconds=0, num_epochs=9)
    with pytest.raises(RunFailed, match=r"update \d gave NaN or infinity"):
        train(settings, clip_rewards=False, num_init_steps=0, return_steps=3)
    assert updates("run") == list(range(1, saved_update() + 1))


def test_there_are_three_restarts_without_progress(monkeypatch, capsys):
    def lost(*_):
        raise ChildLost("the learner is gone")

    monkeypatch.setattr(PPOAgent, "update", lost)
    with pytest.raises(RunFailed, match="the learner is gone; giving up after 3 restarts"):
        train(TOY)
    assert capsys.readouterr().err.count("resuming from the last checkpoint") == 3


@pytest.mark.parametrize(
    ("toy", "error", "message"),
    [
        ("NanReward", RunFailed, r"environment 0 .* reward is nan"),
        ("Reshapes", BadInput, r"environment 0 .* shape \(2,\)"),
        ("HugeReward", RunFailed, r"update 2 gave NaN or infinity in .*loss/value_ext"),
    ],
)
def test_bad_numbers_stop_the_run_and_keep_the_last_good_checkpoint(toy, error, message):
    with pytest.raises(error, match=message):
        train(TOY, env_name=f"tests.toys:{toy}-v0", checkpoint_seconds=0, clip_rewards=False)
    assert saved_update() == 1
