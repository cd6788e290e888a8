"""The replay against plain lists of all that was ever added."""

import copy
import dataclasses
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rnd.environments.contract import EnvSpec
from rnd.training.algorithms.q_learning.actor import layout
from rnd.training.algorithms.replay import archive
from rnd.training.algorithms.replay.geometry import Geometry
from rnd.training.algorithms.replay.store import Items, Replay, ReplaySettings
from rnd.util.config.schema import Config
from rnd.util.shared import SharedArrays

SPEC = EnvSpec({"vector": (1,)}, actions=100, frames_per_step=1)
LANES, STEPS = 3, 5


class World:
    """Random episodes whose every frame is a number of its own, as rollouts and as a list of rows a lane."""

    def __init__(self, seed=0, exponent=1.0, limit=None, bootstrap=True, ending=0.15, **sizes):
        config = Config(
            num_workers=LANES, rollout_steps=STEPS, **{"replay_size": 90, "frame_stack": 2} | sizes
        )
        self.replay = Replay(Geometry.of(config, SPEC, 1), ReplaySettings(exponent, limit, bootstrap))
        self.slot, self.random = SharedArrays(layout(config, SPEC, 1, LANES)), np.random.default_rng(seed)
        self.rows, self.bootstrap, self.ending, self.frames = [[] for _ in range(LANES)], bootstrap, ending, 0
        self.states = [self.state(age=0) for _ in range(LANES)]

    def state(self, age):
        self.frames += 1
        return {"vector": self.frames, "ages": age, "hidden_states": -self.frames}

    def play(self):
        slot, history = self.slot, len(self.slot["vector"]) - STEPS - 1
        for step, lane in np.ndindex(STEPS + 1, LANES):
            state = self.states[lane]
            slot["vector"][history + step, lane] = state["vector"]
            slot["ages"][step, lane], slot["hidden_states"][step, lane] = (
                state["ages"],
                state["hidden_states"],
            )
            if step == STEPS:
                continue
            end = (
                self.random.choice(["terminated", "truncated"])
                if self.random.random() < self.ending
                else None
            )
            row = {name: self.random.integers(1, 100) for name in ("actions", "rewards", "errors")}
            for name, value in (row | {each: each == end for each in ("terminated", "truncated")}).items():
                slot[name][step, lane] = value
            over = end == "terminated" or (end and not self.bootstrap)
            self.rows[lane].append(state | row | {"terminated": bool(over), "is_step": True})
            self.states[lane] = self.state(0 if end else state["ages"] + 1)
            if end and not over:
                final = self.state(state["ages"] + 1) | {"hidden_states": self.states[lane]["hidden_states"]}
                slot["final_vector"][step, lane] = final["vector"]
                self.rows[lane].append(final | dict.fromkeys([*row, "terminated", "is_step"], 0))
        self.replay.add(slot)

    def drawable(self):
        """The first priority of every window that is whole and has a step."""
        shape, found = self.replay.geometry, {}
        for lane, rows in enumerate(self.rows):
            for start in range(0, len(rows) - shape.span + 1, shape.period):
                errors = [
                    row["errors"] for row in rows[start + shape.burn_in :][: shape.length] if row["is_step"]
                ]
                if errors and start - shape.history >= max(0, len(rows) - shape.rows):
                    found[lane, start // shape.period] = 0.9 * max(errors) + 0.1 * np.mean(errors)
        return found

    def sample(self, size, importance=0.5):
        batch = SharedArrays(self.replay.geometry.batch_layout(size))
        batch["draws"][:] = self.random.random(size)
        return batch, self.replay.sample(batch, importance)


@given(
    seed=st.integers(0, 1000),
    rollouts=st.integers(4, 25),  # the lanes wrap after about six
    bootstrap=st.booleans(),
    sizes=st.fixed_dictionaries(
        {
            "frame_stack": st.integers(1, 4),
            "return_steps": st.integers(1, 3),
            "burn_in_steps": st.integers(0, 3),
            "sequence_steps": st.integers(1, 6),
            "sequence_period": st.integers(1, 4),
        }
    ),
)
def test_windows_and_priorities_equal_a_plain_lists_across_the_wrap(seed, rollouts, bootstrap, sizes):
    world = World(seed, bootstrap=bootstrap, **sizes)
    for _ in range(rollouts):
        world.play()
    shape, drawable, priorities = world.replay.geometry, world.drawable(), world.replay.tree.priorities
    assert sorted(priorities[priorities > 0]) == pytest.approx(sorted(drawable.values()))

    batch, items = world.sample(20)
    chances = np.array([drawable[item] for item in zip(*items, strict=True)])
    assert batch["weights"] == pytest.approx((chances.min() / chances) ** 0.5, rel=1e-5)
    for column, (lane, number) in enumerate(zip(*items, strict=True)):
        start, rows = number * shape.period, world.rows[lane]
        spans = dict.fromkeys(["actions", "rewards", "terminated", "is_step"], (0, shape.span - 1))
        spans |= {"vector": (1 - shape.stack, shape.span), "ages": (0, shape.span), "hidden_states": (0, 1)}
        for name, (first, end) in spans.items():
            expected = [row[name] for row in rows[start + first : start + end]]
            assert batch[name][:, column].ravel().tolist() == expected, name
        before = rows[start - 1 : start + shape.span - 1]
        assert batch["previous"][:, column].tolist() == [[row["actions"], row["rewards"]] for row in before]


@given(seed=st.integers(0, 1000), exponent=st.sampled_from([0.0, 0.6, 1.0]))
def test_frequencies_follow_the_priorities(seed, exponent):
    world = World(seed, exponent)
    for _ in range(9):
        world.play()
    wanted = {item: error**exponent for item, error in world.drawable().items()}
    drawn = list(zip(*world.sample(5000)[1], strict=True))
    expected = [5000 * each / sum(wanted.values()) for each in wanted.values()]
    assert [drawn.count(item) for item in wanted] == pytest.approx(
        expected, abs=2
    )  # the draws are stratified


def test_priorities_by_hand_and_a_late_one_for_an_overwritten_window_is_dropped():
    world = World(exponent=0.5, ending=0, sequence_steps=3, sequence_period=2, replay_size=84)
    for _ in range(3):
        world.play()
    items, priorities = Items(np.array([0, 1]), np.array([1, 5])), world.replay.tree.priorities
    errors, is_step = np.array([[1, 10], [4, 500], [1, 0]]), np.array([[1, 1], [1, 0], [1, 1]], bool)
    world.replay.reprioritize(items, errors, is_step)
    assert priorities[[1, 14 + 5]] == pytest.approx([(3.6 + 0.2) ** 0.5, (9 + 0.5) ** 0.5])
    for _ in range(4):
        world.play()
    heir = priorities[1]
    world.replay.reprioritize(items, 0 * errors + 4, is_step)
    assert priorities[[1, 14 + 5]] == pytest.approx([heir, 2])
    assert heir == pytest.approx(world.drawable()[0, 15] ** 0.5)


def test_with_a_limit_new_items_start_at_it_and_none_goes_above():
    world = World(exponent=0.5, limit=0.25, ending=0)
    world.play()
    world.replay.reprioritize(
        Items(np.array([0, 0]), np.array([1, 2])), np.array([[9, 0.01]]), np.ones((1, 2), bool)
    )
    assert world.replay.tree.priorities[:5] == pytest.approx([0, 0.5, 0.1, 0.5, 0], rel=1e-3)


def test_a_row_before_episodes_restart_is_no_step():
    world = World(ending=0)
    world.play()
    world.states = [world.state(age=0) for _ in range(LANES)]
    world.play()
    assert (world.replay.tree.priorities[1:9] > 0).tolist() == [True] * 3 + [False] + [True] * 4


def test_a_million_atari_frames_take_under_seven_and_a_half_gigabytes():
    geometry = Geometry.of(Config(num_workers=8), EnvSpec({"image": (1, 84, 84)}, 18, 4), hidden_state_size=0)
    assert geometry.rows * geometry.lanes == 10**6
    assert 84 * 84 * 10**6 < geometry.bytes < 7.1e9


@pytest.mark.parametrize("rollouts", [2, 9])
def test_a_saved_replay_comes_back_whole_and_no_other_does(rollouts):
    world, path = World(sequence_steps=3, sequence_period=2), Path("saved")
    for _ in range(rollouts):
        world.play()
    archive.save(world.replay, path, "ours", lambda: None)
    blank = World(sequence_steps=3, sequence_period=2).replay
    archive.load(blank, path, "ours", lambda: None)
    np.testing.assert_equal(
        *(
            [each.arrays, each.written, each.tree.priorities, each.tree.total]
            for each in (blank, world.replay)
        )
    )
    longer = copy.copy(blank)
    longer.geometry = dataclasses.replace(blank.geometry, length=4)
    content = path.read_bytes()
    Path("cut").write_bytes(content[:-50])
    Path("flipped").write_bytes(content.replace(blank.arrays["vector"][:4].tobytes(), bytes(48)))
    for replay, name, token, cause in [
        (blank, "saved", "theirs", "of another checkpoint"),
        (longer, "saved", "ours", "other sizes"),
        (blank, "gone", "ours", "is not there"),
        (blank, "cut", "ours", "is damaged"),
        (blank, "flipped", "ours", "is damaged"),
    ]:
        with pytest.raises(ValueError, match=cause):
            archive.load(replay, Path(name), token, lambda: None)
