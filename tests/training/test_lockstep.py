"""What the actor writes and the learner reads, watched through whole runs."""

import copy
import math

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import rnd
from rnd.agents.ppo import PPOAgent
from rnd.networks import layers
from rnd.networks.policy import Policy
from rnd.rollout import gather, stack_indices
from tests.runs import GAME, TOY, lines, load, newest, train, updates


@pytest.fixture
def learned(monkeypatch):
    """A copy of the rollout and of the learner's policy, before each update."""
    seen, update = [], PPOAgent.update

    def spy(agent, rollout, *arguments):
        seen.append(copy.deepcopy((rollout, agent.policy)))
        return update(agent, rollout, *arguments)

    monkeypatch.setattr(PPOAgent, "update", spy)
    return seen


def stacks_of(rollout):
    return gather(rollout.frames, stack_indices(rollout.ages, rollout.stack))


@pytest.mark.parametrize(("lag", "steps"), [(0, 8), (1, 8), (0, 1), (1, 2)])
def test_actor_and_learner_see_the_same_stacks_of_one_episode_each(learned, monkeypatch, lag, steps):
    acted, forward = [], Policy.forward

    def spy(policy, stacks, starts, memory):
        if starts.shape == (1, 3) and not torch.is_grad_enabled():
            acted.append(stacks["image"][0, 0, :, 0, 0, 0].tolist())
        return forward(policy, stacks, starts, memory)

    monkeypatch.setattr(Policy, "forward", spy)
    only_the_actor_infers = TOY | {"env_name": "tests.toys:ImageCounter-v0", "lag_correction": False}
    train(only_the_actor_infers, policy_lag=lag, rollout_steps=steps, num_epochs=5)

    episode = [[1, 1, 1, 1], [1, 1, 1, 2], [1, 1, 2, 3]]  # the final frame, 4, is never acted on
    expected = [episode[(update * steps + t) % 3] for update in range(5) for t in range(steps + 1)]
    assert acted == expected
    assert [
        s for rollout, _ in learned for s in stacks_of(rollout)["image"][:, 2, :, 0, 0, 0].tolist()
    ] == expected


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("lag", [0, 1])
def test_a_rollout_is_played_by_weights_exactly_lag_updates_old(learned, lag, recurrent):
    train(TOY, env_name="CartPole-v1", policy_lag=lag, recurrent=recurrent, learning_rate=0.01)
    for number, (rollout, _) in enumerate(learned):
        for version, (_, policy) in enumerate(learned):
            log_probs, values, _ = policy(stacks_of(rollout), rollout.ages == 0, rollout.hidden_states[0])
            taken = log_probs[:-1].gather(-1, rollout.actions[..., None])[..., 0]
            fits = torch.allclose(taken, rollout.log_probs, atol=1e-6) and torch.allclose(
                values, rollout.values, atol=1e-6
            )
            assert fits == (version == max(0, number - lag))
    assert torch.equal(learned[2][0].hidden_states[0], learned[1][0].hidden_states[-1])


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_time_limit_is_valued_at_the_final_frame(learned, recurrent):
    folder = train(TOY, env_name="tests.toys:LongCounter-v0", max_steps_per_episode=2, recurrent=recurrent)
    rollout, policy = learned[1]
    episode = torch.tensor([[1.0, 1, 1, 1], [1, 1, 1, 2], [1, 1, 2, 3]]).view(3, 1, 4, 1)
    values = policy(
        {"vector": episode}, torch.tensor([[True], [False], [False]]), rollout.hidden_states[0, :1]
    ).values
    assert rollout.truncated[:, 0].tolist() == [False, True] * 4
    assert_close(rollout.final_values[1::2], values[2, 0, 0].expand(4, 3))
    assert not any(episode["terminated"] for episode in lines(folder, "episodes.jsonl"))


def test_the_log_has_whole_unclipped_scores_in_order():
    episodes = lines(train(TOY, env_name="tests.toys:Payer-v0", num_epochs=2), "episodes.jsonl")
    assert episodes == [
        {"agent_steps": 3 * step, "env": env, "score": 400, "length": 2, "terminated": True}
        for step in range(2, 17, 2)
        for env in range(3)
    ]


