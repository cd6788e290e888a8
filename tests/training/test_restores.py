"""Waypoints on the real emulator, and a search that takes turns with the policy."""

import json
import math
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from rnd.agents import q_learning
from rnd.agents.cloning import Cloning
from rnd.environments.atari_env import AtariEnv
from rnd.environments.contract import EnvSettings
from rnd.environments.factory import make_environment
from rnd.training.algorithms.table import algorithm_of
from rnd.training.report.command import write_report
from rnd.training.runs import status
from rnd.training.search.route_files import route_settings
from rnd.training.settings import Request
from rnd.training.starts import along_waypoints
from rnd.training.starts.along_waypoints import DEATH_PAY, PATIENCE_STEPS, REWARD_PAY, TENTH, WAYPOINT_PAY
from rnd.training.starts.following import follow_route
from rnd.training.starts.waypoints import without_loops
from rnd.util.config.layers import entries_of
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput
from tests.mazes import GOAL_PAY
from tests.runs import DATA, GAME, SMALL, assert_same_run, best_route, lines, train, under

NOOP, UP, RIGHT, LEFT, DOWN = 0, 2, 3, 4, 5
TO_THE_KEY = json.loads((DATA / "route-to-the-key.json").read_text())
SETTINGS = route_settings(Config(image_height=42, image_width=42), seed=0)
SEARCHING = SMALL | {
    "env_name": "tests.mazes:Maze",
    "env_kwargs": {"side": 5},
    "bonus": "none",
    "num_workers": 8,
    "rollout_steps": 16,
    "batch_size": 128,
    "search_steps": 12 * 128,
    "num_epochs": 20,
}


@cache
def followed(*actions):
    return follow_route(make_environment(SETTINGS), SETTINGS, list(actions), 0, with_waypoints=True)


def starts(actions, number):
    """Environment 0 plays from the reset, and 1 restarts."""
    return followed(*actions).starts(0)(make_environment(SETTINGS), number)


@pytest.mark.parametrize(
    ("columns", "paid_at", "kept"),
    [
        ([0, 4, 8, 12], None, [0, 1, 2, 3]),
        ([0, 4, 8, 12, 8, 4, 8, 12, 16], None, [0, 1, 2, 7, 8]),
        ([0, 4, 4, 5, 8], None, [0, 3, 4]),  # waiting
        ([0, 4, 8, 4, 0], 2, [0, 1, 2, 3, 4]),  # there and back, for a reward
        ([0, 30, 60, 90, 0, 30, 60], None, [0, 1, 2, 3, 4, 5, 6]),  # on to a screen that looks the same
        ([30, 60, 90, 0, 30, 0, 90, 60, 64], None, [0, 7, 8]),  # into the next screen and out again
    ],
)
def test_loops_are_cut_between_rewards(columns, paid_at, kept):
    places = np.array([(0, column) for column in columns], float)
    assert without_loops(places, [step == paid_at for step in range(len(columns))]).tolist() == kept


def test_the_screen_gives_the_place_that_the_ram_has():
    waypoints, env = followed(*TO_THE_KEY).waypoints, make_environment(SETTINGS)
    env.reset(0)
    in_ram = [env.ale.getRAM()[[43, 42]]]
    for action in TO_THE_KEY:
        env.step(action)
        in_ram.append(env.ale.getRAM()[[43, 42]])
    offsets = waypoints.places - np.array(in_ram)[waypoints.steps] * [-1, 1]
    assert np.abs(offsets - np.median(offsets, axis=0)).max() <= 4
    assert 50 < len(waypoints.steps) < len(TO_THE_KEY)


def test_a_game_from_the_reset_is_paid_for_each_waypoint_and_scored_by_the_game():
    game = starts(TO_THE_KEY, 0)
    game.begin(0)
    steps = [game.step(action) for action in TO_THE_KEY]
    assert (steps[-1].reward, sum(step.points for step in steps), game.measures) == (REWARD_PAY, 100, None)
    waypoints = len(followed(*TO_THE_KEY).waypoints.steps)
    assert sum(step.reward for step in steps[:-1]) == pytest.approx(WAYPOINT_PAY * (waypoints - 2))


def test_going_to_and_fro_earns_nothing_and_a_fall_costs():
    game = starts([DOWN] * 12, 0)
    game.begin(0)
    there, back = ([game.step(action).reward for _ in range(count)] for action, count in ((DOWN, 5), (UP, 8)))
    assert sum(there) == pytest.approx(-sum(back))
    assert sum(back) < 0
    fall = [game.step(RIGHT) for _ in range(15)]
    assert [step.reward for step in fall if step.life_lost] == [DEATH_PAY]


