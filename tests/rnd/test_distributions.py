import pytest
import torch
from torch import distributions
from torch.testing import assert_close

from rnd.networks.distributions import Categorical, Gaussian, MultiCategorical
from rnd.networks.q_network import epsilon_greedy

DRAWS = (torch.arange(1000) + 0.5) / 1000
EXTREME_DRAWS = torch.tensor([0, 1 - 2**-24])


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("counts", [(5,), (3, 1, 6)])
def test_choices_agree_with_torch_distributions(counts, masked):
    torch.manual_seed(0)
    logits = torch.randn(4, 7, sum(counts), requires_grad=True)
    allowed = torch.cat([torch.rand(4, 7, count).argsort() <= count // 2 for count in counts], -1)
    allowed |= not masked
    ours = MultiCategorical(counts, masked) if counts[1:] else Categorical(counts[0], masked)
    theirs = [
        distributions.Categorical(logits=part) for part in logits.where(allowed, -torch.inf).split(counts, -1)
    ]
    actions = torch.stack([each.sample() for each in theirs], -1)
    pi = ours(logits, allowed if masked else None)

    found = ours.log_prob(pi, actions.squeeze(-1)), ours.entropy(pi)
    expected = (
        sum(each.log_prob(own) for each, own in zip(theirs, actions.unbind(-1), strict=True)),
        sum(each.entropy() for each in theirs),
    )
    assert_close(found, expected)
    assert_close(ours.mode(pi), torch.stack([each.mode for each in theirs], -1).squeeze(-1))
    (gradient,) = torch.autograd.grad(sum(found).sum(), logits)
    assert gradient.isfinite().all()
    assert gradient.any()
    assert not gradient[~allowed].any()


def test_the_gaussian_agrees_with_torch_distributions():
    torch.manual_seed(0)
    ours, means, actions = Gaussian(3), torch.randn(4, 7, 3), torch.randn(4, 7, 3)
    ours.log_std.data = torch.tensor([-1.0, 0.0, 0.7])
    pi, theirs = ours(means), distributions.Normal(means, ours.log_std.exp())
    assert_close(ours.log_prob(pi, actions), theirs.log_prob(actions).sum(-1))
    assert_close(ours.entropy(pi), theirs.entropy().sum(-1))
    assert_close(ours.mode(pi), means)
    draws = torch.rand(4, 7, 3)
    assert_close(theirs.cdf(ours.sample(pi, draws)), draws)
    assert ours.sample(pi[0, :2], EXTREME_DRAWS.unsqueeze(1)).isfinite().all()


def test_actions_follow_their_probabilities():
    logits = torch.tensor([0.1, 0.0, 0.6, 0.3, 0.8, 0.2]).log().expand(1000, 6)
    assert Categorical(4).sample(logits[:, :4], DRAWS).bincount().tolist() == [100, 0, 600, 300]
    both = MultiCategorical([4, 2])
    first, second = both.sample(both(logits), torch.stack([DRAWS, DRAWS.flip(0)], -1)).unbind(-1)
    assert (first.bincount().tolist(), second.bincount().tolist()) == ([100, 0, 600, 300], [800, 200])


@pytest.mark.parametrize("draw", EXTREME_DRAWS)
def test_no_rounding_lets_a_masked_action_through(draw):
    torch.manual_seed(0)
    logits, allowed = torch.randn(2000, 40), torch.rand(2000, 40).argsort() < 25
    one, two = Categorical(40, masked=True), MultiCategorical([18, 22], masked=True)
    assert allowed.gather(1, one.sample(one(logits, allowed), draw.expand(2000)).unsqueeze(1)).all()
    assert allowed.gather(
        1, two.sample(two(logits, allowed), draw.expand(2000, 2)) + torch.tensor([0, 18])
    ).all()


def test_epsilon_greedy_explores_the_allowed_actions_evenly():
    allowed = torch.tensor([False, True, False, True, False]).expand(1000, 5)
    actions = epsilon_greedy(torch.full((1000,), 3), torch.tensor(0.2), DRAWS, allowed)
    assert actions.bincount().tolist() == [0, 100, 0, 900]
