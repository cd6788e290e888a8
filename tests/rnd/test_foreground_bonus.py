"""`Bonus: foreground`, on drawn rooms whose features can be counted by hand."""

from collections import Counter

import pytest
import torch
from torch.testing import assert_close

import rnd
from rnd.bonus import ForegroundBonus
from rnd.bonus.intrinsic import raw_rewards, score_episode
from rnd.execution.device_rollout import DeviceRollout
from rnd.rollout import Steps
from rnd.spec import ExtensionError
from tests.rnd.builders import on_cpu

PANEL_ROWS, GRAYS = 4, (100, 160)  # each room is of one gray


def draw(room, *sprites, below=0):
    """Each sprite fills one tile of the top row: its column, and its gray less the room's."""
    image = torch.full((1, 42 + PANEL_ROWS, 42), GRAYS[room], dtype=torch.uint8)
    for column, contrast in sprites:
        image[0, :2, 2 * column : 2 * column + 2] = GRAYS[room] + contrast
    image[0, 42:] = below
    return image


def make_bonus(envs=1):
    bonus = ForegroundBonus(rnd.Spec({"image": draw(0).shape}, 2, num_envs=envs, panel_rows=PANEL_ROWS), 3)
    bonus.update_statistics({"image": torch.stack([draw(0), draw(1)])})
    return bonus


def episode(bonus, *frames):
    actions = torch.zeros(len(frames), dtype=torch.int64)
    return score_episode(bonus, {"image": torch.stack([draw(0), *frames])}, actions).tolist()


def test_a_place_pays_once_an_episode_and_less_with_each_episode():
    bonus, (first, second, third) = make_bonus(), (draw(0, (column, 50)) for column in range(3))
    assert episode(bonus, first, first, second, first) == [1, 0, 1, 0]
    assert episode(bonus, first, third, second) == [0.5, 1, 0.5]
    assert episode(bonus, draw(0, (0, 50), (2, 50))) == [0.5]  # the rarer of the two


def test_a_new_combination_of_old_places_pays_nothing():
    frames = [draw(0, (player, 50), (enemy, -50)) for player, enemy in [(0, 9), (1, 8), (0, 8), (1, 9)]]
    assert episode(make_bonus(), *frames) == [1, 1, 0, 0]


def test_rooms_and_shades_count_apart_and_the_panel_not_at_all():
    frames = [draw(0, (0, 50)), draw(1, (0, 50)), draw(1, (0, 10)), draw(1, (0, 60)), draw(1, (5, 1))]
    assert episode(make_bonus(), *frames, draw(1, below=255)) == [1, 1, 1, 0, 0, 0]


def test_rollouts_of_several_environments_agree_with_sets_and_a_counter():
    steps, envs, generator = 30, 3, torch.Generator().manual_seed(0)
    states = torch.randint(60, (2 * steps + 1, envs, 3), generator=generator) % torch.tensor([2, 4, 4])
    starts = torch.rand(2 * steps + 1, envs, generator=generator) < 0.1
    frames = torch.stack([draw(room, (a, 50), (b + 10, -10)) for room, a, b in states.flatten(0, 1)])
    frames = frames.unflatten(0, starts.shape)

    counts, shown, expected = Counter(), [set() for _ in range(envs)], []
    for row, resets in zip(states[1:].tolist(), starts[1:], strict=True):
        new = [{(room, a), (room, b + 10)} - old for (room, a, b), old in zip(row, shown, strict=True)]
        for env, is_reset in enumerate(resets):
            new[env], shown[env] = (set(), set()) if is_reset else (new[env], shown[env] | new[env])
            counts.update(new[env])
        expected.append([max((1 / counts[feature] for feature in own), default=0.0) for own in new])

    found, saved = [], make_bonus(envs).state_dict()
    for first in (0, steps):
        (bonus := make_bonus(envs)).load_state_dict(saved)
        part, zeros = slice(first, first + steps + 1), torch.zeros(steps, envs)
        ages, hidden_states = (~starts[part]).int(), torch.zeros(steps + 1, envs, 0)
        rollout = Steps({"image": frames[part]}, ages, hidden_states, zeros.long(), zeros, zeros.bool())
        on_device = DeviceRollout(rollout, on_cpu(7))
        found.append(raw_rewards(bonus, rnd.Transitions(on_device, on_device.samples(), {})))
        saved = bonus.state_dict()
    assert_close(torch.cat(found), torch.tensor(expected))
    assert len(torch.cat(found).unique()) > 5


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ({"vector": (3,)}, {}, "needs an image"),
        ({"image": (1, 42, 42)}, {"scenes": 0}, "scenes"),
    ],
)
def test_what_it_cannot_count_is_refused(shapes, options, message):
    with pytest.raises(ExtensionError, match=message):
        ForegroundBonus(rnd.Spec(shapes, 2), **options)
