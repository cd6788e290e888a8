"""Teaching a policy a search's route."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import rnd
from rnd.agents.cloning import expert_examples
from rnd.environments.contract import EnvSettings
from rnd.environments.factory import make_environment
from rnd.rollout import gather
from rnd.training.report.groups import group_runs
from rnd.training.report.records import read_runs
from rnd.training.starts.along_route import SUCCESS, RouteStarts
from rnd.training.starts.demonstrations import demonstrate, read_route
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput
from tests.mazes import GOAL_PAY
from tests.runs import GAME, MAZE, SMALL, assert_same_run, best_route, lines, load, make_run, newest, train

DOWN, RIGHT = 5, 3
TAUGHT = SMALL | {"env_name": "tests.mazes:Maze", "demonstrations": "search", "num_workers": 4}
DRAWN = "tests.mazes:DrawnOdometer"
ZIGZAG = [0, 1] * 7


def write_route(env_name="tests.mazes:Maze", actions=ZIGZAG, rewards=(0,) * 13 + (GOAL_PAY,), at="search"):
    Path(at, "routes").mkdir(parents=True, exist_ok=True)
    route = {"env_name": env_name, "agent_steps": 99, "actions": actions, "rewards": rewards}
    Path(at, "routes/best.json").write_text(json.dumps(route))


def write_descent():
    """Down Montezuma's first ladder."""
    write_route("MontezumaRevenge", [DOWN] * 12, [0] * 12)


def restarting(steps, **settings):
    config = Config(demonstrations="search", **settings)
    frames, _, _, rewards, points, _ = demonstrate(config, read_route(config))
    env, chosen = (
        make_environment(config.section(EnvSettings)),
        [point for point in points if point.step in steps],
    )
    return RouteStarts(env, chosen, rewards, 0), frames


def play(environment, action):
    steps = [environment.step(action)]
    while not (steps[-1].terminated or steps[-1].truncated):
        steps.append(environment.step(action))
    return steps


def test_a_restart_goes_on_as_the_route_did():
    write_descent()
    environment, shown = restarting(range(1, 11), use_sticky_action=False)
    images = [image.tobytes() for image in shown["image"]]
    starts = [images.index(environment.begin(0)["image"].tobytes())]
    for _ in range(20):
        assert environment.step(DOWN).frame["image"].tobytes() == images[starts[-1] + 1]
        starts.append(images.index(environment.begin()["image"].tobytes()))
    assert len(set(starts)) > 5


def test_restarts_from_one_point_draw_other_sticky_actions():
    write_descent()
    environment, _ = restarting([0], sticky_action_prob=0.9)
    environment.begin(0)
    outcomes = set()
    for _ in range(5):
        outcomes.add([environment.step(DOWN) for _ in range(4)][-1].frame["image"].tobytes())
        environment.begin()
    assert len(outcomes) > 1


def test_a_lost_life_ends_an_episode_and_the_next_tries_again_plays_on_or_restarts():
    write_route("MontezumaRevenge", [DOWN] * 40, [0] * 40)
    environment, shown = restarting([0], use_sticky_action=False)
    environment.begin(0)
    kinds, seen = Counter(), set()
    for _ in range(12):
        for action in [DOWN] * 20 + [RIGHT] * 30:
            if (step := environment.step(action)).terminated:
                break
            seen.add(step.frame["image"].tobytes())
        assert step.life_lost
        state, last = environment.env.snapshot(), step.frame["image"].tobytes()
        image = environment.begin()["image"].tobytes()
        if image == last:
            kinds["plays on"] += environment.env.snapshot() == state
        elif image == shown["image"][0].tobytes():
            kinds["restarts"] += 1
        else:
            kinds["tries again"] += image in seen
        environment.begin(0)
    assert (len(+kinds), kinds.total()) == (3, 12)


def test_a_checkpoint_keeps_where_to_try_again():
    write_route("MontezumaRevenge", [DOWN] * 40, [0] * 40)
    (one, _), (other, _) = restarting([0]), restarting([0])
    for _ in range(3):
        one.begin(0)
        for action in [DOWN] * 20 + [RIGHT] * 60:
            snapshot, saved = one.env.snapshot(), one.state_dict()
            if one.step(action).terminated:
                break
        other.env.restore(snapshot)
        other.load_state_dict(saved)
        assert other.step(action).life_lost
        assert (one.begin()["image"] == other.begin()["image"]).all()


def test_where_no_step_pays_reaching_the_end_is_a_success():
    maze = {"env_name": "tests.mazes:Maze", "env_kwargs": {"side": 2, "step_cost": 20}}
    write_route(actions=[0, 1], rewards=[-20, -10])
    environment, _ = restarting([1], **maze)
    for action, arrives in ((1, True), (0, False)):
        environment.begin(0)
        play(environment, action)
        assert environment.measures == {SUCCESS: arrives}


def test_an_episode_ends_behind_the_route_and_a_reward_gives_it_the_next_segments_time():
    maze = {"env_name": "tests.mazes:Maze", "env_kwargs": {"side": 3, "bait": True}}
    write_route(actions=[2, 2, 2, 2, 0] + [1] * 10, rewards=[0] * 4 + [1] + [0] * 10)
    environment, _ = restarting([1], **maze)
    environment.begin(0)
    assert len(play(environment, 2)) == 1.5 * 4 + 30
    environment.begin()
    assert len(play(environment, 0)) == 1 + 1.5 * 10 + 30


