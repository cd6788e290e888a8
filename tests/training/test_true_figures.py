"""A figure means what it says, and what an environment offers is used or pointed out."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rnd.environments.episodes import scalars
from rnd.environments.observations import ObservationReader
from rnd.training.commands.evaluate import describe, evaluate
from rnd.training.evaluation.summary import summarize
from rnd.training.report.command import write_report
from rnd.training.report.groups import group_runs
from rnd.training.report.options import ReportOptions
from rnd.training.report.records import read_runs
from rnd.training.runs.status import read_status, record_failure
from rnd.util.errors import BadInput
from rnd.util.run_folder import find_runs
from tests.runs import SEARCH, SMALL, assert_same_run, best_route, lines, make_run, train

STEPS = SMALL | {"env_name": "tests.tricky:Steps", "num_epochs": 2}
TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi-"))


def played(folder, episodes=4, **settings):
    return evaluate(folder, False, None, {"in_process": True, "eval_episodes": episodes} | settings)


def test_the_score_is_the_tasks_own_under_a_wrapper_that_rescales_it():
    folder = train(STEPS, env_wrappers=["gymnasium.wrappers:NormalizeReward"])
    result = played(folder)
    assert (lines(folder)[-1]["episode/score"], result["mean"]) == (5, 5)
    assert 5 not in (lines(folder)[-1]["episode/wrapped_return"], result["wrapped_return"])
    assert "through EnvWrappers" in describe(result)


def test_a_wrapper_may_take_several_steps_and_both_sums_resume():
    settings = STEPS | {"env_kwargs": {"rewards": [1, 2, 3, 4, 0, 0]}, "env_wrappers": ["tests.tricky:Twice"]}
    train(settings, num_epochs=1)
    assert_same_run(train(settings), train(settings, run_dir="whole"))
    assert {(each["score"], each["wrapped_return"]) for each in lines("run", "episodes.jsonl")} == {(10, 1)}


def test_a_wrapper_whose_moments_would_be_lost_is_refused():
    with pytest.raises(BadInput, match="moments of NormalizeObservation"):
        train(STEPS, env_wrappers=["gymnasium.wrappers:NormalizeObservation"])
    assert not Path("run").exists()


def test_nested_info_is_flattened_without_the_clock():
    info = {"achievements": {"wood": 1, "tools": {"axe": np.True_}}, "episode": {"r": 2.0, "t": 0.1}}
    info["itself"] = loop = {}
    loop["again"] = loop
    assert scalars(info) == {"achievements/wood": 1, "achievements/tools/axe": True, "episode/r": 2.0}


@pytest.mark.usefixtures("_undrawn")
def test_a_mean_over_some_episodes_says_over_how_many(capsys):
    folder = train(STEPS, env_kwargs={"rewards": [0], "infos": [{"success": True, "time": 1}, {"time": 3}]})
    last = {name: value for name, value in lines(folder)[-1].items() if name.startswith("info")}
    assert last == {"info/success": 1, "info/time": 2, "info_episodes/success": 24}
    assert "success 1 (in 32 of 64 episodes)" in describe(played(folder, 64))
    write_report([folder], Path("out"), ReportOptions(metric="success"))
    assert "only the episodes that gave it" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("env_name", "scores", "is_a_rate"),
    [
        ("Montezuma", [0, 0], False),
        ("Breakout", [0, 1], False),
        ("a:B", [0, 0], False),
        ("a:B", [0, 1], True),
    ],
)
def test_points_are_no_success_rate(env_name, scores, is_a_rate):
    summary = summarize([{"score": score, "length": 1} for score in scores], env_name)
    assert ("success_interval" in summary) == is_a_rate


@pytest.mark.parametrize("is_on", [False, True])
def test_a_mask_that_is_not_used_gets_a_note(capsys, is_on):
    train(SMALL, env_name=TAXI, num_epochs=1, use_action_masks=is_on)
    assert ("add --use-action-masks" in capsys.readouterr().out) != is_on


def test_floats_from_0_to_1_are_not_learned_as_a_black_screen(capsys):
    dim = np.random.default_rng(0).random((40, 40), np.float32)
    with pytest.raises(BadInput, match="black screen"):
        ObservationReader(spaces.Box(0, 255, dim.shape, np.uint8), 40, 40)(dim)
    fading = ObservationReader(spaces.Box(0, 255, dim.shape), 40, 40)
    fading(255 * dim), fading(dim)
    assert not capsys.readouterr().err
    ObservationReader(spaces.Box(0, 255, dim.shape), 40, 40)(dim)
    assert "black screen" in capsys.readouterr().err


def test_a_policy_that_falls_long_before_a_dense_routes_end_has_no_success():
    env, actions = gymnasium.make("CartPole-v1"), []
    state, _ = env.reset(seed=0)
    for _ in range(164):
        actions.append(int(state[2] + 0.5 * state[3] > 0))
        state, *_ = env.step(actions[-1])
    Path("search/routes").mkdir(parents=True)
    route = {"env_name": "CartPole-v1", "agent_steps": 1, "actions": actions, "rewards": [1] * 164}
    Path("search/routes/best.json").write_text(json.dumps(route))
    settings = {"num_workers": 8, "rollout_steps": 128, "batch_size": 1024, "num_epochs": 1}
    folder = train(SMALL | settings, env_name="CartPole-v1", demonstrations="search")
    assert lines(folder)[-1]["demonstration/success"] < 0.1


def test_a_cost_at_the_finish_is_the_routes_score():
    route = best_route(train(SEARCH, env_name=STEPS["env_name"], env_kwargs={"rewards": [0] * 7 + [-8]}))
    assert (route["score"], route["length"]) == (-8, 8)


def test_arriving_at_no_cost_beats_a_fall():
    assert best_route(train(SEARCH, env_name="tests.tricky:Cliff"))["actions"] == [1, 1, 1]


@pytest.mark.usefixtures("_undrawn")
def test_a_search_that_finds_nothing_has_no_route_and_says_so(capsys):
    folder = train(SEARCH, env_name=STEPS["env_name"], env_kwargs={"rewards": [0] * 8})
    assert "found no reward" in capsys.readouterr().out
    assert not (folder / "routes").exists()
    assert "route/score" not in lines(folder)[-1]
    with pytest.raises(BadInput, match="had found no route"):
        evaluate(folder, False, None, {})
    assert write_report([folder], Path("out")).exists()


def test_runs_with_other_arguments_are_of_other_tasks():
    for number, game in enumerate(["breakout", "breakout", "pong"]):
        make_run(f"runs/{number}", EnvName="a:B", EnvKwargs={"game": game, "mode": 0}, Seed=number)
    tasks = group_runs(read_runs([Path("runs")]))
    assert {name: [len(group.runs) for group in groups] for name, groups in tasks.items()} == {
        "a:B game=breakout": [2],
        "a:B game=pong": [1],
    }


def test_a_run_that_is_killed_after_its_last_save_has_finished():
    record_failure(folder := train(STEPS), "the process was killed by signal 9")
    assert (read_status(folder).state, read_status(folder).error) == ("finished", None)


def test_status_and_report_find_the_same_runs():
    expected = [make_run(name) for name in ("runs/a", "runs/sweep/b")]
    assert find_runs([Path("runs")]) == [run.folder for run in read_runs([Path("runs")])] == expected
