import copy
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from rnd import losses
from rnd.agents.cloning import expert_examples
from rnd.agents.exploration import Exploration, ExplorationSettings, ladder
from rnd.agents.q_learning import QAgent, QSettings
from rnd.agents.train_state import Schedule
from rnd.bonus import RNDBonus
from rnd.networks.encoders import NatureEncoder
from rnd.networks.q_network import QNetwork, epsilon_greedy
from rnd.networks.trunk import TrunkSettings
from rnd.q_targets import n_step_returns, rescale, unrescale
from rnd.rollout import Batch
from rnd.training.runs.run import Run
from rnd.util.config.schema import Config
from tests.rnd.builders import (
    ACTIONS,
    HIDDEN,
    SHAPES,
    SPEC,
    STACK,
    N,
    T,
    applied_gradients,
    make_rollout,
    on_cpu,
    section,
)

TRANSITIONS = {"burn_in_steps": 0, "sequence_steps": 1, "return_steps": T, "huber_limit": 1.0}
SEQUENCES = {"burn_in_steps": 2, "sequence_steps": 3, "return_steps": 2, "huber_limit": None}


def make_q_agent(window, recurrent=False, exploration="epsilon", microbatch_size=1000):
    torch.manual_seed(0)
    trunk = TrunkSettings(HIDDEN, recurrent, "lstm")
    network = QNetwork(
        NatureEncoder(SPEC), ACTIONS, trunk, rescaled=recurrent, with_sigma=exploration != "epsilon"
    )
    network.stream_weights[:] = torch.tensor([2, 0.5])
    settings = section(QSettings, window | {"exploration": exploration, "target_every_steps": 1})
    agent = QAgent(network, RNDBonus(SHAPES, features=16), settings, on_cpu(microbatch_size))
    with torch.no_grad():
        for weight in agent.target.parameters():
            weight += 0.1 * torch.randn_like(weight)
    return agent


def make_batch(hidden_state_size):
    rollout = make_rollout()
    steps = {name: getattr(rollout, name) for name in ("frames", "ages", "actions", "rewards", "terminated")}
    assert rollout.truncated[2:].any()
    return Batch(
        **steps,
        hidden_states=torch.randn(1, N, hidden_state_size),
        is_step=~rollout.truncated,
        previous=torch.stack([torch.randint(ACTIONS, (T + 1, N)), torch.randn(T + 1, N)], dim=-1),
        weights=torch.rand(N),
    )


def test_the_rescaling_has_its_formula_and_inverts():
    assert rescale(torch.tensor([-8.0, 0, 3, 99])).tolist() == pytest.approx([-2.008, 0, 1.003, 9.099])
    values = torch.logspace(-6, 6, 50) * torch.tensor([[1], [-1]])
    assert_close(unrescale(rescale(values)), values, rtol=2e-6, atol=0)


def test_targets_by_hand_at_a_game_over_and_at_a_time_limit():
    """Three windows with the rewards 1, 2, 4, 8. After step 1, one goes on, one ends and one is cut off."""
    rewards = torch.tensor([1.0, 2, 4, 8]).view(4, 1, 1).expand(4, 3, 2)
    discounts, is_step = torch.full((4, 3, 2), 0.5), torch.ones(4, 3, dtype=torch.bool)
    discounts[1, 1, 0], is_step[2, 2] = 0, False
    returns = n_step_returns(rewards, discounts, is_step, steps=3)
    assert returns.reach.tolist() == [[3, 3, 2], [3, 3, 1]]
    targets = returns.targets(torch.full((2, 3, 2), 80.0), rescaled=False)
    assert targets[..., 0].tolist() == [[13, 2, 22], [16, 2, 42]]
    assert targets[..., 1].tolist() == [[13, 13, 22], [16, 16, 42]]
    assert returns.targets(torch.full((2, 3, 2), 8.08), rescaled=True)[0, 0, 0] == pytest.approx(
        14**0.5 - 0.987
    )


def test_the_losses_by_hand():
    errors = torch.tensor([0.5, -3.0])
    assert losses.huber(errors).tolist() == [0.125, 2.5]
    assert losses.huber(errors, None).tolist() == [0.125, 4.5]
    sigmas, errors = torch.ones(2, requires_grad=True), errors.requires_grad_()
    assert losses.sigma_error(sigmas, errors, squared=False).tolist() == [0.125, 1.5]
    assert losses.sigma_error(sigmas, errors, squared=True).tolist() == [0.28125, 7.5]
    losses.sigma_error(sigmas, errors, squared=True).sum().backward()
    assert (sigmas.grad.tolist(), errors.grad) == ([1.5, -2], None)


