"""The rewards and losses of the bonuses beside RND, against hand-worked values and slow, obvious versions."""

import copy
import math
from dataclasses import replace

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import rnd
from examples.rare_changes import RareChanges
from rnd.bonus import CountBonus, E3BBonus, E3BRNDBonus, ICMBonus, NovelDBonus, SNDBonus, snd
from rnd.bonus.intrinsic import raw_rewards, score_episode
from rnd.execution.device_rollout import DeviceRollout
from rnd.rollout import Steps
from tests.rnd.builders import ACTIONS, STACK, N, T, make_agent, make_rollout, next_frames, on_cpu
from tests.rnd.builders import SPEC as LARGE_SPEC

SPEC = replace(LARGE_SPEC, bonus_size=8)
FAMILY = [CountBonus, E3BBonus, E3BRNDBonus, ICMBonus, NovelDBonus, SNDBonus]


def transitions_of(rollout):
    on_device = DeviceRollout(rollout, on_cpu(7))
    return rnd.Transitions(on_device, on_device.samples(), {})


def two_rollouts():
    """The second goes on from the first. Every episode starts within them, and frames repeat often."""
    first, second = make_rollout(seed=1), make_rollout(seed=2)
    palette = {name: part[0, :3].clone() for name, part in first.frames.items()}
    first.ages[0] = 0
    for rollout in (first, second):
        picks = torch.randint(3, (STACK + T, N))
        rollout.frames.update({name: part[picks] for name, part in palette.items()})
    second.ages[0] = first.ages[-1]
    for name, part in second.frames.items():
        part[STACK - 1] = first.frames[name][-1]
    return first, second


def by_episode(rollouts, reward):
    """[2 T, N] of reward(the episode's frames up to s', the action), and 0 where a reset gave s'."""
    expected = torch.zeros(len(rollouts) * T, N)
    for env in range(N):
        for number, rollout in enumerate(rollouts):
            for step in range(T):
                before, after = (
                    {name: part[STACK - 1 + step + ahead, env][None] for name, part in rollout.frames.items()}
                    for ahead in (0, 1)
                )
                if rollout.ages[step, env] == 0:
                    episode = [before]
                episode.append(after)
                if not rollout.ends[step, env]:
                    with torch.no_grad():
                        expected[number * T + step, env] = reward(episode, rollout.actions[step, env])
    assert (expected > 0).sum() > N
    return expected


def assert_rewards(bonus, reward):
    rollouts = two_rollouts()
    bonus.update_statistics(next_frames(rollouts[0]))
    actual = torch.cat([raw_rewards(bonus, transitions_of(rollout)) for rollout in rollouts])
    assert_close(actual, by_episode(rollouts, reward), rtol=2e-3, atol=1e-5)


def visits(episode):
    return sum(torch.equal(frame["vector"], episode[-1]["vector"]) for frame in episode)


def elliptical(bonus, episode):
    *seen, new = (bonus.embed(frame)[0].double() for frame in episode)
    covariance = 0.1 * torch.eye(len(new)) + sum(torch.outer(f, f) for f in seen)
    return new @ torch.linalg.inv(covariance) @ new


def test_count_pays_by_the_visits_of_this_episode():
    assert_rewards(CountBonus(SPEC), lambda episode, _: visits(episode) ** -0.5)


def counts_of(states, part="vector", std=1.0, **options):
    bonus = CountBonus(rnd.Spec({part: tuple(states.shape[1:])}, 2), **options)
    bonus.update_statistics({"vector": std * torch.tensor([[-1.0], [1.0]])})
    rewards = score_episode(bonus, {part: states}, torch.zeros(len(states) - 1, dtype=torch.int64))
    return rewards.pow(-2).round().tolist()


@pytest.mark.parametrize(
    ("states", "options", "expected"),
    [
        ([0, 1, -0.0, 2, 1, 0], {}, [1, 2, 1, 2, 3]),
        ([100, 101, 100], {"std": 50}, [1, 2]),  # whole numbers are exact at any scale
        ([0.1, 0.4, 0.6, -0.1], {}, [2, 1, 1]),  # cells half a deviation wide
        ([0.001, 0.003, 0.006], {"std": 0.01}, [2, 1]),
        ([0, 1, 2, 0, 0, 0, 0], {"window": 3}, [1, 1, 1, 2, 3, 3]),
    ],
)
def test_counts_by_hand(states, options, expected):
    assert counts_of(torch.tensor(states).float().view(-1, 1), **options) == expected