@pytest.mark.parametrize(("life_is_terminal", "terminals"), [(False, 1), (True, 5)])
@pytest.mark.slow
def test_an_episode_of_a_real_game_spans_all_its_lives(learned, life_is_terminal, terminals):
    settings = {
        "terminal_on_life_loss": life_is_terminal,
        "env_name": "Breakout",
        "max_steps_per_episode": 4500,
        "rollout_steps": 128,
        "batch_size": 384,
    }
    episode = lines(train(GAME, **settings), "episodes.jsonl")[0]
    rewards = torch.cat([rollout.rewards[:, episode["env"]] for rollout, _ in learned])
    terminated = torch.cat([rollout.terminated[:, episode["env"]] for rollout, _ in learned])
    assert terminated[: episode["length"]].sum() == terminals
    assert episode["length"] > 120  # five balls, of at least 23 steps each
    assert episode["score"] == rewards[: episode["length"]].sum()


@pytest.mark.slow
def test_on_a_real_game_shared_patches_and_threads_learn_what_the_plain_way_does(monkeypatch):
    settings = GAME | {"image_height": 84, "image_width": 84, "num_workers": 16, "batch_size": 128}
    settings |= {"num_epochs": 2, "rollout_steps": 16, "num_init_steps": 30}
    with monkeypatch.context() as patch:
        patch.setattr(functional, "conv2d", lambda *_: pytest.fail("took the plain way"))
        fast = train(settings, threads=2, run_dir="fast")
    monkeypatch.setattr(layers, "_MOST_DISTINCT", 0)
    for ours, plain in zip(lines(fast), lines(train(settings)), strict=True):
        learned = {name: value for name, value in plain.items() if not name.startswith("time/")}
        assert {name: ours[name] for name in learned} == pytest.approx(learned, rel=2e-3, abs=1e-5)


def test_the_numbers_and_booleans_of_an_episodes_last_info_are_logged():
    infos = [
        episode["info"] for episode in lines(train(TOY, env_name="tests.toys:Wanderer-v0"), "episodes.jsonl")
    ]
    assert {(*info, info["is_success"] is True) for info in infos} == {("angle", "is_success", True)}
    assert all(9 <= info["angle"] <= 27 for info in infos)


def test_plain_ppo_builds_no_bonus(monkeypatch):
    monkeypatch.setattr(rnd.RNDBonus, "__init__", lambda *_: pytest.fail("built a bonus"))
    folder = train(GAME, bonus="none")
    assert updates(folder) == [1, 2, 3, 4]
    assert "bonus" not in load(newest(folder))["state"]["learner"]


def test_the_warm_up_feeds_the_normalizer_and_is_not_counted():
    folder = train(GAME, num_epochs=2)
    assert [(line["agent_steps"], line["frames"]) for line in lines(folder)] == [(24, 96), (48, 192)]
    assert [(each["length"], each["rooms"]) for each in lines(folder, "episodes.jsonl")] == [(13, [1])] * 3
    assert (
        load(newest(folder))["state"]["learner"]["bonus"]["standardisers.0._extra_state"]["count"] == 30 + 48
    )


def test_plain_ppo_warms_up_when_it_normalizes_its_images():
    folder = train(GAME, num_epochs=2, bonus="none", normalize_images=True)
    policy = load(newest(folder))["state"]["learner"]["policy"]
    assert policy["encoder.preprocessor.standardizers.image._extra_state"]["count"] == 30 + 48


def test_the_rate_and_the_bonus_fade_over_the_budget():
    folder = train(TOY, decay_learning_rate=True, learning_rate=0.004, int_coeff_fade=0.5)
    assert [line["int_coeff"] for line in lines(folder)] == [1, 0.5, 0, 0]
    assert [line["learning_rate"] for line in lines(folder)] == pytest.approx([0.004, 0.003, 0.002, 0.001])


@pytest.mark.parametrize("env_name", ["tests.toys:Everything-v0", "FrozenLake-v1", "Blackjack-v1"])
def test_other_kinds_of_observation_train(env_name):
    metrics = lines(train(GAME, env_name=env_name, recurrent=True))
    assert len(metrics) == 4
    assert all(0 < line["bonus/raw"] < math.inf for line in metrics)
