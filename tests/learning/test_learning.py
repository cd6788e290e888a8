from statistics import fmean

import pytest

import rnd
from tests.runs import ALGORITHMS, TOY, lines, train, under
from tests.training.test_evaluation import evaluate
from tests.training.test_load_policy import play


def test_the_bonus_alone_finds_the_top_of_the_mountain():
    """Random play never gets there. With ExtCoeff 0, only a working bonus can."""
    settings = {"env_name": "MountainCar-v0", "ext_coeff": 0, "int_coeff_fade": None, "total_steps": 60_000}
    episodes = lines(train(settings, preset="vector", optim_device="cpu", run_device="cpu"), "episodes.jsonl")
    assert not any(episode["terminated"] for episode in episodes[:16])
    assert fmean(episode["terminated"] for episode in episodes[-200:]) > 0.4


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_it_learns_from_the_games_reward_and_its_loaded_policy_scores_as_in_rnd_eval(algorithm):
    """Random play scores 1/9. The first action pays only through the value of the state that follows it."""
    sizes = {
        "num_workers": 8,
        "rollout_steps": 8,
        "hidden_size": 32,
        "learning_rate": 0.003,
        "num_epochs": 150,
    }
    own = {
        "ppo": {"batch_size": 32, "num_epochs": 80},
        "a3c": {"rollouts_per_update": 4, "num_workers": 2, "num_epochs": 100},
        "dqn": {"replay_size": 4000, "batch_size": 32, "samples_per_insert": 2, "epsilon_steps": 3000},
        "r2d2": {"replay_size": 4000, "batch_size": 16, "num_epochs": 200},
    }
    settings = under(algorithm, TOY, env_name="tests.toys:Cues-v0", **sizes | own.get(algorithm, {}))
    folder = train(settings, preset="vector", bonus="none")
    result, policy = evaluate(folder, eval_episodes=200), rnd.load_policy(folder)
    assert result["mean"] > 0.8
    assert fmean(play(policy, seed)[-1] for seed in range(200)) == pytest.approx(result["mean"], abs=0.1)


@pytest.mark.parametrize("algorithm", ["ppo", "a2c", "a3c"])
def test_it_learns_continuous_actions(algorithm):
    """Random play scores -0.35, and the best constant action -0.2."""
    own = {
        "ppo": {"batch_size": 32, "num_epochs": 150},
        "a2c": {"learning_rate": 0.02, "num_epochs": 250},
        "a3c": {"num_workers": 2, "rollouts_per_update": 4, "num_epochs": 100},
    }
    settings = under(
        algorithm, TOY, env_name="tests.tasks:Aim", num_workers=8, hidden_size=32, learning_rate=0.01
    )
    folder = train(settings | own[algorithm], preset="continuous", bonus="none")
    assert evaluate(folder, eval_episodes=100, eval_greedy=True)["mean"] > -0.1
