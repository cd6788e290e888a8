import copy
import math
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from rnd.agents.a2c import A2CAgent
from rnd.networks.distributions import Categorical
from rnd.networks.policy import Prediction
from rnd.rollout import gather, stack_indices
from rnd.weights import flatten
from tests.rnd.builders import N, T, applied_gradients, make_agent, make_rollout, update


def make_a2c(recurrent=False, delayed=False, summed=False, **settings):
    return make_agent(recurrent, kind=partial(A2CAgent, delayed=delayed, summed=summed), **settings)


class Coin(nn.Module):
    """One weight: the first of two actions has the probability sigmoid(weight). All values are 0."""

    hidden_state_size = 0

    def __init__(self):
        super().__init__()
        self.weight, self.distribution = nn.Parameter(torch.zeros(())), Categorical(2)

    def forward(self, stacks, starts, memory):
        log_probs = nn.functional.logsigmoid(torch.stack([self.weight, -self.weight]))
        return Prediction(log_probs.expand(*starts.shape, 2), torch.zeros(*starts.shape, 2), memory)

    def update_statistics(self, frames):
        pass

    def pool_statistics(self, peers):
        pass


@pytest.mark.parametrize(
    ("delayed", "weights"),
    [
        (False, [1, 1.537883, 1.891569]),  # w + 2 sigmoid(-w)
        (True, [1, 2, 2.537883]),  # w + 2 sigmoid(-the w before)
    ],
)
def test_the_delayed_gradient_is_taken_at_the_weights_before_and_applied_to_the_newest(delayed, weights):
    """Every step takes the first action, for an advantage of 2, and plain descent has a rate of 1."""
    plain = {"bonus": False, "ext_reward_discount": 0.0, "ppo_entropy_coeff": 0.0}
    agent = make_a2c(policy=Coin(), delayed=delayed, **plain)
    descent = torch.optim.SGD(agent.state.parameters, lr=1.0)
    agent.state.optimizer.step = lambda _: (descent.step(), descent.zero_grad())
    actions, values = torch.zeros(T, N, dtype=torch.int64), torch.zeros(T + 1, N, 2)
    rollout = make_rollout(actions=actions, rewards=torch.ones(T, N), values=values)
    losses = [update(agent, rollout, 1.0)["loss/policy"]]
    for expected in weights:
        assert agent.policy.weight.item() == pytest.approx(expected, abs=1e-5)
        losses.append(update(agent, rollout, 1.0)["loss/policy"])
    assert (losses[1] == pytest.approx(2 * math.log(2))) == delayed


@pytest.mark.parametrize(("recurrent", "summed"), [(False, False), (True, True)])
def test_the_gradient_is_ppos_where_no_ratio_has_moved(recurrent, summed):
    ppo, a2c = make_agent(recurrent, lag_correction=True), make_a2c(recurrent, summed=summed)
    gradients, rollout = [applied_gradients(each) for each in (ppo, a2c)], make_rollout(recurrent)
    stacks = gather(rollout.frames, stack_indices(rollout.ages, rollout.stack))
    with torch.no_grad():
        log_probs, values, _ = ppo.policy(stacks, rollout.ages == 0, rollout.hidden_states[0])
    rollout.values[:], rollout.log_probs[:] = (
        values,
        ppo.policy.distribution.log_prob(log_probs[:-1], rollout.actions),
    )
    for agent in (ppo, a2c):
        update(agent, rollout)
    assert_close(gradients[1][0] / (T * N if summed else 1), gradients[0][0], atol=1e-5, rtol=1e-4)


def test_a_restored_agent_remembers_the_older_weights():
    first, second = (make_a2c(delayed=True, optimizer="rmsprop") for _ in range(2))
    for seed in (1, 2):
        update(first, make_rollout(seed=seed))
    second.state.load_state_dict(copy.deepcopy(first.state.state_dict()))
    assert update(first, make_rollout(seed=3)) == update(second, make_rollout(seed=3))
    assert torch.equal(flatten(first.state.parameters), flatten(second.state.parameters))
