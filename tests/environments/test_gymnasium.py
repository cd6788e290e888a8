import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box

from rnd.environments.observations import ObservationReader
from rnd.util.errors import BadInput, RunFailed
from tests.environments.builders import make

PICTURE = np.random.default_rng(0).integers(256, size=(3, 40, 50), dtype=np.uint8)


def read(space, observation):
    reader = ObservationReader(space, height=40, width=50)
    frame = reader(observation)
    assert {name: part.shape for name, part in frame.items()} == reader.shapes
    return frame


@pytest.mark.parametrize(
    ("low", "high", "observation", "expected"),
    [
        (0, 255, PICTURE, PICTURE),
        (0, 255, PICTURE.transpose(1, 2, 0), PICTURE),
        (0, 255, PICTURE[0], PICTURE[:1]),
        (0, 255, PICTURE[0, :, :, None], PICTURE[:1]),
        (0, 255, PICTURE.repeat(2, 1).repeat(3, 2), PICTURE),
        (0, 1, (PICTURE / 255).astype(np.float32), PICTURE),
        (-1, 1, PICTURE / 127.5 - 1, PICTURE),
        (0, 1, (PICTURE > 99).astype(np.uint8), 255 * (PICTURE > 99)),
    ],
)
def test_pictures_become_channels_first_bytes(low, high, observation, expected):
    image = read(Box(low, high, observation.shape, observation.dtype), observation)["image"]
    assert image.dtype == np.uint8
    assert np.array_equal(image, expected)


@pytest.mark.parametrize(
    ("space", "observation", "vector"),
    [
        (Box(-9, 9, (2, 2)), [[1, 2], [3, 4]], [1, 2, 3, 4]),
        (Box(-9, 9, ()), 1.5, [1.5]),
        (Box(0, 255, (7, 7, 3), np.uint8), np.full((7, 7, 3), 2), [2] * 147),
        (Box(-1e6, 1e6, (40, 40)), np.full((40, 40), 0.5), [0.5] * 1600),
        (Box(0, 1, (1, 5000)), np.ones((1, 5000)), [1] * 5000),
        (spaces.Discrete(3, start=-1), 0, [0, 1, 0]),
        (spaces.MultiDiscrete([2, 3]), [1, 0], [0, 1, 1, 0, 0]),
        (spaces.MultiBinary(2), [True, False], [1, 0]),
        (spaces.Tuple([spaces.Discrete(2), spaces.Dict(x=Box(0, 9, (1,)))]), (1, {"x": [7]}), [0, 1, 7]),
    ],
)
def test_all_else_becomes_one_vector(space, observation, vector):
    assert read(space, observation)["vector"].tolist() == vector


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (Box(0, 1, (2,)), [0, 0, 0], r"shape \(3,\).*declared space Box"),
        (Box(0, 1, (2,)), None, "None, not numbers"),
        (Box(0, 1, (2,)), [[0], [0, 0]], "not a regular array"),
        (spaces.Discrete(3), 3, "holds 3"),
        (spaces.Discrete(3), 0.5, "holds 0.5"),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 0}, r"observation\['a'\] is missing"),
        (Box(0, 1, (40, 50)), np.full((40, 50), 255.0), "spans 255 to 255"),
        (spaces.Text(3), "abc", "nothing that the agent can see"),
        (spaces.Sequence(spaces.Discrete(2)), (), "Sequence space"),
        (spaces.Discrete(10**9), 0, "limits are 36 and 65,536"),
    ],
)
def test_what_cannot_be_read_is_named(space, observation, message):
    with pytest.raises(BadInput, match=message):
        read(space, observation)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_what_float32_cannot_hold_is_a_failure(value):
    with pytest.raises(RunFailed, match="NaN or infinity"):
        read(Box(-np.inf, np.inf, (1,), np.float64), [value])


def test_numbers_past_their_bounds_are_used_with_one_warning(capsys):
    space = spaces.Dict(fast=Box(0, 1, (1,)))
    assert [read(space, {"fast": [5]})["vector"][0] for _ in range(2)] == [5, 5]
    assert capsys.readouterr().err.count("observation['fast'] spans 5 to 5") == 1


def test_pictures_share_an_image_and_every_action_is_reachable():
    env = make("tests.toys:Everything-v0", image_height=36, image_width=48)
    assert (env.spec.shapes, env.spec.actions) == ({"image": (4, 36, 48), "vector": (5,)}, 6)
    env.reset(seed=0)
    assert all(env.step(action).frame["image"].shape == (4, 36, 48) for action in range(6))


def test_minigrid_leaves_its_mission_out():
    pytest.importorskip("minigrid")
    spec = make("minigrid:MiniGrid-KeyCorridorS3R2-v0").spec
    assert spec.shapes == {"vector": (4 + 7 * 7 * 3,)}
    assert spec.notes == ("observation['mission'] is text, and the agent does not see it",)


def begin(self, seed=None, options=None):
    return 0, {}


@pytest.mark.parametrize("time_limit", [None, 9])
@pytest.mark.parametrize(
    ("base", "methods", "error", "words"),
    [
        (object, {}, BadInput, "must inherit from the gymnasium.Env class"),
        (gymnasium.Env, {"reset": lambda self: 0}, BadInput, r"must return \(observation, info\)"),
        (gymnasium.Env, {"reset": lambda self, **_: 0}, BadInput, r"must return \(observation, info\)"),
        (gymnasium.Env, {"step": lambda self, _: (0, 0, False, {})}, BadInput, "terminated, truncated"),
        (gymnasium.Env, {"step": lambda self, _: int("own")}, ValueError, "invalid literal"),
        (gymnasium.Env, {"reset": lambda self, **_: len(0)}, TypeError, "has no len"),
    ],
)
def test_the_old_api_is_named_and_other_errors_stay_the_environments_own(
    monkeypatch, time_limit, base, methods, error, words
):
    parts = dict.fromkeys(["observation_space", "action_space"], spaces.Discrete(2)) | {"reset": begin}
    kind = type("Old", (base,), parts | methods)
    spec = gymnasium.envs.registration.EnvSpec("Old-v0", kind, max_episode_steps=time_limit)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)

    def play():
        env = make(spec.id)
        env.reset(seed=0)
        env.step(0)

    with pytest.raises(error, match=words):
        play()