def test_an_images_cell_ignores_a_pixel_and_notices_a_sprite():
    images = torch.full((3, 1, 84, 84), 8, dtype=torch.uint8)
    images[1, 0, 5, 5], images[2, 0, 80:, 80:] = 255, 255
    assert counts_of(images, "image") == [2, 1]


def test_noveld_pays_for_a_gain_in_novelty_at_a_first_visit():
    bonus = NovelDBonus(SPEC)

    def novelty(frame):
        inputs, _ = bonus.rnd._inputs(frame)
        return torch.dist(bonus.rnd.predictor(inputs), bonus.rnd.target(inputs))

    assert_rewards(
        bonus,
        lambda episode, _: max(novelty(episode[-1]) - 0.5 * novelty(episode[-2]), 0) * (visits(episode) == 1),
    )


def test_e3b_matches_the_explicit_inverse():
    bonus = E3BBonus(SPEC, size=5)
    assert_rewards(bonus, lambda episode, _: elliptical(bonus, episode))


def test_e3b_stays_exact_through_a_long_episode_in_few_states():
    bonus, states = E3BBonus(rnd.Spec({"vector": (1,)}, 2, bonus_size=8)), torch.arange(20_001) % 2.0
    rewards = score_episode(
        bonus, {"vector": states.view(-1, 1) - 0.5}, torch.zeros(20_000, dtype=torch.int64)
    )
    assert rewards[-1].item() == pytest.approx(1 / 10_000, rel=1e-3)


def test_e3b_rnd_is_the_product():
    bonus = E3BRNDBonus(SPEC, size=5)
    assert_rewards(bonus, lambda episode, _: elliptical(bonus.e3b, episode) * bonus.rnd(episode[-1]))


def test_icm_pays_half_the_forward_models_squared_error():
    bonus = ICMBonus(SPEC, size=5)

    def reward(episode, action):
        before, after = bonus.embed(episode[-2])[0], bonus.embed(episode[-1])[0]
        return (
            torch.dist(bonus.forward_model(torch.cat([before, torch.eye(ACTIONS)[action]])), after) ** 2 / 2
        )

    assert_rewards(bonus, reward)


@pytest.mark.parametrize("kind", ["discrete", "components", "continuous"])
def test_the_inverse_loss_is_of_the_actions_between_frames_of_one_episode(kind):
    changes, actions = {
        "discrete": ({}, torch.randint(ACTIONS, (T, N))),
        "components": ({"components": (2, 3)}, torch.randint(2, (T, N, 2))),
        "continuous": ({"continuous": True}, torch.randn(T, N, ACTIONS)),
    }[kind]
    bonus, rollout = ICMBonus(replace(SPEC, **changes), size=5), make_rollout(actions=actions)
    batch, taken = transitions_of(rollout).select(torch.arange(T * N)), actions.flatten(0, 1)
    embeddings = [bonus.embed(batch.observations), bonus.embed(batch.next_observations)]
    outputs = bonus.embed.head(torch.cat(embeddings, dim=1))
    if kind == "continuous":
        errors = functional.mse_loss(outputs, taken, reduction="none").mean(1)
    else:
        pairs = zip(outputs.split([2, 3], 1), taken.T, strict=True) if changes else [(outputs, taken)]
        errors = sum(functional.cross_entropy(*pair, reduction="none") for pair in pairs)
    losses = bonus.losses(batch)
    assert_close(losses["inverse"], 0.8 * errors[~rollout.ends.flatten()].sum() / (T * N))
    assert_close(losses["forward"], 0.2 * raw_rewards(bonus, transitions_of(rollout)).mean())
    losses["forward"].backward()
    assert all(weight.grad is None for weight in bonus.embed.parameters())


def test_snd_pays_a_quarter_of_the_error_and_the_trainer_does_not_scale_it():
    agent, rollout = make_agent(bonus=lambda _: SNDBonus(SPEC)), make_rollout()
    bonus, on_device = agent.intrinsic.bonus, DeviceRollout(rollout, agent.executor)
    scored = agent.intrinsic.rewards(on_device)
    frames = {name: part.float() for name, part in next_frames(rollout).items()}
    inputs = {name: ((x - x.mean(0)) / x.std(0, correction=0)).clamp(-1, 1) for name, x in frames.items()}
    errors = (bonus.predictor(inputs) - bonus.target(inputs)).square().mean(1).view(T, N)
    assert_close(scored.rewards, (errors / 4).clamp(0, 1))
    assert_close(agent.intrinsic.replayed_rewards(on_device, 0, None).rewards, scored.rewards)


