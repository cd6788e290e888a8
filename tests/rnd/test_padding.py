"""Rollouts of an agent that is sometimes absent: only its played steps reach a loss or a statistic."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from examples.count_bonus import CountBonus as LifelongCounts
from rnd.agents.a2c import A2CAgent
from rnd.agents.actor_critic import Dataset, two_stream_gae
from rnd.agents.ppo import PPOAgent, PPOSettings, ppo_loss
from rnd.bonus import CountBonus, E3BRNDBonus, SNDBonus
from rnd.bonus.by_column import score_by_column
from rnd.bonus.intrinsic import score_rollout
from rnd.execution.device_rollout import DeviceRollout
from rnd.normalizers import RewardScaler
from rnd.padding import NO_PADDING, TrailingPadding
from rnd.peers import Peers
from rnd.rollout import pack, shuffled_minibatches
from tests.rnd.builders import (
    SPEC,
    STACK,
    N,
    T,
    make_agent,
    make_policy,
    make_rollout,
    on_cpu,
    section,
    update,
)

PRESENT = torch.tensor([[1, 1, 1, 1, 1, 1], [1, 1, 0, 0, 1, 0], [0, 0, 0, 1, 1, 1], [0] * 6]).T.bool()
LENGTHS = [6, 3, 3, 0]


def with_absences(recurrent=False, seed=1):
    """An episode ends before each absence, as the worker has it."""
    rollout = make_rollout(recurrent, seed)
    stays = PRESENT & torch.cat([PRESENT[1:], PRESENT[-1:]])
    rollout.ages[1:] *= stays
    rollout.ages[0] *= PRESENT[0]
    rollout.terminated[:] |= ~stays
    rollout.truncated[:] &= stays
    return rollout


def alone(packed, column):
    """A column's played steps as an ordinary rollout."""
    cut = T - LENGTHS[column]

    def own(named):
        return {name: block[: len(block) - cut, [column]] for name, block in named.items()}

    return replace(packed, frames=own(packed.frames), padding=NO_PADDING, **own(packed.blocks))


def test_packing_keeps_the_played_steps_in_order_and_the_state_after_the_last():
    rollout = with_absences()
    packed = pack(rollout, PRESENT)
    assert packed.padding.lengths.tolist() == LENGTHS
    for column, states in {0: [0, 1, 2, 3, 4, 5, 6], 1: [0, 1, 4, 5], 2: [3, 4, 5, 6]}.items():
        own, rows = alone(packed, column), [0, 1, *(state + STACK - 1 for state in states)]
        assert torch.equal(own.frames["image"][:, 0], rollout.frames["image"][rows, column])
        assert torch.equal(own.values[:, 0], rollout.values[states, column])
        assert torch.equal(own.rewards[:, 0], rollout.rewards[states[:-1], column])
    assert pack(rollout, torch.ones(T, N, dtype=torch.bool)) is rollout
    assert pack(rollout, PRESENT[:2]).rewards.shape == (2, N)


def test_a_running_return_waits_while_its_agent_is_absent():
    scaler = RewardScaler(discount=0.5)
    scaler(torch.tensor([[2.0, 4, 9], [2, 9, 9]]), padding=TrailingPadding(torch.tensor([2, 1, 0]), 2))
    assert scaler.returns.tolist() == [3, 4, 0]
    assert (scaler.moments.count, scaler.moments.mean.item()) == (3, 3)  # of 2, 3 and 4


def test_advantages_are_those_of_each_column_alone_standardized_over_the_played_steps():
    def targets(rollout, **settings):
        rewards = rollout.rewards
        return two_stream_gae(rollout, rewards, rewards.abs(), section(PPOSettings, settings), Peers())

    packed = pack(with_absences(), PRESENT)
    expected = [targets(alone(packed, column)) for column in range(3)]
    found, all_played = targets(packed, normalize_advantages=True), torch.cat([each[0] for each in expected])
    for column, own in enumerate(expected):
        standardized = (own.advantages - all_played.mean()) / all_played.std(correction=0)
        torch.testing.assert_close(found.advantages[: LENGTHS[column], [column]], standardized)
        torch.testing.assert_close(found.returns[: LENGTHS[column], [column]], own.returns)


