"""Whole searches in this process, and the commands that read them."""

import csv
import json
import shutil
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from ale_py import Action, ALEInterface, roms

import rnd
from rnd.training.commands.cli import main
from rnd.training.commands.evaluate import describe, evaluate
from rnd.training.report.command import write_report
from rnd.training.runs import status
from rnd.util.errors import BadInput, RunFailed
from rnd.util.signals import StopFlag
from rnd.util.video import Video
from tests.mazes import BAIT_PAY, GOAL_PAY, Maze
from tests.runs import (
    DATA,
    MAZE,
    ROOT,
    SEARCH,
    TOY,
    assert_same_search,
    best_route,
    lines,
    newest,
    rewrite,
    train,
)

SURFACE = json.loads((DATA / "public-surface.json").read_text())["search"]


def replayed(env, route):
    env.reset(seed=route["reset_seed"])
    return [env.step(action)[1] for action in route["actions"]]


def test_it_leaves_a_dead_end_that_pays_first_and_keeps_a_route_to_each():
    maze = {"side": 6, "bait": True}
    folder = train(
        MAZE, env_kwargs=maze, bonus="none", num_workers=2, num_epochs=60
    )  # one selected state a round
    routes = lines(folder, "routes/shortest.jsonl")
    assert BAIT_PAY in [line.get("route/score") for line in lines(folder)]
    assert [route["score"] for route in routes[-2:]] == [BAIT_PAY, GOAL_PAY]
    assert routes[-1] == best_route(folder)
    for route in routes:
        assert replayed(Maze(**maze), route) == route["rewards"]


def test_a_resume_continues_exactly():
    train(MAZE, env_kwargs={"side": 4}, num_epochs=2)
    assert_same_search(*(train(MAZE, env_kwargs={"side": 4}, run_dir=name) for name in ("run", "whole")))


def test_it_shortens_its_route():
    maze = {"side": 6, "step_cost": 0.125}
    folder = train(MAZE, env_kwargs=maze, bonus="none", seed=1, rollout_steps=24, num_epochs=30)
    lengths = [line["route/length"] for line in lines(folder) if "route/length" in line]
    assert lengths == sorted(lengths, reverse=True)
    assert lengths[-1] <= 0.75 * lengths[0]
    assert best_route(folder)["score"] == GOAL_PAY - 0.125 * lengths[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"env_name": "tests.tasks:Walk", "env_kwargs": {"actions": "box", "length": 40}},
        {"env_name": "tests.tasks:GlobalWalk", "env_kwargs": {"actions": "many", "mask": "info"}}
        | {"use_action_masks": True},
        {"env_name": "tests.toys:Everything-v0", "max_steps_per_episode": 12, "bonus": "none"},
        {"env_name": "Montezuma", "archive_size": 16},
    ],
    ids=["continuous", "masked components", "images and vectors", "Atari, with a full archive"],
)
def test_neither_a_resume_nor_the_processes_change_a_search(changes):
    settings = SEARCH | changes
    train(settings, num_epochs=2)
    assert_same_search(train(settings), train(settings, run_dir="whole", env_processes=2))


@pytest.mark.slow
def test_it_takes_the_key_and_a_bare_emulator_agrees():
    folder = train({"algorithm": "search", "seed": 100, "total_steps": 3000, "run_dir": "run"})
    while not (folder / "routes").exists():  # another type of CPU rounds differently, and takes another way
        steps = lines(folder)[-1]["agent_steps"]
        assert steps < 100_000
        train({"state_dict": "run", "total_steps": steps + 6000})
    route, ale = best_route(folder), ALEInterface()
    ale.setInt("random_seed", 0)
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(roms.get_rom_path("montezuma_revenge"))
    ale.reset_game()
    assert sum(ale.act(Action(value)) for value in route["frame_actions"]) == route["score"]
    assert (len(route["frame_actions"]), ale.lives()) == (4 * route["length"], 6)


@pytest.mark.slow
def test_frame_actions_are_the_emulators_values_and_not_our_indices():
    route = best_route(
        train(SEARCH, env_name="SpaceInvaders", frame_skip=3, num_workers=6, rollout_steps=300, num_epochs=1)
    )
    assert set(route["actions"]) & {2, 3, 4, 5}
    assert route["frame_actions"] == np.repeat(np.array([0, 1, 3, 4, 11, 12])[route["actions"]], 3).tolist()


@pytest.mark.slow
def test_it_drives_mountain_car_where_every_step_costs_a_point():
    route = best_route(train({"algorithm": "search", "total_steps": 20_000, "run_dir": "run"}, "vector"))
    assert sum(replayed(gymnasium.make("MountainCar-v0"), route)) == route["score"] > -160


def test_a_route_that_does_not_replay_to_its_score_is_not_written():
    with pytest.raises(RunFailed, match=r"scored 20 in \d+ steps scored 10 in \d+ steps on a new"):
        train(MAZE, env_name="tests.mazes:CheatingMaze", num_epochs=20)
    assert not Path("run/routes/best.json").exists()


@pytest.mark.slow
def test_snapshots_of_another_emulator_are_replaced_by_replays(capsys):
    train(SEARCH, num_epochs=2)
    rewrite(newest("run"), lambda checkpoint: checkpoint["state"].update({"ale-py": "0.1"}))
    rewrite(newest("run"), lambda checkpoint: checkpoint["state"]["archive"]["snapshots"]["content"].zero_())
    ours, theirs = (lines(folder)[-1] for folder in (train(SEARCH), train(SEARCH, run_dir="whole")))
    assert "the snapshots are of ale-py 0.1" in capsys.readouterr().out
    assert ours["loss/predictor"] == theirs["loss/predictor"]


