import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box

from rnd.environments.actions import action_writer
from rnd.util.errors import BadInput

LARGEST = np.finfo(np.float32).max


@pytest.mark.parametrize(
    ("space", "choice", "action"),
    [
        (Box(10, 30, (3,)), [-1, 0.5, 7], [10, 25, 30]),
        (Box(-2, 2, ()), [0.25], 0.5),
        (Box(-np.inf, np.inf, (2, 1)), [-3, 40], [[-3], [40]]),
        (Box(-LARGEST, LARGEST, (1,)), [2], [2]),
        (Box(5, np.inf, (2,)), [-3, 2], [5, 7]),
        (Box(0, 10, (2,), np.uint8), [0.15, -9], [6, 0]),
    ],
)
def test_minus_one_and_one_are_the_bounds(space, choice, action):
    assert action_writer(space)(choice).tolist() == action


@pytest.mark.parametrize(
    "space",
    [
        Box(-0.1, 0.3, (2, 3)),
        Box(0.1, 0.7, (2,), np.float16),
        Box(0.1, 0.1, (2,), np.float64),
        Box(-np.inf, np.inf, (2,), np.int64),
        spaces.Dict(arm=Box(0, 1, (2,)), legs=spaces.Tuple([Box(-3, -2, ()), Box(0, 9, (2, 2), np.int8)])),
    ],
)
def test_no_choice_leaves_the_bounds(space):
    write, random = action_writer(space), np.random.default_rng(0)
    for scale in (0.1, 1, 1e9):
        assert all(write((scale * row).tolist()) in space for row in random.normal(size=(30, write.outputs)))


@pytest.mark.parametrize(
    ("space", "choice"),
    [
        (spaces.Discrete(3, start=-1), 2),
        (spaces.MultiDiscrete([100, 100], start=[1, -5]), 203),
        (spaces.Tuple([spaces.MultiDiscrete([100, 100]), spaces.Discrete(2, start=7)]), [3, 99, 1]),
        (spaces.Dict(fire=spaces.MultiBinary(2), move=spaces.Discrete(3)), 7),
        (spaces.Dict(arm=Box(10, 30, (2,)), leg=Box(-np.inf, np.inf, ())), [-1, 0.5, 7]),
    ],
)
def test_an_action_leads_back_to_its_choice(space, choice):
    write = action_writer(space)
    assert write.choice_of(write(choice)) == choice


def test_a_joint_head_counts_with_the_last_component_fastest():
    write = action_writer(spaces.MultiDiscrete([100, 100], start=[1, -5]))
    assert (write.outputs, write.components, write(203).tolist()) == (10_000, (), [3, -2])


def test_a_larger_space_gets_a_head_for_each_component():
    write = action_writer(spaces.Tuple([spaces.MultiDiscrete([100, 100]), spaces.Discrete(2, start=7)]))
    assert (write.outputs, write.components) == (202, (100, 100, 2))
    pair, single = write([3, 99, 1])
    assert (pair.tolist(), single) == ([3, 99], 8)


@pytest.mark.parametrize(
    "mask", [[1, 0, 0, 1, 1], (np.int8([1, 0]), np.int8([0, 1, 1])), np.arange(5) % 3 != [1, 1, 2, 1, 0]]
)
def test_a_joint_head_allows_the_combinations_of_allowed_choices(mask):
    assert action_writer(spaces.MultiDiscrete([2, 3])).mask(mask).tolist() == [0, 1, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        ([1, 1], "must be 3 booleans"),
        (None, "must be 3"),
        ([0, -np.inf, 0], "must be 3"),
        ([0, 0, 0], "allows no action"),
    ],
)
def test_a_wrong_mask_is_named(mask, words):
    with pytest.raises(BadInput, match=words):
        action_writer(spaces.Discrete(3)).mask(mask)


@pytest.mark.parametrize(
    ("space", "words"),
    [
        (spaces.Tuple([spaces.Discrete(2), Box(0, 1)]), "either kind alone"),
        (spaces.Text(3), "ActionWrapper"),
        (spaces.Discrete(10**9), "limits are 1 and 65,536"),
        (Box(0, 1, (0,)), "limits are 1 and 65,536"),
    ],
)
def test_other_spaces_are_refused(space, words):
    with pytest.raises(BadInput, match=words):
        action_writer(space)


def test_a_dict_of_masks_is_read_by_its_keys():
    writer = action_writer(spaces.Dict({"move": spaces.Discrete(3), "attack": spaces.Discrete(3)}))
    (allowed,) = np.flatnonzero(writer.mask({"move": [1, 0, 0], "attack": [0, 0, 1]})).tolist()
    assert writer(allowed) == {"move": 0, "attack": 2}
    with pytest.raises(BadInput, match="must be 6 booleans"):
        writer.mask({"move": [1, 0, 0], "other": [0, 0, 1]})