def obvious_loss(agent, batch):
    """Double Q-learning on one window and one state at a time. Returns the loss and the absolute errors."""
    settings, bonus, loss, errors = agent.settings, agent.intrinsic.bonus, 0, []
    online, first = agent.policy, settings.burn_in_steps
    h, inverse = (rescale, unrescale) if online.rescaled else (lambda x: x, lambda x: x)
    after = {name: part[STACK:] for name, part in batch.frames.items()}
    bonuses = bonus(after) / bonus.scaler.moments.variance.sqrt().float()

    def run(network, n):
        memory, outputs = batch.hidden_states[0, n][None], []
        for t in range(T + 1):
            age = int(batch.ages[t, n])
            rows = [STACK - 1 + t - min(back, age) for back in reversed(range(STACK))]
            stacks = {name: part[rows, n][None, None] for name, part in batch.frames.items()}
            memory = memory.detach() if t == first else memory
            streams, _, sigmas, memory = network(
                stacks, torch.tensor([[age == 0]]), memory, batch.previous[t, n][None, None]
            )
            outputs.append((streams[0, 0], sigmas[0, 0]))
        return outputs

    for n in range(N):
        ours, theirs = run(online, n), run(agent.target, n)
        for t in range(first, first + settings.sequence_steps):
            total, onward, end = torch.zeros(2), torch.ones(2), t
            while end < t + settings.return_steps and batch.is_step[end, n]:
                total = total + onward * torch.stack([batch.rewards[end, n].clamp(-1, 1), bonuses[end, n]])
                onward, end = onward * torch.tensor([0.9 * (not batch.terminated[end, n]), 0.8]), end + 1
            best = (inverse(ours[end][0]) @ online.stream_weights).argmax()
            error = (
                h(total + onward * inverse(theirs[end][0][best])).detach() - ours[t][0][batch.actions[t, n]]
            )
            term, combined = losses.huber(error, settings.huber_limit).sum(), error @ online.stream_weights
            if settings.exploration != "epsilon":
                term += losses.sigma_error(
                    ours[t][1][batch.actions[t, n]], combined, settings.exploration == "variance"
                )
            loss += term * batch.weights[n] * batch.is_step[t, n] / (N * settings.sequence_steps)
            errors.append(combined.abs().item())
    learned = {name: part[first : first + settings.sequence_steps] for name, part in after.items()}
    return loss + bonus.loss(learned), torch.tensor(errors).view(N, -1).T


@pytest.mark.parametrize("microbatch_size", [T + 1, 1000])
@pytest.mark.parametrize(
    ("window", "recurrent", "exploration"),
    [
        (TRANSITIONS, False, "td"),
        (TRANSITIONS, False, "variance"),
        (SEQUENCES, True, "epsilon"),
        (SEQUENCES, False, "epsilon"),
    ],
)
def test_gradient_and_errors_equal_the_obvious_ones(window, recurrent, exploration, microbatch_size):
    agent = make_q_agent(window, recurrent, exploration, microbatch_size)
    agent.intrinsic.bonus.scale(torch.rand(T, N))
    batch, twin = make_batch(agent.policy.hidden_state_size), copy.deepcopy(agent)
    loss, expected_errors = obvious_loss(twin, batch)
    expected = torch.cat([each.flatten() for each in torch.autograd.grad(loss, twin.state.parameters)])

    gradients = applied_gradients(agent)
    metrics, errors = agent.learn(batch, Schedule(1e-3, 1), torch.Generator())
    counted = batch.is_step[window["burn_in_steps"] :][: len(errors)]
    assert_close(gradients, [expected], atol=2e-5, rtol=1e-4)
    assert_close(errors[counted], expected_errors[counted], atol=1e-5, rtol=1e-4)
    terms = [value for name, value in metrics.items() if name.startswith("loss/")]
    assert sum(terms) == pytest.approx(loss.item(), rel=1e-4)


def test_the_burn_in_shapes_the_memory_but_carries_no_gradient():
    def learn(shift):
        agent, batch = make_q_agent(SEQUENCES, recurrent=True), make_batch(2 * HIDDEN)
        batch.ages[:] = 5
        batch.previous[:2, :, 1] += shift
        batch.previous.requires_grad_()
        agent.executor.__dict__["backward"] = backward
        return agent.learn(batch, Schedule(1e-3, 1), torch.Generator())[1], batch.previous.grad[..., 1]

    def backward(loss, network, samples, *_, **__):
        (result := loss(samples)).total.backward()
        return result

    (errors, gradient), (other_errors, _) = learn(0), learn(1)
    assert not torch.equal(errors, other_errors)
    assert gradient.any(dim=1).tolist() == [False, False, True, True, True, False, False]


def test_first_errors_come_from_the_actors_values():
    agent = make_q_agent(SEQUENCES)
    agent.policy.stream_weights[1] = 0
    terminated, truncated = torch.zeros(2, T, N, dtype=torch.bool)
    terminated[2] = True
    values = torch.full((T + 1, N, 2), 10.0)
    rollout = make_rollout(
        rewards=torch.ones(T, N), values=values, terminated=terminated, truncated=truncated
    )
    errors, _ = agent.observe(rollout, torch.full((T, N, 2), 4.0), Schedule(0.0, 0.5))
    # Targets of 1 + 0.9 + 8.1, of 1.9 and 1 before the game is over, and of 1 + 9 at the rollout's end.
    assert errors[:, 0].tolist() == pytest.approx([12, 4.2, 6, 12, 12, 12])