def test_a_reward_that_the_route_does_not_have_counts_as_a_lost_life():
    route = followed(*TO_THE_KEY)
    other = [3 * reward for reward in route.rewards[0]]
    game = along_waypoints.WaypointRewards(make_environment(SETTINGS), route.waypoints, other)
    game.begin(0)
    last = [game.step(action) for action in TO_THE_KEY][-1]
    assert (last.points, last.reward, last.life_lost, last.terminated) == (100, DEATH_PAY, True, False)


@pytest.mark.parametrize("idle_steps", [0, PATIENCE_STEPS + 2])
def test_after_a_failure_the_player_is_found_anywhere_on_its_screen(idle_steps):
    game, late = starts(TO_THE_KEY, 0), len(TO_THE_KEY) - 10
    game.begin(0)
    for _ in range(idle_steps):
        game.step(NOOP)
    game.env.restore(followed(*TO_THE_KEY).points[late].snapshot)
    assert [game.step(action) for action in TO_THE_KEY[late:]][-1].reward == (
        REWARD_PAY if idle_steps else DEATH_PAY
    )


def test_an_episode_without_progress_is_truncated_and_fails_its_tenth():
    route = followed(*TO_THE_KEY)
    episode = along_waypoints.WaypointRestarts(
        make_environment(SETTINGS), route.waypoints, route.rewards[0], route.points[:1], 0
    )
    episode.begin(0)
    steps = [episode.step(NOOP) for _ in range(PATIENCE_STEPS + 2)]
    ends = [number for number, step in enumerate(steps, start=1) if step.truncated]
    assert ends[0] in (PATIENCE_STEPS + 1, PATIENCE_STEPS + 2)
    assert not any(step.terminated for step in steps)
    assert [step.reward for step in steps[2:64]] == [0] * 62
    assert episode.measures == {TENTH.format(1): 0, "demonstration/success": 0}


def test_most_episodes_begin_near_the_last_failure():
    episode, random, places = starts(TO_THE_KEY, 1), np.random.default_rng(0), []
    episode.begin(0)
    while len(places) < 30:
        step = episode.step(int(random.choice([LEFT, RIGHT])))
        if step.terminated or step.truncated:
            failed_at = episode.state_dict()["place"]["reached"]
            episode.begin()
            places.append(failed_at - episode.state_dict()["place"]["reached"])
    assert sum(0 <= behind <= 32 for behind in places) >= 22


def test_a_restart_goes_on_exactly_from_its_saved_state():
    settings = Config(image_height=42, image_width=42).section(EnvSettings)
    one, other = (followed(*TO_THE_KEY).starts(0)(make_environment(settings), 1) for _ in range(2))
    actions = np.random.default_rng(0).integers(18, size=80).repeat(5).tolist()

    def play(episode, actions):
        for action in actions:
            step = episode.step(action)
            frame = episode.begin() if step.terminated or step.truncated else step.frame
            yield step.reward, frame["image"].tobytes()

    one.begin(0)
    list(play(one, actions[:150]))
    other.env.restore(one.env.snapshot())
    other.load_state_dict(one.state_dict())
    assert list(play(one, actions[150:])) == list(play(other, actions[150:]))


def kinds(folder):
    return "".join(
        "s" if "search/states" in each else "p" if "learning_rate" in each else "r" for each in lines(folder)
    )


def test_the_search_takes_turns_with_the_policy_which_clones_its_route():
    folder = train(SEARCHING)
    turns = kinds(folder)
    assert Counter(turns)["s"] == 12
    assert turns.index("r") < turns.index("p") < turns.rindex("s") < turns.rindex("p")
    assert all("loss/cloning" in line for line in lines(folder) if "loss/policy" in line)
    assert lines(folder)[-1]["route/score"] == best_route(folder)["score"] == GOAL_PAY
    assert {each["env"] for each in lines(folder, "episodes.jsonl")} <= {0, 4}
    assert "route" not in status.describe([status.read_status(folder)]).split()[-2:]


