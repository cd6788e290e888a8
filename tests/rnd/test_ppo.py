import copy
import dataclasses
import itertools
import math
import threading
import time

import pytest
import torch
from torch.testing import assert_close

from rnd.agents.actor_critic import two_stream_gae
from rnd.execution.device_rollout import DeviceRollout
from rnd.execution.executor import Loss
from rnd.peers import Peers
from rnd.rollout import gather, shuffled_minibatches, stack_indices
from tests.rnd.builders import STACK, N, T, applied_gradients, make_agent, make_rollout, on_cpu, update


def estimate(agent, rollout, intrinsic):
    return two_stream_gae(rollout, agent.extrinsic.rewards(rollout), intrinsic, agent.settings, Peers())


def gradients_by_name(agent):
    gradients = applied_gradients(agent)
    update(agent, make_rollout())
    sizes = [parameter.numel() for parameter in agent.state.parameters]
    named = [
        (name, weight) for name, weight in agent.state.modules.named_parameters() if weight.requires_grad
    ]
    return {
        name: part.view_as(weight)
        for (name, weight), part in zip(named, gradients[0].split(sizes), strict=True)
    }


def obvious_loss(policy, bonus, rollout):
    """The paper's loss under the builders' settings, one sample at a time."""
    after = {name: part[STACK:] for name, part in rollout.frames.items()}
    bonus.update_statistics(after)
    bonuses = bonus.scale(bonus(after))
    terms = dict.fromkeys(["loss/policy", "loss/value_ext", "loss/value_int", "policy/entropy"], 0)
    for n in range(N):
        ext, intrinsic, advantages = 0, 0, {}
        for t in reversed(range(T)):
            now, then, reward = (
                rollout.values[t, n],
                rollout.values[t + 1, n],
                rollout.rewards[t, n].clamp(-1, 1),
            )
            if rollout.terminated[t, n]:
                ext = reward - now[0]
            elif rollout.truncated[t, n]:
                ext = reward + 0.9 * rollout.final_values[t, n] - now[0]
            else:
                ext = reward + 0.9 * then[0] - now[0] + 0.9 * 0.7 * ext
            intrinsic = bonuses[t, n] + 0.8 * then[1] - now[1] + 0.8 * 0.7 * intrinsic
            advantages[t] = ext, intrinsic
        memory = rollout.hidden_states[0, n][None]
        for t in range(T):
            age, (ext, intrinsic) = int(rollout.ages[t, n]), advantages[t]
            rows = [STACK - 1 + t - min(back, age) for back in reversed(range(STACK))]
            stacks = {name: part[rows, n][None, None] for name, part in rollout.frames.items()}
            log_probs, values, memory = policy(stacks, torch.tensor([[age == 0]]), memory)
            ratio = (log_probs[0, 0, rollout.actions[t, n]] - rollout.log_probs[t, n]).exp()
            advantage = 2 * ext + 0.5 * intrinsic
            terms["loss/policy"] -= min(ratio * advantage, ratio.clamp(0.9, 1.1) * advantage) / (T * N)
            terms["loss/value_ext"] += (values[0, 0, 0] - ext - rollout.values[t, n, 0]) ** 2 / (2 * T * N)
            terms["loss/value_int"] += (values[0, 0, 1] - intrinsic - rollout.values[t, n, 1]) ** 2 / (
                2 * T * N
            )
            terms["policy/entropy"] += torch.distributions.Categorical(logits=log_probs[0, 0]).entropy() / (
                T * N
            )
    terms["loss/predictor"] = bonus.loss(after)
    return sum(value * (-0.05 if "entropy" in name else 1) for name, value in terms.items()), terms


@pytest.mark.parametrize("microbatch_size", [5, 1000])
@pytest.mark.parametrize("recurrent", [False, True])
def test_losses_and_gradient_equal_the_obvious_ones_whole_or_in_microbatches(recurrent, microbatch_size):
    agent = make_agent(recurrent, executor=on_cpu(microbatch_size))
    rollout, twin = make_rollout(recurrent), copy.deepcopy(agent.state.modules)
    loss, terms = obvious_loss(twin["policy"], twin["bonus"], rollout)
    expected = torch.autograd.grad(loss, [each for each in twin.parameters() if each.requires_grad])

    gradients = applied_gradients(agent)
    metrics = update(agent, rollout)

    assert 0 < metrics["policy/clip_fraction"] < 1
    assert {name: metrics[name] for name in terms} == pytest.approx(
        {k: v.item() for k, v in terms.items()}, 1e-4
    )
    assert_close(gradients, [torch.cat([each.flatten() for each in expected])], atol=1e-5, rtol=1e-4)
    assert metrics["gradient_norm"] == pytest.approx(gradients[0].norm().item(), 1e-3)


