"""The search's routes, features, archive and selection of states, each on its own."""

import gc
import io

import numpy as np
import pytest
import torch

from rnd.environments.contract import EnvSpec
from rnd.training.search import cells
from rnd.training.search.archive import Archive
from rnd.training.search.cells import CellEncoder, Description
from rnd.training.search.particles import State
from rnd.training.search.routes import MOST_ROUTES, Finish, Route, ShortestRoutes, pack_routes, unpack_routes
from rnd.training.search.search import Search
from rnd.training.settings import Request


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("actions", [(3, 1, 2), ((0, 5), (1, 2), (4, 4)), ((0.25,), (-1.0,), (0.5,))])
def test_routes_share_their_beginnings_in_a_checkpoint_too(actions):
    a, b, c = actions
    trunk = Route(Route(), (a, b))
    packed = through_a_file(pack_routes([Route(trunk, (c,)), trunk, Route(trunk, (a, a))]))
    left, middle, right = unpack_routes(packed)
    assert [route.actions() for route in (left, middle, right)] == [(a, b, c), (a, b), (a, b, a, a)]
    assert len(packed["actions"]) == 5
    assert left.parent is middle is right.parent


def test_a_very_long_route_needs_no_recursion():
    route = Route()
    for _ in range(20_000):
        route = Route(route, (1,))
    assert len(unpack_routes(pack_routes([route]))[0].actions()) == 20_000


def test_only_routes_that_no_other_beats_in_both_score_and_length_are_kept():
    shortest = ShortestRoutes()
    for score, length in [
        (100, 50),
        (400, 90),
        (100, 60),
        (400, 80),
        (200, 85),
        (300, 50),
        (50, 10),
        (50, 10),
    ]:
        shortest.offer(Finish(score, length, 0, Route()))
    assert [finish[:2] for finish in shortest.finishes] == [(50, 10), (300, 50), (400, 80)]


def test_of_too_many_routes_the_best_and_those_far_apart_are_kept():
    shortest = ShortestRoutes()
    for length in [*range(100, 100 * MOST_ROUTES + 1, 100), 100 * MOST_ROUTES + 1, 301]:
        shortest.offer(Finish(length, length, 0, Route()))
    assert [finish.length for finish in shortest.finishes] == [100, 200, 301, *range(400, 1200, 100), 1201]


def picture(wall=90, player=None, enemy=None):
    image = np.full((1, 42, 42), wall, np.uint8)
    for column, row, shade in ((player, 10, 200), (enemy, 30, 10)):
        if column is not None:
            image[0, row : row + 4, column : column + 2] = shade
    return {"image": image}


def test_a_new_combination_of_old_places_is_a_new_cell_with_no_new_feature():
    encoder = CellEncoder()
    encoder.encode(picture(), 0)
    old = [encoder.encode(picture(player=column, enemy=column), 0) for column in (4, 20)]
    mixed, moved = (encoder.encode(picture(player=column, enemy=20), 0) for column in (4, 30))
    seen = {slot for each in old for slot in each.features}
    assert len({each.cell for each in (*old, mixed, moved)}) == 4
    assert set(mixed.features) <= seen
    assert len(set(moved.features) - seen) == 2  # the player covers two tiles


def test_another_level_or_another_scene_makes_every_feature_new():
    encoder = CellEncoder()
    encoder.encode(picture(), 0)
    encoder.encode(picture(wall=91), 0)
    first, richer, elsewhere = (
        encoder.encode(picture(wall, player=4), level) for wall, level in ((90, 0), (90, 100), (91, 0))
    )
    assert first.scene == richer.scene != elsewhere.scene
    assert len({first.cell, richer.cell, elsewhere.cell}) == 3
    assert not set(first.features) & {*richer.features, *elsewhere.features}


def test_the_scene_that_was_not_seen_for_longest_is_forgotten(monkeypatch):
    monkeypatch.setattr(cells, "MOST_SCENES", 2)
    encoder = CellEncoder()
    a, b, _, _, a_again, b_again = (encoder.encode(picture(wall), 0).scene for wall in (1, 2, 1, 3, 1, 2))
    assert (a_again == a, b_again == b) == (True, False)
    assert len(encoder.state_dict()["scenes"]) == 2


def test_a_vectors_bins_follow_its_first_spread_and_whole_numbers_keep_their_own():
    encoder = CellEncoder()
    encoder.calibrate([{"vector": np.float32(row)} for row in ([-0.002, 0, 0], [0.002, 40, 0])])

    def cell(*numbers):
        return encoder.encode({"vector": np.float32(numbers)}, 0).cell

    assert cell(0, 7, 0) == cell(0.0004, 7, 0.02)
    assert len({cell(0, 7, 0), cell(0.0006, 7, 0), cell(0, 8, 0), cell(0, 7, 0.04)}) == 4


def admit(archive, cell, feature=None, length=10, score=0.0, level=0.0, scene=0):
    """The state's frame shows its cell, and its snapshot its length."""
    state = State({"vector": np.float32([cell])}, bytes([length % 256]), length, score, level)
    description = Description(cell, scene, np.array([100 + (cell if feature is None else feature)]))
    archive.admit(state, Route(Route(), (cell,) * length), description)
    return description


def cells_of(archive):
    return [int(archive.frame(row)["vector"][0]) for row in range(len(archive))]


