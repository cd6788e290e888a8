import itertools
import shutil
import subprocess
import sys

import cv2
import gymnasium
import numpy as np
import pytest
from ale_py import roms
from gymnasium.wrappers import AtariPreprocessing

from rnd.environments import player
from rnd.environments.atari_ids import find_rom, games, usual_id
from rnd.environments.montezuma import CELL
from rnd.environments.shrinking import Shrinker
from rnd.util.errors import BadInput
from tests.environments.builders import make
from tests.runs import ENVIRONMENT


def random_actions(env, count, seed=0):
    return np.random.default_rng(seed).integers(env.spec.actions, size=count).tolist()


@pytest.mark.parametrize(
    ("game", "height", "width", "skip"),
    [("MontezumaRevenge", 84, 84, 4), ("Breakout", 50, 71, 3), ("Breakout", 84, 84, 1)],
)
def test_frames_equal_gymnasiums_preprocessing(game, height, width, skip):
    ours = make(game, use_sticky_action=False, image_height=height, image_width=width, frame_skip=skip)
    assert ours.spec.frames_per_step == skip
    oracle = AtariPreprocessing(
        gymnasium.make(f"{game}NoFrameskip-v4"), noop_max=0, frame_skip=skip, screen_size=(width, height)
    )
    assert np.array_equal(ours.reset(seed=0)["image"][0], oracle.reset(seed=0)[0])
    episodes = 0
    for action in random_actions(ours, 1500):
        step, (frame, reward, terminated, _, _) = ours.step(action), oracle.step(action)
        assert (step.reward, step.terminated) == (reward, terminated)
        if terminated:
            episodes += 1
            assert np.array_equal(ours.reset()["image"][0], oracle.reset()[0])
        else:
            assert np.array_equal(step.frame["image"][0], frame)
    assert episodes


@pytest.mark.parametrize("rows", [210, 214, 230, 250])  # the games' screens
def test_resizing_only_the_changed_rows_gives_opencvs_pixels(rows):
    random = np.random.default_rng(0)
    screen = np.zeros((rows, 160), np.uint8)
    for height, width in itertools.product([*range(36, 130), rows, 2 * rows], [50, 80, 84, 160, 200]):
        shrink = Shrinker(screen.shape, height, width)
        for count in (3, 0, 20):
            screen[random.integers(rows, size=count)] = random.integers(256, size=(count, 160))
            expected = cv2.resize(screen, (width, height), interpolation=cv2.INTER_AREA)
            assert np.array_equal(shrink(screen)[0], expected), (height, width)


def test_every_spelling_skips_four_frames_and_shows_the_same_pixels():
    frames = []
    for name in ("MontezumaRevengeNoFrameskip-v4", "ALE/MontezumaRevenge-v5"):
        env = make(name)
        env.reset(seed=3)
        frames.append([env.step(action).frame["image"] for action in random_actions(env, 10)])
        assert env.ale.getEpisodeFrameNumber() == 40
    assert np.array_equal(*frames)


@pytest.mark.parametrize(
    "name",
    [
        *("MontezumaRevenge", "montezuma_revenge", "Montezuma's Revenge", "MontezumaRevenge-v0", "montezuma"),
        *("MontezumaRevengeDeterministic-v4", "ale_py:ALE/MontezumaRevenge-v5", "MontezumaRevenge-v5"),
    ],
)
def test_usual_spellings(name):
    assert find_rom(name) == "montezuma_revenge"


def test_every_game_is_found_and_no_other_environment_is_taken_for_one():
    assert all(find_rom(usual_id(rom)) == rom for rom in games().values())
    for name, spec in gymnasium.registry.items():
        assert bool(find_rom(name)) == ("ale_py" in str(spec.entry_point)), name


class Spy:
    def __init__(self, ale):
        self.ale, self.played = ale, []

    def act(self, action):
        self.played.append(action.value)
        return self.ale.act(action)

    def __getattr__(self, name):
        return getattr(self.ale, name)


def test_actions_stick_per_frame():
    env = make("MontezumaRevenge", sticky_action_prob=0.5)
    env.reset(seed=0)
    env.ale = spy = Spy(env.ale)
    wanted = np.arange(2000) % 17 + 1
    for action in wanted:
        env.step(action)
    late = np.reshape(spy.played, (-1, 4)) != wanted[:, None]
    assert late.mean(0) == pytest.approx([0.5, 0.25, 0.125, 0.0625], abs=0.03)


def test_a_lost_life_is_reported_and_ends_nothing():
    env = make("MontezumaRevenge")
    env.reset(seed=0)
    steps = []
    while not steps or not steps[-1].terminated:
        steps.append(env.step(3))  # walk right, off the platform
    assert sum(step.life_lost for step in steps[:-1]) >= 5
    assert {step.position.area for step in steps} == {1}


