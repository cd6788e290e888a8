"""Restoring environments, and the particles that play from there."""

import numpy as np
import pytest

from benchmarks.search import restores_are_exact
from rnd.environments.factory import make_environment
from rnd.environments.frames import pack_frame
from rnd.environments.snapshot import NotRestorable, Snapshot
from rnd.training.search.particles import Start, State, explore, prepare
from rnd.training.search.playback import episode_seed
from rnd.training.search.route_files import route_settings
from rnd.util.config.schema import Config
from tests.mazes import Odometer


def settings_of(env_name, **changes):
    return route_settings(Config(env_name=env_name, image_height=42, image_width=42, **changes), seed=0)


def prepared(env_name):
    """An environment, and the snapshot of its beginning."""
    env = make_environment(settings := settings_of(env_name))
    return env, Snapshot(seed=episode_seed(settings), frame=pack_frame(prepare(env, settings)[0]))


def play(settings, seeds, steps):
    env = make_environment(settings)
    origin = State(prepare(env, settings)[0], b"", 0, 0.0, 0.0)
    return explore(env, settings, [Start(seed, origin, ()) for seed in seeds], steps)


@pytest.mark.parametrize(
    ("kind", "steps_again"),
    [
        ("Odometer", 150 - 128),
        ("GlobalOdometer", 150 - 128),
        ("CarriedOdometer", 150 - 128),
        ("LockedOdometer", 150),
        ("ForgetfulOdometer", 150),
    ],
)
def test_a_gymnasium_route_is_restored_from_a_copy_where_copies_are_exact(kind, steps_again):
    env, origin = prepared(f"tests.mazes:{kind}")
    route = np.random.default_rng(0).integers(3, size=160).tolist()
    env.restore(origin)
    straight = [pack_frame(env.step(action).frame) for action in route]
    for length in (128, 128, 150):  # the first makes the copy, and the second must not spoil it
        before = Odometer.steps
        env.restore(origin._replace(actions=tuple(route[:length]), frame=straight[length - 1]))
        replayed = Odometer.steps - before
        assert [pack_frame(env.step(action).frame) for action in route[length:]] == straight[length:]
    assert replayed == steps_again


@pytest.mark.parametrize("env_name", ["tests.mazes:Odometer", "Pong"])
def test_a_route_that_arrives_elsewhere_is_noticed(env_name):
    env, origin = prepared(env_name)
    with pytest.raises(NotRestorable, match="did not lead to the same"):
        env.restore(origin._replace(actions=(1, 2, 2)))


def test_a_particle_plays_its_steps_and_keeps_only_what_it_survived():
    settings = settings_of("Montezuma")
    game, rollouts = (
        make_environment(settings),
        [each for each in play(settings, range(4), 90) if each.deaths],
    )
    assert sum(len(rollout.states) for rollout in rollouts) > 2
    start = game.reset() and game.snapshot()
    for rollout in rollouts:
        assert len(rollout.positions) == 90 > len(rollout.actions)
        assert rollout.near_death
        game.restore(start)
        steps = [game.step(action) for action in rollout.actions]
        assert not any(step.life_lost for step in steps)
        assert all(
            pack_frame(steps[state.length - 1].frame) == pack_frame(state.frame) for state in rollout.states
        )


def test_a_particle_backs_away_five_steps_from_an_end_and_further_when_that_does_not_help():
    settings = settings_of("tests.toys:Counter-v0", env_kwargs={"length": 13})
    # It ends at 13 and returns to 8, twice. The third end, after 23 steps, takes it back to 4.
    for steps, deaths, kept in ((13, 1, [4, 8]), (18, 2, [4, 8]), (23, 3, [4]), (28, 3, [4, 8])):
        (rollout,) = play(settings, [0], steps)
        assert (rollout.deaths, [state.length for state in rollout.states]) == (deaths, kept)


def test_where_steps_cost_points_a_route_may_end_only_with_its_episode():
    settings = settings_of(
        "tests.toys:Counter-v0", env_kwargs={"length": 99, "rewards": [-1]}, max_steps_per_episode=7
    )
    (rollout,) = play(settings, [0], 10)
    assert [(score, len(actions)) for score, actions in rollout.finishes] == [(-7, 7)]


@pytest.mark.slow
@pytest.mark.parametrize("rom", ["montezuma_revenge", "pitfall", "qbert", "tetris", "tic_tac_toe_3d"])
def test_a_chain_of_restores_is_a_game_that_can_be_played(rom):
    assert restores_are_exact(rom, particles=4)