def test_a_cloned_stack_is_the_one_that_an_actor_would_see():
    frames, ages = {"vector": torch.arange(5.0).view(5, 1)}, torch.tensor([0, 1, 2, 0, 1])
    expert = expert_examples(frames, torch.zeros(5), ages, stack=3)
    assert gather(expert.frames, expert.stacks[[0, 2, 4]])["vector"][..., 0].tolist() == [
        [0, 0, 0],
        [0, 1, 2],
        [3, 3, 4],
    ]


def test_restarted_episodes_are_learned_from_and_count_in_no_score():
    write_route(actions=[0, 1] * 3, rewards=[0] * 5 + [GOAL_PAY])
    folder = train(TAUGHT, env_kwargs={"side": 4}, max_steps_per_episode=4, num_epochs=6)  # 6 from the reset
    assert max(line.get("demonstration/success", 0) for line in lines(folder)) > 0
    assert [(each["env"], each["score"]) for each in lines(folder, "episodes.jsonl")] == [(0, 0)] * 12
    assert {line["episode/score"] for line in lines(folder)} == {0}
    assert {each["score"] for each in load(folder / "checkpoints/best.pt")["progress"]["recent"]} == {0}


def test_an_episode_that_began_along_the_route_is_not_scored_in_a_branch_without_it():
    write_route()
    settings = TAUGHT | {"max_steps_per_episode": 8, "num_epochs": 1}  # all have just begun at the save
    folder = train({"state_dict": train(settings), "run_dir": "branch", "num_epochs": 2}, demonstrations=None)
    assert {each["length"] for each in lines(folder, "episodes.jsonl")} == {8}
    assert {each["env"] for each in lines(folder, "episodes.jsonl")} == {0}


@pytest.mark.slow
def test_the_policy_clones_the_route():
    write_route()
    settings = {
        "ext_coeff": 1e-9,
        "bonus": "none",
        "hidden_size": 32,
        "learning_rate": 0.01,
        "frame_stack": 1,
    }
    policy = rnd.load_policy(train(TAUGHT | settings, ppo_passes=4, num_epochs=15))
    places = np.cumsum([(0, 0)] + [(1, 0), (0, 1)] * 7, axis=0, dtype=np.float32)
    assert [policy.act(place, greedy=True) for place in places[:-1]] == ZIGZAG


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.slow
def test_it_resumes_exactly_without_the_search_and_maps_only_episodes_from_the_reset(lag):
    write_descent()
    settings = GAME | {"demonstrations": "search", "encoder": "foreground", "policy_lag": lag}
    whole = train(settings, run_dir="whole")
    train(settings, num_epochs=2)
    shutil.rmtree("search")
    assert_same_run(train(settings), whole)
    assert np.load(whole / "map.npz")["visits"].sum() == 4 * 8


@pytest.mark.parametrize("environments", [4, 5])
@pytest.mark.slow
def test_a_gymnasium_environment_resumes_exactly_whichever_kind_its_worker_steps_last(environments):
    write_route()
    settings = TAUGHT | {"num_workers": environments, "max_steps_per_episode": 5}
    train(settings, num_epochs=2)
    assert_same_run(train(settings), train(settings, run_dir="whole"))


@pytest.mark.slow
def test_a_real_searchs_route_is_taught_and_a_branch_may_add_change_and_drop_it(capsys):
    maze = {"side": 3}
    route = best_route(train(MAZE, env_kwargs=maze, bonus="none", run_dir="search"))
    write_route(actions=[0, 0, 1, 1], rewards=[0, 0, 0, GOAL_PAY], at="other")
    folder, taught = train(TAUGHT, env_kwargs=maze, demonstrations=None, num_epochs=1), []
    for number, source in enumerate(["search", "other", None], start=2):
        folder = train(
            {"state_dict": folder, "run_dir": f"{number}", "num_epochs": number}, demonstrations=source
        )
        taught.append(load(newest(folder))["state"].get("demonstration", {}).get("actions"))
    assert taught == [route["actions"], [0, 0, 1, 1], None]
    assert ["loss/cloning" in line for line in lines(folder)] == [False, True, True, False]
    assert f"after {route['agent_steps']} steps of search" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("route", "changes", "message"),
    [
        ({}, {"demonstrations": "elsewhere"}, "must be the run folder of a search"),
        ({"actions": "left"}, {}, "is not a route: actions"),
        ({"actions": [0], "rewards": [0]}, {}, "Let it search longer"),
        ({"env_name": "Pong"}, {}, "is a search of Pong"),
        ({}, {"env_kwargs": {"side": 3}}, "10 in 14 steps there, and 10 in 4 steps here"),
        ({}, {"recurrent": True}, "does not work with Recurrent"),
        (
            {"env_name": DRAWN, "rewards": [0] * 14},
            {"env_name": DRAWN},
            "its episodes cannot restart along a route",
        ),
    ],
)
def test_what_cannot_be_taught_is_refused_before_a_folder_is_made(route, changes, message):
    write_route(**route)
    with pytest.raises(BadInput, match=message):
        train(TAUGHT | changes)
    assert not Path("run").exists()


@pytest.mark.parametrize(("searches", "sizes"), [("aabb", [2, 2]), ("abcd", [4]), ("aaaa", [4])])
def test_a_report_pools_seeds_that_each_had_their_own_search_and_tells_of_the_restores(searches, sizes):
    for number, search in enumerate(searches):
        make_run(f"runs/{number}", Seed=number, Demonstrations=search)
    (groups,) = group_runs(read_runs([Path("runs")])).values()
    assert [len(group.runs) for group in groups] == sizes
    assert "trained with restores" in " ".join(groups[0].caveats())