def test_the_clock_goes_round_the_last_row_in_128_frames_and_survives_a_restore():
    plain, timed, other = (
        make("MontezumaRevenge", clock=clock, image_width=40) for clock in (False, True, True)
    )
    frames, expected = ([env.reset(0)] + [env.step(0).frame for _ in range(40)] for env in (timed, plain))
    images = np.array([frame["image"][0] for frame in frames])
    assert np.array_equal(images[:, :-1], [frame["image"][0, :-1] for frame in expected])
    assert np.flatnonzero(images[10, -1]).tolist() == list(
        range(5, 13)
    )  # 40 of 128 frames, 12.5 of 40 pixels
    assert len(np.unique(images[:, -1], axis=0)) == 32
    assert np.array_equal(images[:9, -1], images[32:, -1])
    other.restore(timed.snapshot())
    assert np.array_equal(other.step(0).frame["image"], timed.step(0).frame["image"])


def test_a_closeup_lies_below_the_image_and_keeps_the_player_in_its_middle():
    plain, close = (make("MontezumaRevenge", closeup=closeup) for closeup in (False, True))
    plain.reset(0), close.reset(0)
    for action in [5] * 12 + [3] * 2:  # down the ladder, and along the belt
        expected, image = plain.step(action).frame["image"], close.step(action).frame["image"]
        assert image.shape == close.spec.shapes["image"] == (1, 84 + 16, 84)
        assert np.array_equal(image[:, :84], expected)
    row, column = close.locate_player()
    assert abs(column - close.ale.getRAM()[42]) <= 5
    near = close.ale.getScreenGrayscale()[row - 28 : row + 36, column - 42 : column + 42]
    assert np.abs(image[0, 84:] - near.reshape(16, 4, 84).mean(1)).mean() < 3


@pytest.mark.parametrize(("game", "is_black"), [("MontezumaRevenge", False), ("Venture", True)])
def test_a_game_whose_closeup_is_black_gets_a_note(game, is_black):
    env = make(game, closeup=True)
    assert (not env.reset(0)["image"][:, 84:].any()) == bool(env.spec.notes) == is_black


def test_a_closeup_is_black_beyond_the_screen_and_without_a_player():
    screen = np.full((210, 160), 200, np.uint8)
    corner = player.closeup(screen, (0, 159), width=84)[0]
    assert np.array_equal(corner, np.pad(np.full((9, 43), 200), ((7, 0), (0, 41))))
    assert not player.closeup(screen, None, width=84).any()


def test_an_episode_begins_with_one_to_so_many_idle_frames():
    env, waits = make("Pong", noop_starts=3), []
    env.reset(seed=0)
    env.ale = spy = Spy(env.ale)
    for _ in range(20):
        env.reset()
        waits.append(env.ale.getEpisodeFrameNumber())
    assert set(waits) == {1, 2, 3}
    assert spy.played == [0] * sum(waits)


def test_the_position_is_where_the_player_is_drawn():
    env = make("MontezumaRevenge", use_sticky_action=False)
    env.reset(seed=0)
    for action, steps in [(0, 2), (5, 14), (3, 3)]:  # stand, climb down, walk right
        position = [env.step(action) for _ in range(steps)][-1].position[1:]
        shirt = np.argwhere((env.render()[50:] == (200, 72, 72)).all(axis=-1)).mean(axis=0) + np.array(
            [50, 0]
        )
        assert CELL * (np.array(position) + 0.5) == pytest.approx(shirt, abs=3 + CELL / 2)


@pytest.mark.parametrize(
    ("game", "noops"),
    [("MontezumaRevenge", 0), ("MontezumaRevenge", 30), ("Breakout", 0), ("Qbert", 0), ("Tetris", 0)],
)
def test_snapshots_continue_exactly_in_another_emulator(game, noops):
    def play(env, actions):
        seen = []
        for action in actions:
            frame, *rest = env.step(action)
            seen.append(((env.reset() if rest[1] else frame)["image"].tobytes(), *rest))
        return seen

    original, restored = (make(game, noop_starts=noops) for _ in range(2))
    original.reset(seed=1)
    for trial in range(50):  # one restore in nine shows a forgotten sticky action
        actions = random_actions(original, 15, trial)
        play(restored, actions[:3])
        if trial % 7 == 6:
            original.reset()
        if trial % 5 == 4:
            restored.reset()
        restored.restore(original.snapshot())
        assert play(restored, actions) == play(original, actions), trial


def test_a_worker_needs_no_torch():
    modules = (
        "rnd.training.commands.cli, rnd.environments.backends.pool, rnd.training.algorithms.replay.server"
    )
    modules += ", rnd.environments.probe, rnd.training.search.particles, rnd.training.starts.along_route"
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], env=ENVIRONMENT).returncode == 0


def test_a_folder_of_roms_is_used_in_silence_and_named_when_it_lacks_the_game(monkeypatch, tmp_path, capsys):
    shutil.copy(roms.get_rom_path("pong"), tmp_path)
    monkeypatch.setenv("ALE_ROMS_DIR", str(tmp_path))
    assert make("Pong").spec.actions == 6
    assert capsys.readouterr().out == ""
    with pytest.raises(BadInput, match=r"ALE_ROMS_DIR.*breakout\.bin"):
        make("Breakout")
