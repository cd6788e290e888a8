import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.nn import functional
from torch.testing import assert_close

import rnd
from rnd.environments.observations import MAX_CHANNELS
from rnd.networks.layers import SMALLEST_IMAGE


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_the_bonus_is_the_papers():
    bonus, frames = rnd.RNDBonus((84, 84)), torch.randint(256, (40, 84, 84), dtype=torch.uint8)
    bonus.update_statistics(frames)
    variance, mean = torch.var_mean(frames.float(), 0, correction=0)

    def run(network):
        hidden = ((frames - mean) / variance.sqrt()).clamp(-5, 5)[:, None]
        layers = [each for each in network.modules() if hasattr(each, "weight")]
        for layer in layers[:3]:
            hidden = functional.leaky_relu(layer(hidden), 0.2)
        hidden = layers[3](hidden.permute(0, 2, 3, 1).flatten(1))
        for layer in layers[4:]:
            hidden = layer(hidden.relu())
        return hidden, [layer.out_features for layer in layers[3:]]

    (target, target_sizes), (prediction, predictor_sizes) = run(bonus.target), run(bonus.predictor)
    assert (target_sizes, predictor_sizes) == ([512], [512, 512, 512])
    assert_close(bonus(frames), (prediction - target).square().mean(1))


def test_outputs_narrows_the_target_and_only_the_predictors_last_layer():
    bonus, frames = rnd.RNDBonus((40, 36), features=12, outputs=3), torch.rand(5, 40, 36)
    sizes = [[each.out_features for each in network.head[::2]] for network in (bonus.target, bonus.predictor)]
    assert sizes == [[3], [12, 12, 3]]
    scores, targets = bonus.score(frames)
    assert_close(bonus.loss(frames, targets), scores.mean())


@pytest.mark.parametrize("shape", [(40, 36), (5,)])
def test_what_was_trained_on_stops_being_novel(shape):
    bonus, frames = rnd.RNDBonus(shape, features=32), torch.rand(20, *shape)
    bonus.update_statistics(frames)
    seen = bonus(frames).argmax()  # the hardest case: at first, the most novel
    target, optimizer = copy.deepcopy(bonus.target.state_dict()), torch.optim.Adam(bonus.parameters(), 1e-3)
    for _ in range(100):
        optimizer.zero_grad()
        bonus.loss(frames[seen]).backward()
        optimizer.step()
    assert bonus(frames[seen]) < 0.5 * bonus(frames[seen - 1])
    assert_close(bonus.target.state_dict(), target, atol=0, rtol=0)


@pytest.mark.parametrize("shape", [(), (3,), (7, 7, 3), (40, 50), (3, 40, 50), (40, 50, 3)])
def test_scoring_takes_arrays_with_any_leading_axes_and_changes_nothing(shape):
    bonus, observations = rnd.RNDBonus(shape, features=8), np.random.default_rng(0).random((3, 2, *shape))
    bonus.update_statistics(observations)
    state, untouched = copy.deepcopy(bonus.state_dict()), observations.copy()
    scores = bonus(observations)
    assert scores.shape == (3, 2)
    assert not scores.requires_grad
    assert_close(scores[2, 1], bonus(observations[2, 1]))
    assert_close(bonus.loss(observations), scores.mean())
    assert_close(bonus.state_dict(), state, atol=0, rtol=0)
    assert (observations == untouched).all()


def test_channels_first_and_last_score_alike():
    images, first = torch.rand(4, 3, 40, 50), rnd.RNDBonus((3, 40, 50), features=8)
    last = rnd.RNDBonus((40, 50, 3), features=8)
    last.target.load_state_dict(first.target.state_dict())
    last.predictor.load_state_dict(first.predictor.state_dict())
    assert_close(first(images), last(images.permute(0, 2, 3, 1)))


def test_the_state_dict_holds_the_statistics_too():
    first, second, block = rnd.RNDBonus((3,), 8), rnd.RNDBonus((3,), 8), torch.rand(5, 2, 3)
    first.update_statistics(block)
    first.scale(first(block))
    torch.save(first.state_dict(), "bonus.pt")
    second.load_state_dict(torch.load("bonus.pt", weights_only=True))
    for each in (first, second):
        each.update_statistics(2 * block)
    assert torch.equal(first.scale(first(block)), second.scale(second(block)))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: rnd.RNDBonus((84, 84))(torch.zeros(2, 84, 84, 4)), r"\(84, 84\), got \(2, 84, 84, 4\)"),
        (lambda: rnd.RNDBonus({"a": (1,), "b": (2,)})({"a": torch.zeros(1)}), "parts"),
        (lambda: rnd.RNDBonus((3,)).scale(torch.zeros(5)), "steps, environments"),
        (lambda: rnd.RNDBonus((3,)).update_statistics(torch.full((2, 3), torch.nan)), "NaN"),
        (lambda: rnd.RNDBonus((3,)).scale(torch.tensor([[1, torch.inf]])), "NaN or infinity"),
        (lambda: rnd.RNDBonus((0,)), "positive"),
        (lambda: rnd.RNDBonus((3,), outputs=0), "outputs"),
        (lambda: rnd.RNDBonus((3,), discount=2), "discount"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()


def test_the_most_channels_on_the_smallest_frame_are_still_taken_for_channels():
    bonus = rnd.RNDBonus((MAX_CHANNELS, 50, SMALLEST_IMAGE), 4)
    assert bonus.target.encoders[0].shape == (MAX_CHANNELS, 50, SMALLEST_IMAGE)


def test_a_space_gives_the_bonus_of_its_one_hot_and_flat_parts():
    parts = {
        "door": spaces.Discrete(3, start=1),
        "pair": spaces.Tuple([spaces.MultiDiscrete([2, 2]), spaces.Box(0, 1, ())]),
    }
    torch.manual_seed(0)
    ours = rnd.RNDBonus(spaces.Dict({**parts, "text": spaces.Text(3)}), features=8)
    torch.manual_seed(0)
    plain = rnd.RNDBonus({"a": (3,), "b": (4,), "c": (1,)}, features=8)
    given = {"door": [1, 3], "pair": ([[0, 1], [1, 1]], [0.5, 0.25])}
    by_hand = {"a": [[1, 0, 0], [0, 0, 1]], "b": [[1, 0, 0, 1], [0, 1, 0, 1]], "c": [[0.5], [0.25]]}
    ours.update_statistics(given)
    plain.update_statistics(by_hand)
    assert torch.equal(ours(given), plain(by_hand))
    with pytest.raises(ValueError, match="door holds a value that is not in"):
        ours(given | {"door": [0, 1]})


@pytest.mark.parametrize(
    "space", [spaces.Discrete(4), spaces.MultiBinary(3), spaces.Box(0, 255, (40, 40, 3), "uint8")]
)
def test_a_plain_space_takes_one_observation_or_many(space):
    bonus = rnd.RNDBonus(space, features=8)
    assert (bonus(space.sample()).shape, bonus(np.stack([space.sample()] * 5)).shape) == ((), (5,))