@pytest.mark.parametrize("recurrent", [False, True])
def test_the_lag_correction_is_plain_ppo_on_fresh_numbers_times_a_capped_weight(recurrent):
    def first_step(rollout, corrected):
        agent = make_agent(recurrent, executor=on_cpu(5), lag_correction=corrected)
        return update(agent, rollout)

    stale = make_rollout(recurrent)
    stacks = gather(stale.frames, stack_indices(stale.ages, STACK))
    with torch.no_grad():
        log_probs, values, _ = make_agent(recurrent).policy(stacks, stale.ages == 0, stale.hidden_states[0])
    taken = log_probs[:-1].gather(-1, stale.actions[..., None])[..., 0]
    plain = first_step(dataclasses.replace(stale, values=values, log_probs=taken), corrected=False)

    for ratio, weight in [(0.5, 0.5), (5.0, 2.0)]:
        metrics = first_step(dataclasses.replace(stale, log_probs=taken - math.log(ratio)), corrected=True)
        assert metrics["policy/clip_fraction"] == 0
        assert metrics["loss/policy"] == pytest.approx(weight * plain["loss/policy"], rel=1e-4)
        assert metrics["loss/value_ext"] == pytest.approx(plain["loss/value_ext"], rel=1e-4)


@pytest.mark.parametrize("recurrent", [False, True])
def test_microbatches_side_by_side_give_the_same_bits_as_one_by_one(recurrent):
    def learn(threads):
        agent = make_agent(recurrent, executor=on_cpu(5, threads), lag_correction=True)
        gradients, names = applied_gradients(agent), set()

        def dawdle(*_):
            names.add(threading.current_thread().name)
            time.sleep(next(delays))

        agent.policy.register_forward_hook(dawdle)
        return update(agent, make_rollout(recurrent)), gradients[0].tolist(), len(names)

    delays = itertools.cycle([0.05, 0.02, 0])  # so that the pieces finish out of order
    assert learn(3) == (*learn(1)[:2], 3)


def test_every_applied_gradient_is_clipped():
    agent = make_agent(clip_grad_norm=0.001, batch_size=8, ppo_passes=2)
    gradients = applied_gradients(agent)
    update(agent, make_rollout())
    assert len(gradients) == 6
    assert all(0.00099 < gradient.double().norm() <= 0.001 * (1 + 1e-6) for gradient in gradients)


@pytest.mark.parametrize(
    ("end", "bootstrap", "target"),
    [("truncated", True, 10), ("terminated", True, 1), ("truncated", False, 1)],
)
def test_an_episodes_end_cuts_the_extrinsic_stream_only(end, bootstrap, target):
    ends = {name: torch.full((T, N), name == end) for name in ("terminated", "truncated")}
    rollout = make_rollout(rewards=torch.ones(T, N), final_values=torch.full((T, N), 10.0), **ends)
    agent = make_agent(bootstrap_time_limit=bootstrap, ppo_adv_lambda=1.0)
    returns = estimate(
        agent, dataclasses.replace(rollout, values=torch.zeros(T + 1, N, 2)), torch.ones(T, N)
    ).returns
    assert_close(returns[..., 0], torch.full((T, N), float(target)))
    assert_close(returns[-3:, 0, 1], torch.tensor([2.44, 1.8, 1.0]))


@pytest.mark.parametrize(("clip", "seen"), [(True, [0.1, -0.01, 1, 1]), (False, [0.1, -0.01, 100, 300])])
def test_rewards_are_clipped_not_signed(clip, seen):
    rollout = make_rollout(rewards=torch.tensor([0.1, -0.01, 100, 300]).expand(T, N))
    agent = make_agent(clip_rewards=clip, ext_reward_discount=0.0)
    returns = estimate(
        agent, dataclasses.replace(rollout, values=torch.zeros(T + 1, N, 2)), torch.zeros(T, N)
    ).returns
    assert returns[0, :, 0].tolist() == pytest.approx(seen)


def test_scaled_rewards_teach_the_same_in_any_unit():
    def advantages(unit):
        rollout = make_rollout()
        rollout = dataclasses.replace(rollout, rewards=unit * rollout.rewards)
        return estimate(make_agent(clip_rewards=False, scale_rewards=True), rollout, torch.ones(T, N))[:2]

    assert_close(advantages(1000.0), advantages(0.001))


def test_normalized_advantages_are_standard():
    rollout = make_rollout()
    advantages, *_ = estimate(make_agent(normalize_advantages=True), rollout, torch.ones(T, N))
    assert (advantages.mean().item(), advantages.std(correction=0).item()) == pytest.approx((0, 1), abs=1e-6)


