"""Restoring environments, and the particles that play from there."""

import numpy as np
import pytest

from benchmarks.search import restores_are_exact
from rnd.environments.atari_env import AtariEnv
from rnd.environments.particles import Flight, ParticleWorker, State
from rnd.environments.restoring import checksum, make_restorable
from rnd.training.search.route_files import route_settings
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput
from tests.mazes import Odometer


def settings_of(env_name, **changes):
    return route_settings(Config(env_name=env_name, image_height=42, image_width=42, **changes), seed=0)


def fly(worker, seeds, steps):
    origin = (worker.first_frame(), b"", 0, 0.0, 0.0)
    return [Flight(*fields) for fields in worker.play([(seed, origin, ()) for seed in seeds], steps)]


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
    env = make_restorable(settings_of(f"tests.mazes:{kind}"), lambda: None)
    route = np.random.default_rng(0).integers(3, size=160).tolist()
    env.restore(b"", (), checksum(env.first_frame))
    straight = [checksum(env.step(action).frame) for action in route]
    for length in (128, 128, 150):  # the first makes the copy, and the second must not spoil it
        before = Odometer.steps
        env.restore(b"", route[:length], straight[length - 1])
        replayed = Odometer.steps - before
        assert [checksum(env.step(action).frame) for action in route[length:]] == straight[length:]
    assert replayed == steps_again


@pytest.mark.parametrize("env_name", ["tests.mazes:Odometer", "Pong"])
def test_a_route_that_arrives_elsewhere_is_noticed(env_name):
    env = make_restorable(settings_of(env_name), lambda: None)
    with pytest.raises(BadInput, match=r"did not give the same|no longer leads"):
        env.restore(b"", (1, 2, 2), checksum(env.first_frame))


def test_a_particle_plays_its_steps_and_keeps_only_what_it_survived():
    settings = settings_of("Montezuma")
    game, flights = (
        AtariEnv("montezuma_revenge", settings),
        fly(ParticleWorker(lambda: None, settings), [0, 1], 90),
    )
    assert sum(len(flight.states) for flight in flights) > 2
    start = game.reset() and game.state_dict()
    for flight in flights:
        assert len(flight.places) == 90 > len(flight.actions)
        assert flight.deaths
        assert flight.doomed
        game.load_state_dict(start)
        steps = [game.step(action) for action in flight.actions]
        assert not any(step.life_lost for step in steps)
        states = [State(*fields) for fields in flight.states]
        assert all(checksum(steps[state.length - 1].frame) == checksum(state.frame) for state in states)


def test_a_particle_backs_away_five_steps_from_an_end_and_further_when_that_does_not_help():
    worker = ParticleWorker(lambda: None, settings_of("tests.toys:Counter-v0", env_kwargs={"length": 13}))
    # It ends at 13 and returns to 8, twice. The third end, after 23 steps, takes it back to 4.
    for steps, deaths, kept in ((13, 1, [4, 8]), (18, 2, [4, 8]), (23, 3, [4]), (28, 3, [4, 8])):
        (flight,) = fly(worker, [0], steps)
        assert (flight.deaths, [State(*fields).length for fields in flight.states]) == (deaths, kept)


def test_where_steps_cost_points_a_route_may_end_only_with_its_episode():
    settings = settings_of(
        "tests.toys:Counter-v0", env_kwargs={"length": 99, "rewards": [-1]}, max_steps_per_episode=7
    )
    (flight,) = fly(ParticleWorker(lambda: None, settings), [0], 10)
    assert [(score, len(actions)) for score, actions in flight.finishes] == [(-7, 7)]


@pytest.mark.slow
@pytest.mark.parametrize("rom", ["montezuma_revenge", "pitfall", "qbert", "tetris", "tic_tac_toe_3d"])
def test_a_chain_of_restores_is_a_game_that_can_be_played(rom):
    assert restores_are_exact(rom, particles=4)
