"""The seam between a bonus and the agents."""

import copy

import pytest
import torch
from torch.testing import assert_close

import rnd
from rnd.execution.device_rollout import DeviceRollout
from rnd.weights import flatten
from tests.extensions import Demanding, Nested, TrainedTarget
from tests.rnd.builders import SPEC, STACK, N, T, make_agent, make_rollout, next_frames, on_cpu, update


def without_dropout(spec):
    return Demanding(spec, dropout=0)


@pytest.mark.parametrize(("microbatch_size", "threads"), [(1000, 1), (5, 1), (5, 3)])
def test_a_loss_with_batch_statistics_gets_the_whole_minibatchs_gradient(microbatch_size, threads):
    agent, rollout = (
        make_agent(bonus=without_dropout, executor=on_cpu(microbatch_size, threads)),
        make_rollout(),
    )
    twin, on_device = copy.deepcopy(agent.intrinsic.bonus), DeviceRollout(rollout, agent.executor)
    sum(twin.losses(rnd.Transitions(on_device, torch.arange(T * N), {})).values()).backward()

    agent.intrinsic.backward(agent.intrinsic.rewards(on_device), torch.arange(T * N).view(1, -1))
    ours, expected = (
        [weight.grad for weight in bonus.parameters()] for bonus in (agent.intrinsic.bonus, twin)
    )
    assert_close(ours, expected)
    assert twin.target[0].weight.grad.any()


def test_what_requires_a_gradient_and_is_used_trains_and_nothing_else():
    agent = make_agent(bonus=Demanding)
    before = copy.deepcopy(bonus := agent.intrinsic.bonus)
    metrics = update(agent, make_rollout())
    changed = [
        name
        for name, layer in bonus.named_children()
        if not torch.equal(flatten(layer.parameters()), flatten(before.get_submodule(name).parameters()))
    ]
    assert changed == ["target", "predictor"]
    assert {"loss/error", "loss/spread"} <= metrics.keys()
    assert "loss/predictor" not in metrics
    assert bonus.target[1].num_batches_tracked == 1  # in its one loss, and not in the rewards


def test_rnds_target_trains_once_it_is_unfrozen():
    agent = make_agent(bonus=TrainedTarget)
    before = flatten(agent.intrinsic.bonus.target.parameters())
    update(agent, make_rollout())
    assert (flatten(agent.intrinsic.bonus.target.parameters()) != before).float().mean() > 0.5


def test_two_rnds_in_one_bonus_each_recall_their_own_targets():
    agent, rollout = make_agent(bonus=Nested), make_rollout()
    scored = agent.intrinsic.rewards(DeviceRollout(rollout, agent.executor))
    expected = [part.loss(next_frames(rollout)) for part in agent.intrinsic.bonus.parts]
    assert_close(list(agent.intrinsic.backward(scored, torch.arange(T * N).view(1, -1)).values()), expected)


def test_adams_moments_stay_with_their_parameters_when_a_layer_is_unfrozen():
    def frozen_target(spec):
        return rnd.RNDBonus(spec, features=8)

    before, after = make_agent(bonus=frozen_target), make_agent(bonus=TrainedTarget)
    update(before, make_rollout())
    after.state.load_state_dict(copy.deepcopy(before.state.state_dict()))

    def moments(agent, network):
        numbers = {parameter: number for number, parameter in enumerate(agent.state.parameters)}
        return agent.state.optimizer.state.get(
            numbers[getattr(agent.intrinsic.bonus, network).head[0].weight]
        )

    assert_close(moments(after, "predictor")["exp_avg"], moments(before, "predictor")["exp_avg"])
    assert moments(after, "target") is None


def test_a_subclass_does_not_inherit_a_promise():
    assert (rnd.RNDBonus.stateless_rewards, rnd.RNDBonus.independent_losses) == (True, True)
    assert (TrainedTarget.stateless_rewards, TrainedTarget.independent_losses) == (False, False)


def test_a_layer_that_was_put_in_eval_mode_stays_there():
    agent = make_agent(bonus=Demanding)
    agent.intrinsic.bonus.target.eval()
    update(agent, make_rollout())
    assert agent.intrinsic.bonus.target[1].num_batches_tracked == 0


def test_transitions_show_the_rollout_and_a_minibatch_its_rows():
    rollout = make_rollout()
    on_device = DeviceRollout(rollout, on_cpu(5, threads=2))
    whole = rnd.Transitions(on_device, on_device.samples(first_step=2), {}, first_step=2)
    assert torch.equal(whole.observations["image"], rollout.frames["image"][STACK + 1 : -1])
    assert torch.equal(whole.next_observations["vector"], rollout.frames["vector"][STACK + 2 :])
    assert torch.equal(whole.episode_ends, rollout.ends[2:])
    assert torch.equal(whole.episode_starts, rollout.ends[1:-1])
    assert torch.equal(whole.map(lambda batch: batch.actions), rollout.actions[2:])

    batch = whole.select(torch.tensor([3 * N + 1, 2 * N]))
    assert batch.recall("rewards") is None
    whole.keep("rewards", rollout.rewards[2:])
    assert torch.equal(batch.recall("rewards"), rollout.rewards[[3, 2], [1, 0]])


def test_the_limit_leaves_a_mostly_zero_bonus_alone(monkeypatch):
    agent, raw = make_agent(bonus_limit=20), torch.zeros(T, N)
    raw[2, 1] = 5
    monkeypatch.setattr(agent.intrinsic.bonus, "rewards", lambda _: raw)
    assert agent.intrinsic.rewards(DeviceRollout(make_rollout(), agent.executor)).rewards[2, 1] > 1


def test_the_state_of_single_environments_starts_afresh_under_another_number_of_them():
    trained, single = Demanding(SPEC), Demanding(rnd.Spec(SPEC.shapes, SPEC.actions, num_envs=1))
    trained.ages += 7
    trained.calls += 2
    single.load_state_dict(trained.state_dict())
    assert (single.ages.tolist(), single.calls.item()) == ([0], 2)