def test_snds_target_learns_distances_of_0_and_1_and_nothing_from_the_predictor(monkeypatch):
    monkeypatch.setattr(snd, "_augment", lambda part: part)
    bonus, batch = SNDBonus(SPEC), transitions_of(make_rollout()).select(torch.arange(4))
    losses, z = bonus.losses(batch), bonus.target(bonus._inputs(batch))
    assert_close(losses["target"], sum((1 - (z[a] - z[a + 2]).square().mean()) ** 2 for a in (0, 1)) / 4)
    losses["predictor"].backward()
    assert all(weight.grad is None for weight in bonus.target.parameters())


@pytest.mark.parametrize("shape", [(400, 50), (400, 2, 48, 32)])
def test_snds_augmentation_erases_a_tenth_of_half_the_samples(shape):
    torch.manual_seed(0)
    augmented = snd._augment(torch.ones(shape))
    erased = augmented < 0.5
    assert erased.float().mean() == pytest.approx(0.05, abs=0.01)
    assert erased.flatten(1).any(1).float().mean() == pytest.approx(0.47, abs=0.08)
    assert (augmented - 1.0 * ~erased).abs().max() == pytest.approx(0.2, abs=0.001)
    if len(shape) == 4:  # in tiles, so a pixel mostly shares its neighbor's fate
        assert (erased[..., 1:] & erased[..., :-1]).sum() > 0.6 * erased.sum()


@pytest.mark.parametrize("kind", FAMILY)
def test_a_saved_bonus_goes_on_in_mid_episode(kind):
    (first, second), bonus, twin = two_rollouts(), kind(SPEC), kind(SPEC)
    raw_rewards(bonus, transitions_of(first))
    twin.load_state_dict(state := copy.deepcopy(bonus.state_dict()))
    kind(replace(SPEC, num_envs=1)).load_state_dict(state)
    ours, theirs = (raw_rewards(own, transitions_of(second)) for own in (twin, bonus))
    assert torch.equal(ours, theirs)


def test_scaling_a_replayed_batch_changes_nothing():
    bonus = rnd.RNDBonus((2,), features=4, discount=0)
    bonus.scale(torch.tensor([[1.0, 5.0]]))  # a deviation of 2
    before = copy.deepcopy(bonus.state_dict())
    assert bonus.scale([3.0, 8.0, 1.0], update=False).tolist() == [1.5, 4, 0.5]
    assert_close(bonus.state_dict(), before)


def test_snds_convolutions_begin_orthogonal_with_a_gain_of_root_2_and_no_bias():
    bonus = SNDBonus(rnd.Spec({"image": (1, 16, 16)}, 2, bonus_size=4))
    layers = [module for module in bonus.modules() if isinstance(module, torch.nn.Conv2d)]
    assert len(layers) == 8
    for layer in layers:
        assert torch.linalg.svdvals(layer.weight.flatten(1)).tolist() == pytest.approx(
            [2**0.5] * min(layer.weight.flatten(1).shape), rel=1e-4
        )
        assert not layer.bias.any()


def test_the_example_pays_for_the_first_change_of_a_pixel_by_how_few_episodes_changed_it():
    """One environment sees two pixels. The left changes in every episode, and the right in the third."""
    pixels = [[0, 0], [1, 0], [0, 0], [1, 0], [0, 0], [1, 0], [1, 1], [0, 0]]
    rollout = Steps(
        frames={"image": torch.tensor(pixels, dtype=torch.uint8).view(8, 1, 1, 1, 2)},
        ages=torch.tensor([0, 1, 0, 1, 0, 1, 2, 3]).view(8, 1),
        hidden_states=torch.zeros(8, 1, 0),
        actions=torch.zeros(7, 1, dtype=torch.int64),
        rewards=torch.zeros(7, 1),
        terminated=torch.zeros(7, 1, dtype=torch.bool),
    )
    rewards = raw_rewards(RareChanges(rnd.Spec({"image": (1, 1, 2)}, 2)), transitions_of(rollout))
    assert rewards.flatten().tolist() == pytest.approx([0, 0, 0, 0, 0, math.log((1 + 3) / (1 + 1)), 0])
