"""The bonuses beside RND, through whole runs."""

import re

import pytest

import rnd
from rnd.environments.contract import EnvSpec
from rnd.training.extensions import build_bonus, build_encoder
from rnd.training.settings import Request
from rnd.util.errors import BadInput
from tests.runs import GAME, TOY, assert_same_run, lines, train, under
from tests.training.test_evaluation import decode, evaluate

FAMILY = ["snd", "noveld", "e3b", "e3b-rnd", "icm", "count"]
_PAIRINGS = [
    pytest.param("ppo", GAME | {"env_name": "Pendulum-v1"}, id="continuous"),
    pytest.param("dqn", GAME, marks=pytest.mark.slow, id="images on replay"),
    pytest.param(
        "a2c", GAME | {"env_name": "tests.toys:Everything-v0"}, marks=pytest.mark.slow, id="dictionary"
    ),
    pytest.param("r2d2", GAME | {"env_name": "CartPole-v1"}, marks=pytest.mark.slow, id="sequences"),
]


@pytest.mark.parametrize(("algorithm", "settings"), _PAIRINGS)
@pytest.mark.parametrize("bonus", FAMILY)
def test_it_resumes_exactly_in_mid_episode(bonus, algorithm, settings, capsys):
    settings = under(algorithm, settings, bonus=bonus)
    train(settings, num_epochs=3)
    assert_same_run(train(settings), train(settings, run_dir="whole"))
    assert lines("run")[-1]["bonus/raw"] > 0
    assert "warning" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("bonus", FAMILY)
def test_it_trains_under_a3c_and_scores_a_video_and_a_loaded_policys_episode(bonus, capsys):
    train(under("a3c", GAME, bonus=bonus, num_epochs=2))
    assert "each has its own" not in "".join(capsys.readouterr())
    evaluate("run", video="a.mp4", eval_episodes=1)
    assert len(decode("a.mp4")) == 13
    env = (policy := rnd.load_policy("run")).make_env()
    seen = [env.reset(seed=0)[0], *(env.step(3)[0] for _ in range(8))]
    assert policy.intrinsic_rewards(seen).tolist() == policy.intrinsic_rewards(seen).tolist() != [0] * 9


@pytest.mark.parametrize(
    ("bonus", "options", "message"),
    [
        ("e3b", {"ridge": 0}, "Bonus e3b: ridge must be a number from 0.0001"),
        ("icm", {"size": 1.5}, "Bonus icm: size must be a whole number"),
        ("noveld", {"alfa": 0.5}, "Bonus noveld: it has no option alfa"),
        ("snd", {"convolutions": "no"}, "Bonus snd: convolutions must be true or false"),
        ("noveld", {"alpha": "half"}, "Bonus noveld: alpha must be"),
        ("count", {"window": 10**12}, "Bonus count: window must be .* to 1,000,000"),
    ],
)
def test_a_bad_option_is_refused(bonus, options, message):
    with pytest.raises(BadInput, match=message):
        train(TOY, bonus=bonus, bonus_options=options)


def test_montezuma_fast_resumes_exactly_in_mid_episode_and_starts_without_a_remark(capsys):
    settings = GAME | {"decay_learning_rate": False}
    train(settings, "montezuma-fast", num_epochs=2)
    assert not re.search("note|warning", "".join(capsys.readouterr()))
    assert_same_run(train(settings, "montezuma-fast"), train(settings, "montezuma-fast", run_dir="whole"))
    assert 0 < lines("run")[-1]["bonus/raw"] < lines("run")[0]["bonus/raw"]


@pytest.mark.parametrize(
    ("flags", "height", "rows", "frames"),
    [
        ({}, 58, 42, 1),
        ({"bonus_options": {"scenes": 8}, "encoder_options": {"scenes": 8}}, 58, 42, 1),
        ({"closeup": False}, 42, 41, 2),
        ({"closeup": False, "clock": False}, 42, 42, 2),
        ({"env_name": "CarRacing-v3"}, 42, 42, 2),
    ],
)
def test_scenes_are_of_the_whole_screen_and_of_nothing_else(flags, height, rows, frames):
    config = Request("montezuma-fast", flags=flags).on_preset()
    spec = EnvSpec({"image": (1, height, 42)}, 2, 1)
    bonus, encoder = build_bonus(config, spec, 1), build_encoder(config, spec)
    assert bonus.scenes.rows == encoder.scenes.rows == rows
    assert encoder.features == 42 * (frames * rows + 2 * (height - rows)) + len(encoder.scenes.backgrounds)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["a2c", "a3c", "dqn", "r2d2"])
def test_montezuma_fast_trains_under_the_other_algorithms(algorithm):
    assert lines(train(under(algorithm, GAME), "montezuma-fast"))[-1]["bonus/raw"] > 0