def test_a_cell_keeps_the_higher_score_and_then_the_shorter_route():
    archive, held = Archive({"vector": (1,)}, 16), []
    for score, length in [(-5, 20), (-5, 30), (-5, 15), (-4, 40), (-6, 1)]:
        admit(archive, 1, length=length, score=score)
        state, route = archive.at(0)
        assert (len(archive), state.emulator[0], len(route.actions())) == (1, state.length, state.length)
        held.append((state.score, state.length))
    assert held == [(-5, 20), (-5, 20), (-5, 15), (-4, 40), (-4, 40)]


def test_weights_by_hand():
    archive = Archive({"vector": (1,)}, 16)
    admit(archive, 0, level=400, scene=1)
    second = admit(archive, 1, level=100, scene=2)
    admit(archive, 2, level=0, scene=1)
    admit(archive, 3, feature=0, level=400, scene=1, length=30)
    for _ in range(21):
        archive.count(2, tries=1, seen=[second, second])
    # (2 + sightings) (1 + tries) (1 + higher levels) (100 + starts in the scene) (1 + detour / 20)
    assert 1 / archive.weights() == pytest.approx([2 * 121, 23 * 2 * 100, 23 * 22 * 3 * 121, 2 * 121 * 2])


def test_a_shortcut_makes_a_place_worth_exploring_again():
    archive = Archive({"vector": (1,)}, 16)
    for cell in (0, 1, 2):
        admit(archive, cell, length=100)
        for _ in range(8):
            archive.count(cell, tries=0, seen=[])
    admit(archive, 1, length=90)
    admit(archive, 2, length=50)
    assert archive.weights() / archive.weights()[0] == pytest.approx([1, 1, (8 + 2) / (4 + 2)])


def test_a_full_archive_drops_spare_states_before_a_low_levels_only_one():
    def living_routes():
        return sum(type(each) is Route for each in gc.get_objects())

    archive, before = Archive({"vector": (1,)}, 16), living_routes()
    admit(archive, 0, level=0)
    for cell in range(1, 100):
        admit(archive, cell, feature=1 + cell % 3, level=100, length=10 + cell % 7)
        assert len(archive) <= 16
    assert {0, 99} <= set(cells_of(archive))
    assert all(set(archive.at(row)[1].actions()) == {cell} for row, cell in enumerate(cells_of(archive)))
    assert living_routes() - before <= 2 * 16


def test_a_return_that_was_surpassed_weighs_less_and_lowers_no_others_rank():
    archive = Archive({"vector": (1,)}, 32)
    for cell in range(3):
        admit(archive, cell, level=cell)
    before = archive.weights()
    archive.surpassed.add(1.0)
    assert before / before[2] == pytest.approx([1 / 3, 1 / 2, 1])
    assert archive.weights() / before[2] == pytest.approx([1 / 2, 1 / 6, 1])


def test_a_checkpoint_gives_the_same_archive_or_the_best_of_it():
    archive, same, smaller = (Archive({"vector": (1,)}, size) for size in (32, 32, 16))
    for cell in range(20):
        admit(archive, cell, level=cell)
        archive.count(cell // 2, tries=0, seen=[])
    archive.surpassed.add(7.0)
    same.load_state_dict(through_a_file(archive.state_dict()), with_snapshots=True)
    smaller.load_state_dict(through_a_file(archive.state_dict()), with_snapshots=False)
    assert same.weights().tolist() == archive.weights().tolist()
    assert (same.at(5)[0].emulator, smaller.at(5)[0].emulator) == (b"\n", b"")
    assert cells_of(smaller) == sorted(np.argsort(-archive.weights())[:16])


@pytest.mark.parametrize(("bonus", "least", "most"), [("rnd", 1, 1), ("none", 0.1, 0.5)])
def test_the_bonus_picks_the_states_that_it_has_not_seen_and_the_control_does_not(bonus, least, most):
    config = Request(
        flags={"algorithm": "search", "bonus": bonus, "num_workers": 2, "bonus_size": 16}
    ).on_preset()
    frames = [{"vector": row} for row in np.eye(8, dtype=np.float32)]
    search, rng = Search(config, EnvSpec({"vector": (8,)}, 2, 1), frames[0]), np.random.default_rng(0)
    for cell, frame in enumerate(frames):
        for _ in range(40 if search.bonus and cell == 6 else 0):
            search.train_bonus(frames[:6], rng)
        search.archive.admit(
            State(frame, b"", 1, 0.0, 0.0), Route(), Description(cell, 0, np.array([cell + 1]))
        )
    assert least <= np.mean([row >= 6 for number in range(20) for row in search.choose(number).rows]) <= most


def test_one_particle_in_eight_returns_to_lower_levels_however_light_those_are():
    config = Request(flags={"algorithm": "search", "bonus": "none"}).on_preset()
    search = Search(config, EnvSpec({"vector": (1,)}, 2, 1), {"vector": np.float32([0])})
    for cell in range(40):
        admit(search.archive, cell, level=min(cell, 2))
    for row in (0, 1):
        search.archive.count(row, tries=1000, seen=[])
    rounds = [search.choose(number).rows for number in range(10)]
    assert [sum(row < 2 for row in rows) for rows in rounds] == [1] * 10
    assert {0, 1} <= {row for rows in rounds for row in rows}
    search.config = config.replace(num_workers=2)
    assert 15 < sum(row < 2 for number in range(100) for row in search.choose(number).rows) < 35