@pytest.mark.parametrize("microbatch", [6, 12, 1000])
def test_a_recurrent_loss_weighs_each_played_step_alike(microbatch):
    def gradient(rollout, executor, weight=1.0):
        dataset = Dataset(
            on_device := DeviceRollout(rollout, executor),
            rollout.log_probs,
            rollout.rewards,
            rollout.values[1:],
        )
        samples = rollout.padding.columns(on_device.samples(), whole_sequences=True)
        executor.backward(
            lambda part: ppo_loss(policy, dataset[part], settings),
            policy,
            samples,
            weight,
            True,
            rollout.padding,
        )
        return [parameter.grad.clone() for parameter in policy.parameters()]

    policy, settings = make_policy(recurrent=True), section(PPOSettings, {})
    found = gradient(packed := pack(with_absences(recurrent=True), PRESENT), on_cpu(microbatch))
    policy.zero_grad()
    for column in range(3):
        expected = gradient(alone(packed, column), on_cpu(1000), LENGTHS[column] / sum(LENGTHS))
    torch.testing.assert_close(found, expected)


def test_a_pass_takes_each_played_step_once_in_minibatches_of_even_size():
    padding = TrailingPadding(torch.tensor(LENGTHS), max(LENGTHS))
    minibatches = shuffled_minibatches(T, N, 11, False, torch.Generator().manual_seed(0), padding)
    assert [each.shape for each in minibatches] == [(1, 6), (1, 6)]
    assert sorted(torch.cat(minibatches, 1)[0].tolist()) == [0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 16, 20]


@pytest.mark.parametrize(
    ("kind", "recurrent", "bonus"),
    [
        (PPOAgent, True, True),
        (PPOAgent, False, LifelongCounts),
        (A2CAgent, True, partial(SNDBonus, convolutions=False)),
        (A2CAgent, False, partial(E3BRNDBonus, convolutions=False)),
    ],
)
def test_what_the_padding_holds_changes_no_bit_of_an_update(kind, recurrent, bonus):
    def learn(rollout):
        on = dict.fromkeys(["scale_rewards", "normalize_advantages", "center_bonus", "lag_correction"], True)
        build = bonus is True or (lambda spec: bonus(replace(spec, bonus_size=8)))
        agent = make_agent(recurrent, build, kind=kind, batch_size=12, bonus_limit=1.1, **on)
        if bonus is not True:
            agent.intrinsic.score = partial(score_by_column, build(replace(SPEC, num_envs=1)))
        return update(agent, rollout), agent.state.state_dict()

    packed, other = pack(with_absences(recurrent), PRESENT), make_rollout(recurrent, seed=2)
    expected = learn(packed)
    for name, block in (packed.blocks | packed.frames).items():
        for column, length in enumerate(LENGTHS):
            first = length + len(block) - T if length else 0
            block[first:, column] = (other.blocks | other.frames)[name][first:, column]
    torch.testing.assert_close(learn(packed), expected, atol=0, rtol=0)


def test_an_episodic_bonus_scores_each_column_as_if_alone_from_one_rollout_to_the_next():
    def counts(envs):
        return CountBonus(replace(SPEC, shapes={"vector": (2,)}, num_envs=envs), window=16)

    bonus, single, oracles = counts(N), counts(1), [counts(1) for _ in range(3)]
    for seed in (1, 2):
        rollout = with_absences(seed=seed)
        rollout.ages[0, :2] = seed - 1  # these two episodes go on in the second rollout
        rollout = pack(replace(rollout, frames={"vector": 0 * rollout.frames["vector"]}), PRESENT)
        rewards = score_by_column(single, bonus, DeviceRollout(rollout, on_cpu(1000)), {})
        for column, oracle in enumerate(oracles):
            expected = score_rollout(oracle, DeviceRollout(alone(rollout, column), on_cpu(1000)), {})
            assert torch.equal(rewards[: LENGTHS[column], [column]], expected)
    assert bonus.lengths.tolist() == [*(oracle.lengths.item() for oracle in oracles), 0]


def test_a_lifelong_bonus_counts_the_played_steps_and_recalls_what_it_kept_for_them():
    class Keeps(LifelongCounts):
        def rewards(self, transitions):
            transitions.keep("actions", transitions.actions)
            return super().rewards(transitions)

    bonus, single, kept = Keeps(SPEC, bits=4), Keeps(replace(SPEC, num_envs=1), bits=4), {}
    packed = pack(with_absences(), PRESENT)
    for _ in range(2):
        score_by_column(single, bonus, DeviceRollout(packed, on_cpu(1000)), kept)
    assert bonus.counts.sum() == 2 * sum(LENGTHS)
    assert torch.equal(packed.padding.drop(kept["actions"]), packed.padding.drop(packed.actions))