def test_epsilon_spreads_its_share_evenly_over_the_actions():
    draws = (torch.arange(1000) + 0.5) / 1000
    actions = epsilon_greedy(
        torch.full((1000,), 2), torch.tensor(0.2), draws, torch.ones(1000, 4, dtype=torch.bool)
    )
    assert actions.bincount().tolist() == [50, 50, 850, 50]
    assert (0.4 ** ladder(range(3), 3, 7)).tolist() == pytest.approx([0.4, 0.4**4.5, 0.4**8])
    assert ladder(range(2, 3), 3, 7).tolist() == [8]


def test_epsilon_is_1_until_learning_starts_and_then_falls_linearly():
    exploration, seen = Exploration(ExplorationSettings("epsilon", 100, 0.9, 0.1, 200, 0.1, None)), []
    for _ in range(5):
        seen.append(exploration.epsilon)
        exploration.count(100, 0)
    assert seen == pytest.approx([1, 0.9, 0.5, 0.1, 0.1])
    assert exploration.sigma_coeff == 0


def test_sigmas_weight_moves_toward_the_target_share_and_has_a_floor():
    exploration, seen = Exploration(ExplorationSettings("td", 5000, 1, 0.1, 200, 0.02, 0.1)), []
    for steps, non_greedy in [(5000, 4000), (1250, 0), (1250, 200), (5000, 600), (2500, 600), (2500, 0)]:
        exploration.count(steps, non_greedy)
        seen.append(exploration.sigma_coeff)
    assert seen == pytest.approx([0.02, 0.02, 0.03, 0.01, 0.01, 0.02])
    assert exploration.epsilon == 0


def test_the_logged_q_values_are_not_rescaled():
    agent = make_q_agent(SEQUENCES, recurrent=True)
    predict = agent._predict

    def predict_eight(*arguments):
        online, best = predict(*arguments)
        return online._replace(streams=online.streams * 0 + 2.008), best

    agent._predict = predict_eight
    metrics, _ = agent.learn(make_batch(agent.policy.hidden_state_size), Schedule(1e-3, 1), torch.Generator())
    assert metrics["value/mean_ext"] == pytest.approx(8)


@pytest.mark.parametrize(("spent", "weight"), [(0, 0.01), (0.075, 0.0025), (0.1, 0)])
def test_an_expert_adds_a_cross_entropy_on_the_values_that_fades(spent, weight):
    taught, plain, batch = make_q_agent(TRANSITIONS), make_q_agent(TRANSITIONS), make_batch(0)
    frames = {name: part[0, :1] for name, part in batch.frames.items()}
    taught.cloning.follow(expert_examples(frames, torch.tensor([1]), torch.tensor([0]), STACK))
    stacks = {name: part.expand(1, 1, STACK, *part.shape[1:]) for name, part in frames.items()}
    network = copy.deepcopy(plain.policy)
    values = network(stacks, torch.ones(1, 1, dtype=torch.bool), torch.zeros(1, 0), torch.zeros(1, 1, 2))
    loss = torch.nn.functional.cross_entropy(values.streams[0, ..., 0] / 0.05, torch.tensor([1]))
    expected = torch.autograd.grad(weight * loss, network.embedding.weight)[0]

    def gradient(agent):
        agent.state.step = lambda *_, **__: {}
        agent.learn(batch, Schedule(0.0, 0.5, spent), torch.Generator().manual_seed(0))
        return agent.policy.embedding.weight.grad

    assert_close(gradient(taught) - gradient(plain), expected, rtol=1e-3, atol=1e-6)
    assert bool(weight) == (expected.abs().max() > 1e-4)


@pytest.mark.parametrize(("spent", "discount"), [(0, 0.5), (0.125, 0.625), (0.5, 1), (0.9, 1)])
def test_the_discount_anneals_over_half_of_the_budget(spent, discount):
    config = Config(learning_rate=1e-3, int_coeff=0.5, ext_reward_discount=0.5, final_discount=1.0)
    schedule = Run.schedule(SimpleNamespace(config=config, last_update=40), round(40 * spent) + 1)

    def errors(first, schedule):
        agent = make_q_agent(TRANSITIONS | {"ext_reward_discount": first})
        replayed = agent.learn(make_batch(0), schedule, torch.Generator().manual_seed(0))[1]
        return replayed, agent.observe(make_rollout(), torch.zeros(T, N, 2), schedule)[0]

    assert_close(errors(0.5, schedule), errors(discount, Schedule(1e-3, 0.5)), rtol=0, atol=0)
