from fractions import Fraction

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rnd.environments.observations import ObservationReader
from rnd.util.errors import BadInput
from tests import misbehaving
from tests.environments.builders import make

_PAIR = spaces.MultiDiscrete([2, 3])


def first_step(monkeypatch, *outcome):
    monkeypatch.setattr(misbehaving.Returns, "outcome", (*outcome, {}))
    (environment := make("tests.misbehaving:Returns-v0")).reset()
    return environment.step(0)


@pytest.mark.parametrize(
    ("space", "count"),
    [
        (_PAIR, 6),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3, start=-1)]), 6),
        (spaces.Tuple([_PAIR, spaces.MultiBinary(1)]), 12),
        (spaces.Dict({"move": _PAIR, "fire": spaces.Discrete(2)}), 12),
    ],
)
def test_nested_discrete_actions_stay_legal_whatever_is_done_to_them(monkeypatch, space, count):
    monkeypatch.setattr(misbehaving.Acts, "action_space", space)
    environment = make("tests.misbehaving:Acts-v0")
    assert environment.spec.actions == count
    for action in 2 * list(range(count)):
        environment.reset()
        environment.step(action)


@pytest.mark.parametrize(
    "reward", [[0.5], np.float16([[0.5]]), torch.tensor(0.5, requires_grad=True), Fraction(1, 2)]
)
def test_one_number_of_any_kind_is_a_reward(monkeypatch, reward):
    assert first_step(monkeypatch, reward, np.array([True]), False)[1:4] == (0.5, True, False)


@pytest.mark.parametrize("reward", [None, (1, 2), np.zeros(0), "1", 1j, {"agent": 1}, [[1], 2], 10**400])
def test_anything_else_is_refused(monkeypatch, reward):
    with pytest.raises(BadInput, match="as its reward, which must be one number"):
        first_step(monkeypatch, reward, False, False)


def test_an_end_for_each_of_two_players_is_refused(monkeypatch):
    with pytest.raises(BadInput, match="as its terminated"):
        first_step(monkeypatch, 0, [False, False], False)


def test_an_observation_may_require_a_gradient():
    read = ObservationReader(spaces.Box(0, 1, (2,)), 36, 36)
    assert read(torch.ones(2, requires_grad=True))["vector"].tolist() == [1, 1]


@pytest.mark.parametrize(("shape", "axis"), [((4, 84, 84, 3), 3), ((4, 3, 84, 84), 1), ((2, 40, 40, 1), 3)])
def test_a_stack_of_pictures_is_an_image_with_the_oldest_channels_first(shape, axis):
    channels = np.arange(shape[0] * shape[axis], dtype=np.uint8)
    layout = [side if index in (0, axis) else 1 for index, side in enumerate(shape)]
    frame = ObservationReader(spaces.Box(0, 255, shape, np.uint8), 36, 44)(
        np.broadcast_to(channels.reshape(layout), shape)
    )
    assert frame.keys() == {"image"}
    assert frame["image"].shape == (len(channels), 36, 44)
    assert frame["image"][:, 0, 0].tolist() == channels.tolist()
