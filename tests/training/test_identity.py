"""A thing is known by its content, never by its size or the spelling of its path."""

import json
import shutil
from pathlib import Path

import gymnasium
import pytest

import rnd
from rnd.training.commands.evaluate import evaluate
from rnd.training.report.groups import group_runs
from rnd.training.report.records import read_runs
from rnd.util.errors import BadInput
from tests.runs import SEARCH, SMALL, TOY, best_route, lines, load, newest, train, updates
from tests.tricky import Cued

CUED = SMALL | {"env_name": "tests.tricky:Cued", "bonus": "none", "frame_stack": 1}
REORDERED = {"keys": ["noise", "cue"], "buttons": ["idle", "press"]}
MAZE = SMALL | {"env_name": "tests.mazes:Maze", "env_kwargs": {"side": 2}, "num_epochs": 1}


def write_route(at, actions):
    Path(at, "routes").mkdir(parents=True, exist_ok=True)
    route = {"env_name": MAZE["env_name"], "agent_steps": 1, "actions": actions, "rewards": [0, 10]}
    Path(at, "routes/best.json").write_text(json.dumps(route))


def test_equal_spaces_in_another_order_are_read_as_in_training(monkeypatch):
    fast = {"learning_rate": 0.01, "rollout_steps": 32, "batch_size": 32, "ppo_passes": 4, "hidden_size": 16}
    folder, greedy = (
        train(CUED | fast, num_epochs=8),
        {"in_process": True, "eval_episodes": 30, "eval_greedy": True},
    )
    assert evaluate(folder, False, None, greedy)["mean"] == 1
    assert evaluate(folder, False, None, greedy | {"env_kwargs": REORDERED})["mean"] == 1
    child = train(CUED | fast, env_kwargs=REORDERED, init_from=folder, run_dir="child", num_epochs=1)
    assert lines(child)[0]["episode/score"] > 0.9
    monkeypatch.setattr(Cued.__init__, "__defaults__", tuple(REORDERED.values()))
    policy = rnd.load_policy(folder)
    assert [policy.act({"cue": cue, "noise": 1 - cue}, greedy=True)["press"] for cue in (0, 1)] == [0, 1]


def test_spaces_of_the_same_size_and_other_parts_are_refused():
    folder = train(CUED, num_epochs=1)
    with pytest.raises(BadInput, match=r"does not fit.*'other'.*trained on.*'noise'"):
        evaluate(folder, False, None, {"in_process": True, "env_kwargs": {"keys": ["cue", "other"]}})


def test_seeds_that_learned_other_routes_under_one_path_are_not_pooled():
    for seed, (path, actions) in enumerate([("found", [0, 1]), ("found", [1, 0]), ("copy", [0, 1])]):
        write_route(path, actions)
        train(MAZE, demonstrations=path, seed=seed, run_dir=f"runs/{seed}")
    (groups,) = group_runs(read_runs([Path("runs")])).values()
    assert [[run.config.seed for run in group.runs] for group in groups] == [[0, 2], [1]]
    assert groups[0].label != groups[1].label


def test_seeds_that_began_from_other_checkpoints_of_one_parent_are_not_pooled():
    for seed, parents_updates in enumerate([1, 1, 2]):
        train(TOY, num_epochs=parents_updates, run_dir="parent")
        train(TOY, num_epochs=1, init_from="parent", seed=seed, run_dir=f"runs/{seed}")
    (groups,) = group_runs(read_runs([Path("runs")])).values()
    assert [len(group.runs) for group in groups] == [2, 1]


@pytest.mark.parametrize("name", ["init_from", "demonstrations"])
def test_the_same_command_resumes_from_another_folder_and_after_a_move(monkeypatch, name):
    here = Path.cwd()
    train(MAZE, run_dir="given") if name == "init_from" else write_route("given", [0, 1])
    train(MAZE, **{name: here / "given"})
    shutil.copytree("given", "moved")
    train(MAZE, run_dir="given", num_epochs=2) if name == "init_from" else write_route("given", [1, 0])
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for count, path in ((2, "given"), (3, "moved")):
        assert (
            len(updates(train(MAZE, run_dir=here / "run", num_epochs=count, **{name: here / path}))) == count
        )
    assert load(newest(here / "run"))["state"].get("demonstration", {"actions": [0, 1]})["actions"] == [0, 1]
    shutil.copytree(here / "given", "other")
    with pytest.raises(BadInput, match="holds a run with other settings"):
        train(MAZE, run_dir=here / "run", num_epochs=4, **{name: "other"})


def test_after_a_reset_a_policy_has_forgotten_the_last_mask():
    taxi = next(name for name in gymnasium.registry if name.startswith("Taxi-"))
    policy = rnd.load_policy(train(SMALL, env_name=taxi, use_action_masks=True, num_epochs=1))
    observation, _ = (env := policy.make_env()).reset(seed=0)
    policy.reset()
    env.step(policy.act(observation))
    policy.reset()
    with pytest.raises(ValueError, match="needs the key action_mask"):
        policy.act(gymnasium.make(taxi).reset(seed=1)[0])


@pytest.mark.slow
def test_a_copy_that_forgets_an_argument_is_not_searched_on():
    settings = {"env_name": "tests.tricky:Prized", "env_kwargs": {"prize": 7}, "bonus": "none"}
    assert best_route(train(SEARCH | settings, rollout_steps=40, num_epochs=30))["score"] == 7