@pytest.mark.parametrize(("ext_coeff", "same"), [(0.0, True), (2.0, False)])
def test_without_extrinsic_weight_the_games_rewards_reach_no_gradient(ext_coeff, same):
    def gradient(reward):
        agent = make_agent(ext_coeff=ext_coeff)
        gradients = applied_gradients(agent)
        update(agent, make_rollout(rewards=torch.full((T, N), reward)))
        return gradients[0]

    assert torch.equal(gradient(1.0), gradient(-1.0)) == same


def test_without_a_bonus_there_is_no_trace_of_it():
    agent = make_agent(bonus=False)
    assert not gradients_by_name(agent)["policy.value_head.weight"][1].any()
    assert not [
        name for name in [*update(agent, make_rollout()), *agent.state.state_dict()] if "bonus" in name
    ]


@pytest.mark.parametrize(("limit", "highest"), [(None, 500), (20, 20)])
def test_the_limit_caps_a_bonus_before_it_sets_the_scale(monkeypatch, limit, highest):
    raw = torch.full((T, N), 0.01)
    raw[2, 1] = 5
    agent = make_agent(bonus_limit=limit)
    monkeypatch.setattr(agent.intrinsic.bonus, "rewards", lambda _: raw)
    scored = agent.intrinsic.rewards(DeviceRollout(make_rollout(), agent.executor))
    capped = torch.ones(T, N)
    capped[2, 1] = highest
    assert_close(scored.rewards, make_agent().intrinsic.bonus.scale(capped))
    assert scored.metrics["bonus/raw"] == pytest.approx(raw.mean().item())


def test_centering_takes_the_rollouts_mean_off_the_scaled_bonus():
    plain, centered = (
        agent.intrinsic.rewards(DeviceRollout(make_rollout(), agent.executor))
        for agent in (make_agent(), make_agent(center_bonus=True))
    )
    assert_close(centered.rewards, plain.rewards - plain.metrics["bonus/scaled"])
    assert centered.metrics == plain.metrics


def test_the_value_weight_scales_the_value_heads_gradient_alone():
    full, half = (gradients_by_name(make_agent(value_coeff=coeff)) for coeff in (1.0, 0.5))
    assert_close(half["policy.value_head.weight"], full["policy.value_head.weight"] / 2)
    assert_close(half["policy.action_head.weight"], full["policy.action_head.weight"])


def test_the_bonus_sees_the_newest_frame_alone():
    def raw_bonus(changed_rows):
        rollout = make_rollout()
        rollout.frames["image"][changed_rows] = 0
        return update(make_agent(), rollout)["bonus/raw"]

    assert raw_bonus(slice(0, STACK)) == raw_bonus(slice(0, 0)) != raw_bonus(slice(STACK, STACK + 1))


def test_the_target_runs_once_a_sample_and_the_predictor_trains_on_its_share():
    agent = make_agent(rnd_update_proportion=0.25, batch_size=12, ppo_passes=3)
    target_rows, trained_rows = [], []
    agent.intrinsic.bonus.target.register_forward_hook(lambda _, __, out: target_rows.append(len(out)))
    agent.intrinsic.bonus.predictor.register_forward_hook(
        lambda _, __, out: trained_rows.append(len(out) * out.requires_grad)
    )
    update(agent, make_rollout())
    assert sum(target_rows) == T * N
    assert [rows for rows in trained_rows if rows] == [3] * 6


def test_a_restored_agent_continues_exactly():
    first, second = (make_agent(scale_rewards=True, batch_size=8) for _ in range(2))
    update(first, make_rollout())
    second.state.load_state_dict(copy.deepcopy(first.state.state_dict()))
    assert update(first, make_rollout(seed=2)) == update(second, make_rollout(seed=2))


@pytest.mark.parametrize("whole_sequences", [False, True])
def test_a_pass_visits_each_sample_once(whole_sequences):
    minibatches = shuffled_minibatches(T, N, 12, whole_sequences, torch.Generator().manual_seed(0))
    visited = torch.cat([each.flatten() for each in minibatches]).tolist()
    assert sorted(visited) == list(range(T * N)) != visited
    assert [each.shape for each in minibatches] == [(T, 2) if whole_sequences else (1, 12)] * 2
    assert all((each.diff(dim=0) == N).all() for each in minibatches)


@pytest.mark.parametrize("view", [lambda bias: bias, lambda bias: bias.view(1, 2)])
def test_weights_that_are_added_get_gradients_of_their_own(view):
    biases = torch.nn.ParameterList([torch.zeros(2), torch.zeros(2)])
    weights = torch.tensor([1.0, 2])
    on_cpu(1).backward(
        lambda _: Loss(((view(biases[0]) + view(biases[1])) * weights).sum(), {}),
        biases,
        torch.arange(3).view(1, 3),
        3,
    )
    assert [bias.grad.tolist() for bias in biases] == [[3, 6], [3, 6]]