def test_a_branch_with_another_seed_keeps_the_episode_that_its_routes_are_of():
    walk = SEARCH | {"env_name": "tests.tasks:Walk", "env_kwargs": {"length": 200}}
    parent = train(walk)
    branch = train({"state_dict": parent, "seed": 1, "num_epochs": 6, "run_dir": "branch"})
    assert best_route(branch)["reset_seed"] == best_route(parent)["reset_seed"]
    assert best_route(branch)["score"] > best_route(parent)["score"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--env-name=tests.mazes:WildOdometer"], "can be neither copied nor replayed"),
        (["--env-name=tests.mazes:CarriedOdometer", "--env-kwargs={seed: null}"], "neither copied nor"),
        (["--rollout-steps=3"], "keeps a state every 4 steps"),
        (["--bonus=icm"], "It cannot use icm"),
        (["--algorithm=dqn"], "For --algorithm dqn, use `rnd train`"),
        (["--use-sticky-action"], "UseStickyAction has no effect with Algorithm search"),
        (
            [
                "--env-name=CartPole-v1",
                "--archive-size=10000000",
                "--num-workers=16384",
                "--rollout-steps=65536",
            ],
            "Lower ArchiveSize",
        ),
    ],
)
def test_bad_input_gets_status_2_and_leaves_nothing(monkeypatch, capsys, arguments, message):
    monkeypatch.setattr(StopFlag, "listen", lambda _: None)
    assert main(["search", "--in-process", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_its_help_lists_its_own_settings_and_defaults(capsys):
    with pytest.raises(SystemExit):
        main(["search", "--help"])
    text = " ".join(capsys.readouterr().out.split())
    assert "or a search's particles. (default: 8)" in text
    assert "--ppo-passes" not in text


def test_its_files_and_fields_stay_and_are_explained():
    shutil.copytree(DATA / "format-1" / "montezuma-search", "run")  # a short search finds no route
    folder = train({"state_dict": "run", "num_epochs": len(lines("run")) + 1})
    assert all((folder / name).exists() for name in SURFACE["files"])
    assert best_route(folder).keys() >= set(SURFACE["route"])
    assert lines(folder)[-1].keys() >= set(SURFACE["metrics"])
    assert np.load(folder / "map.npz")["visits"][1].sum() == lines(folder)[-1]["agent_steps"]
    page = (ROOT / "docs" / "run-folder.md").read_text()
    assert [name for name in (*lines(folder)[-1], *best_route(folder)) if f"`{name}`" not in page] == []


def test_a_search_is_never_taken_for_a_policy():
    folder = train(MAZE, env_kwargs={"bait": True}, num_epochs=1)
    assert status.read_status(folder).score is None
    assert status.describe([status.read_status(folder)]).endswith("route 1")
    with pytest.raises(ValueError, match="a search has no policy"):
        rnd.load_policy(folder)
    with pytest.raises(BadInput, match="a search has no policy"):
        train(TOY, init_from=folder, run_dir="policy")
    with pytest.raises(BadInput, match="--episodes is for a policy"):
        evaluate(folder, False, None, {"eval_episodes": 5})


@pytest.mark.slow
def test_eval_replays_and_films_the_best_route():
    route = best_route(folder := train(MAZE, num_epochs=20))
    result = evaluate(folder, False, Video(Path("route.mp4"), 10), {})
    assert result.keys() >= set(SURFACE["eval"])
    assert "mean" not in result
    assert result["route"] == {"score": GOAL_PAY, "length": route["length"]}
    assert "not a policy's score" in " ".join(describe(result).split())
    assert imageio_ffmpeg.count_frames_and_secs("route.mp4")[0] == route["length"]


@pytest.mark.usefixtures("_undrawn")
def test_the_report_compares_routes_among_searches_and_never_with_a_policy(capsys):
    def table(name):
        return list(csv.DictReader(Path("out", name).read_text().splitlines()))

    train(MAZE, env_kwargs={"bait": True}, num_epochs=1, run_dir="runs/search")
    write_report([Path("runs")], Path("out"))
    assert [(row["metric"], row["mean"]) for row in table("summary.csv")] == [("route/score", "1.0")]
    train(
        TOY, env_name=MAZE["env_name"], env_kwargs={"bait": True}, max_steps_per_episode=5, run_dir="runs/ppo"
    )
    write_report([Path("runs")], Path("out"))
    assert sorted((row["metric"], row["runs"]) for row in table("summary.csv")) == [
        ("episode/score", "0"),
        ("episode/score", "1"),
    ]
    assert {(bool(row["score"]), row["route_score"]) for row in table("results.csv")} == {
        (True, ""),
        (False, "1.0"),
    }
    assert "runs/search searched with restores" in capsys.readouterr().err


@pytest.mark.slow
def test_the_report_draws_a_searchs_score_rooms_and_map():
    write_report([train(SEARCH)], Path("out"))
    names = {path.stem.removeprefix("MontezumaRevenge-") for path in Path("out").glob("*.png")}
    assert names == {"search", "coverage", "learning", "first-entries-1", "positions-1"}
    write_report([DATA / "format-1" / "montezuma-search"], Path("out"))  # it has a route
    assert "Best route, with restores" in Path("out/index.html").read_text()
    assert Path("out/MontezumaRevenge-curve.png").exists()