@pytest.mark.slow
def test_the_policy_clones_frames_with_the_clock_and_the_search_goes_without(monkeypatch):
    cloned = []
    monkeypatch.setattr(Cloning, "follow", lambda _, expert, steps: cloned.append(expert.frames["image"][0]))
    brief = {
        "env_name": "Breakout",
        "num_workers": 4,
        "batch_size": 256,
        "search_steps": 768,
        "num_epochs": 6,
    }
    timed, plain = (
        train(brief, "montezuma-restores", clock=clock, run_dir=str(clock)) for clock in (True, False)
    )
    assert best_route(timed) == best_route(plain)
    assert (cloned[0][:, 0, -1] == 255).any(axis=1).all()
    assert not (cloned[-1][:, 0, -1] == 255).any()


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ({}, ""),
        ({"ext_reward_discount": 0.99}, "falls to the FinalDiscount"),
        ({"bonus": "rnd"}, "--no-clock"),
        ({"total_steps": 2_000_000}, "spans the whole budget"),
    ],
)
def test_a_flag_that_works_against_the_preset_gets_a_note(capsys, flags, told):
    request = Request.read("montezuma-restores", flags=entries_of(flags, "a flag"))
    config = request.finalize(request.on_preset())
    algorithm_of(config).check(config)
    notes = capsys.readouterr().out.splitlines()
    assert [told in each for each in notes] == [True] * bool(told)


def test_the_schedules_begin_once_the_search_is_over():
    folder = train(SEARCHING, decay_learning_rate=True, learning_rate=0.007)
    rates = {line["update"]: line["learning_rate"] for line in lines(folder) if "loss/policy" in line}
    assert [rates[8], rates[19], rates[20]] == pytest.approx([0.007, 0.002, 0.001])  # it takes 13 updates


def test_a_better_route_is_taken_up():
    folder = train(
        SEARCHING, env_kwargs={"side": 500}, env_name="tests.mazes:Trail", search_steps=2560, num_epochs=40
    )
    scores = [
        line["route/score"] for line, kind in zip(lines(folder), kinds(folder), strict=True) if kind == "r"
    ]
    assert len(set(scores)) > 1
    assert all(earlier <= later for earlier, later in pairwise(scores))
    assert best_route(folder)["score"] == lines(folder)[-1]["route/score"]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_it_resumes_exactly_at_every_kind_of_turn(monkeypatch, capsys, algorithm):
    monkeypatch.setattr(q_learning, "EXPERT_FADE", math.inf)  # it follows the budget, which is raised here
    settings = under(algorithm, SEARCHING, policy_lag=0, max_steps_per_episode=30)
    settings |= {"replay_size": 2000} if algorithm == "dqn" else {}
    for updates in (1, 3, 8, 9, 15):
        train(settings, num_epochs=updates)
    assert_same_run(folder := train(settings), train(settings, run_dir="whole"))
    assert "loss/cloning" in lines(folder)[-1]
    assert "not exact" not in capsys.readouterr().out


@pytest.mark.slow
def test_the_budget_counts_every_step_of_the_emulator(monkeypatch):
    played, step = Counter(), AtariEnv.step
    monkeypatch.setattr(AtariEnv, "step", lambda env, action: played.update("+") or step(env, action))
    settings = GAME | {
        "env_name": "Asterix",
        "max_steps_per_episode": 200,
        "bonus": "none",
        "num_init_steps": 0,
        "waypoints": True,
    }
    folder = train(
        settings, num_workers=4, rollout_steps=64, batch_size=256, search_steps=1000, num_epochs=14
    )
    assert "r" in kinds(folder)
    counted = lines(folder)[-1]["agent_steps"]
    assert 0.7 * counted < played["+"] <= counted


def test_without_a_reward_the_policy_trains_from_the_reset(capsys):
    folder = train(SEARCHING, env_kwargs={"side": 500}, search_steps=200, num_epochs=3)
    assert kinds(folder) == "ssp"
    assert "the search found no reward" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"policy_lag": 1}, "needs --policy-lag 0"),
        ({"demonstrations": "search"}, "each give a route"),
        ({"recurrent": True}, "SearchSteps restarts episodes"),
        ({"env_name": "tests.mazes:WildOdometer", "env_kwargs": {}}, "cannot be searched"),
    ],
)
def test_what_cannot_take_turns_is_refused_before_a_folder_is_made(changes, message):
    with pytest.raises(BadInput, match=message):
        train(SEARCHING | changes)
    assert not Path("run").exists()


@pytest.mark.slow
def test_the_report_shows_the_success_along_the_route_and_tells_of_the_restores():
    Path("search/routes").mkdir(parents=True)
    route = {"env_name": "MontezumaRevenge", "agent_steps": 1, "actions": TO_THE_KEY}
    Path("search/routes/best.json").write_text(
        json.dumps(route | {"rewards": followed(*TO_THE_KEY).rewards[0]})
    )
    folder = train(
        GAME,
        demonstrations="search",
        waypoints=True,
        num_workers=8,
        rollout_steps=64,
        max_steps_per_episode=100,
        batch_size=512,
    )
    assert "trained with restores" in write_report([folder], Path("report")).read_text()
    assert list(Path("report").glob("*-route.png"))
