"""examples/agents, as `make demo` and the docs use it."""

import pytest

import rnd
from tests.runs import ROOT, lines, train

AGENTS = ROOT / "examples" / "agents"
pytestmark = pytest.mark.slow


def test_it_is_small_and_still_plays_far():
    assert (AGENTS / "montezuma.pt").stat().st_size < 5 * 10**6
    assert rnd.evaluate(AGENTS / "montezuma.pt", episodes=4)["mean"] > 6000


def test_it_takes_the_key_in_a_users_own_loop():
    policy = rnd.load_policy(AGENTS / "montezuma.pt")
    env, reward, ends = policy.make_env(), 0, ()
    observation, _ = env.reset(seed=0)
    while not (reward or any(ends)):
        observation, reward, *ends, _ = env.step(policy.act(observation))
    assert (observation.shape, reward) == ((42 + 16, 42), 100)


def test_a_new_run_goes_on_from_its_weights_and_its_route():
    inputs = {"init_from": str(AGENTS / "montezuma.pt"), "demonstrations": str(AGENTS)}
    small = {
        "search_steps": 0,
        "num_workers": 4,
        "num_epochs": 3,
        "replay_size": 2000,
        "replay_start_steps": 200,
    }
    last = lines(train(inputs | small, "montezuma-restores", run_dir="run"))[-1]
    assert last["value/mean_ext"] > 0.3  # a new network's is near 0
