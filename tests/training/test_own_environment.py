"""An environment as it is: arguments, wrappers, its own metrics, any actions, and exact resume."""

import csv
import shutil
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch

import rnd
from rnd.environments import replay
from rnd.training.commands.evaluate import describe
from rnd.training.report.command import write_report
from rnd.training.runs.identity import default_folder
from rnd.training.settings import Request, read_settings
from rnd.util.errors import BadInput
from tests.environments.builders import make
from tests.runs import ALGORITHMS, TOY, assert_same_run, lines, load, newest, train, train_by_file, under
from tests.training.test_evaluation import evaluate
from tests.training.test_load_policy import play

WALK = TOY | {"env_name": "tests.tasks:Walk"}
WRAPPERS = [{"tests.tasks:Affine": {"plus": 1}}, "tests.tasks:Affine"]  # r -> 2 (2 r + 1)


def pay(episodes):
    (each,) = {episode["wrapped_return"] / episode["length"] for episode in episodes}
    return each


def eval_pay(folder, **flags):
    result = evaluate(folder, eval_episodes=2, **flags)
    return 2 * result.get("wrapped_return", result["mean"]) / sum(result["lengths"])


def test_arguments_and_wrappers_reach_training_evaluation_video_and_a_loaded_policy():
    folder = train(WALK, env_kwargs={"pay": 3, "size": 4}, env_wrappers=WRAPPERS)
    assert pay(lines(folder, "episodes.jsonl")) == eval_pay(folder, video="a.gif") == 14
    assert Path("a.gif").stat().st_size
    (env := rnd.load_policy(folder).make_env()).reset()
    assert env.step(1)[1] == 14
    assert train_by_file("run/config.yaml", num_epochs=5) == folder
    for change in ({"env_kwargs": {"pay": 2}}, {"env_wrappers": WRAPPERS[::-1]}):
        with pytest.raises(BadInput, match=r"other settings: Env[KW]"):
            train_by_file("run/config.yaml", **change)


def test_evaluation_on_a_held_out_level():
    folder = train(WALK, env_kwargs={"pay": 3, "size": 5}, env_wrappers=WRAPPERS)
    assert eval_pay(folder, env_kwargs={"pay": 0}) == 2
    assert eval_pay(folder, env_name="tests.tasks:Twin-v0") == 6
    with pytest.raises(BadInput, match=r"CartPole-v1 \(vector 4, 2 actions\).*Walk \(vector 5, 4 actions\)"):
        evaluate(folder, env_name="CartPole-v1")
    with pytest.raises(BadInput, match=r"4 continuous actions.*4 actions"):
        evaluate(folder, env_kwargs={"actions": "box"})
    with pytest.raises(BadInput, match=r"2 components, 2 x 2.*4 actions"):
        evaluate(folder, env_kwargs={"actions": "square"})


@pytest.mark.parametrize(
    "text",
    [
        "EnvWrappers: [a:B, {c.d:E: {x: 1e2}}]",
        "env_wrappers:\r\n- a:B  # first\r\n\r\n- c.d:E:\r\n    x: 100.0\r\nSeed: 0",
        "EnvWrappers: [\n  \u201ca:B\u201d,\n  c.d:E: {x: 1e2},\n]",
        "EnvWrappers:\n  a:B: {}\n  c.d:E:\n    x: 1e2",
    ],
)
def test_wrappers_are_read_however_they_are_typed(text):
    Path("a.yaml").write_text(text)
    config = Request.read(None, read_settings(Path("a.yaml"))).on_preset()
    assert config.env_wrappers == ["a:B", {"c.d:E": {"x": 100.0}}]
    assert config.replace(env_wrappers="a:B, c:D").env_wrappers == ["a:B", "c:D"]
    assert default_folder(config) != default_folder(config.replace(env_wrappers="none"))


def test_a_block_that_mixes_tabs_and_spaces_is_refused_with_the_cause():
    Path("a.yaml").write_text("EnvKwargs:\n\tpay: 3\n  size: 4")
    with pytest.raises(BadInput, match=r"line 2.*indented with spaces"):
        Request.read(None, read_settings(Path("a.yaml"))).on_preset()


def test_a_name_means_an_own_id_before_a_class_and_a_list_may_stand_for_a_tuple():
    assert [make(f"tests.tasks:{name}").spec.shapes["vector"] for name in ("Twin", "CartPole", "Pong")] == [
        (5,),
        (2,),
        (2,),
    ]
    resize = {"gymnasium.wrappers:ResizeObservation": {"shape": [5, 6]}}
    pixels = make("tests.toys:Counter-v0", env_kwargs={"shape": [40, 40]}, env_wrappers=resize)
    assert pixels.spec.shapes == {"vector": (30,)}


@pytest.mark.parametrize(
    ("given", "goal"),
    [
        ({"goal": (3, np.int64(4))}, (3, 4)),
        ("{goal: {tuple: [3, 4]}}", (3, 4)),
        ("{goal: [inf, -.inf, 'inf']}", [np.inf, -np.inf, "inf"]),
        ({"goal": np.array([0.5, np.inf])}, np.array([0.5, np.inf])),
    ],
)
def test_arguments_arrive_as_they_were_given(given, goal):
    folder = train(WALK, env_name="tests.tasks:Pong", env_kwargs=given, num_epochs=1)
    assert train_by_file("run/config.yaml", num_epochs=2) == folder
    assert repr(rnd.load_policy(folder).make_env().unwrapped.given[0]) == repr(goal)


def test_a_class_that_takes_no_render_mode_is_filmed_and_gets_nested_tuples():
    folder = train(WALK, env_name="tests.tasks:Pong", env_kwargs="{walls: [[1, 2]]}", num_epochs=1)
    assert rnd.load_policy(folder).make_env().unwrapped.given[1] == ((1, 2),)
    evaluate(folder, eval_episodes=1, video="a.gif")
    assert Path("a.gif").stat().st_size


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"env_wrappers": "gymnasium.wrappers:NormalizeObservation"}, "NormalizeObservation are not saved"),
        ({"env_name": "tests.tasks:Path"}, "not a class that derives from gymnasium.Env"),
        ({"env_name": "os:makedirs", "env_kwargs": "{name: called}"}, "nor a function in a file of your own"),
        ({"env_name": "rnd.util.files:require_writable"}, "nor a function in a file of your own"),
        ({"env_wrappers": "tests.tasks:not_a_class"}, "not a class that derives from gymnasium.Wrapper"),
        ({"env_wrappers": "gymnasium.wrappers.TimeLimit"}, "expected module:Class"),
        ({"env_wrappers": "gymnasium.wrappers:TimeLimit"}, "wrapper .*TimeLimit.*'max_episode_steps'"),
        ({"env_kwargs": "{sise: 3}"}, "unexpected keyword argument 'sise'.*EnvKwargs"),
        ({"env_kwargs": "{actions: few}"}, "KeyError: 'few'.*EnvKwargs"),
        ({"env_name": "Pong", "env_kwargs": "{mode: 1}"}, "ale_py:AtariEnv"),
        ({"use_action_masks": True}, "needs the key action_mask"),
        ({"use_action_masks": True, "env_kwargs": "{actions: box}"}, "for discrete actions"),
        (under("dqn", WALK, env_kwargs="{actions: box}"), "are continuous. Use ppo"),
        (under("r2d2", WALK, env_kwargs="{actions: many}"), "10,000 combinations. Use ppo"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_made(changes, words):
    with pytest.raises(BadInput, match=words):
        train(changes if "algorithm" in changes else WALK | changes)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_info_reaches_the_logs_the_console_evaluation_and_the_report(capsys):
    folder = train(WALK, num_epochs=6)
    infos, last = [episode["info"] for episode in lines(folder, "episodes.jsonl")], lines(folder)[-1]
    means = {f"info/{key}": fmean(info[key] for info in infos) for key in ("is_success", "cost $1 or $2")}
    assert {name: last[name] for name in last if name.startswith("info/")} == pytest.approx(means)
    assert 0 < means["info/is_success"] < 1
    assert f"success {means['info/is_success']:.0%}" in capsys.readouterr().out
    assert b"info/is_success" in next(folder.glob("tensorboard/*")).read_bytes()
    result = evaluate(folder, eval_episodes=5)
    assert result["info"]["cost $1 or $2"] == fmean(result["lengths"])
    assert "Info:   is_success" in describe(result)
    page = write_report([folder], Path("out")).read_text()
    assert ("Walk-info.png" in page, "<th>Success</th>" in page) == (True, True)
    (row,) = csv.DictReader(Path("out/results.csv").read_text().splitlines())
    assert float(row["info/is_success"]) == last["info/is_success"]


def test_the_keys_of_info_have_a_limit(capsys):
    folder = train(WALK, env_kwargs={"keys": 70})
    assert {len(episode["info"]) for episode in lines(folder, "episodes.jsonl")} == {64}
    assert sum(name.startswith("info/") for name in lines(folder)[-1]) == 64
    assert capsys.readouterr().err.count("more than 64 numbers") == 1


def walk(algorithm, actions, mask=None, **changes):
    own = {"env_kwargs": {"actions": actions, "mask": mask}, "use_action_masks": bool(mask)}
    return under(algorithm, WALK, **own | changes)


@pytest.mark.parametrize(
    "settings",
    [
        TOY | {"env_name": "CartPole-v1", "policy_lag": 1},
        TOY | {"env_name": "minigrid:MiniGrid-DoorKey-5x5-v0", "max_steps_per_episode": 11},
        TOY | {"env_name": "Pendulum-v1", "max_steps_per_episode": 11, "recurrent": True},
        walk("ppo", "box", policy_lag=1, self_imitation=1, bonus="examples.count_bonus:CountBonus"),
        walk("ppo", "many", "info", self_imitation=1, policy_lag=1),
        walk("a2c", "box", recurrent=True),
        walk("a2c", "pair", "observation", encoder="mlp"),
        walk("dqn", "pair", "info", exploration="td"),
        walk("r2d2", "discrete", "observation"),
    ],
)
def test_a_gymnasium_run_resumes_exactly_and_takes_only_allowed_actions(settings, capsys):
    if "minigrid" in settings["env_name"]:
        pytest.importorskip("minigrid")
    for updates in (1, 3, 5):
        folder = train(settings, num_epochs=updates)
    assert "not exact" not in capsys.readouterr().out
    assert_same_run(folder, train(settings, num_epochs=5, run_dir="whole"))
    assert evaluate(folder, eval_episodes=2, eval_greedy=True)["scores"]
    assert play(rnd.load_policy(folder), seed=0)


@pytest.mark.parametrize("actions", [("box",), ("many", "info")])
def test_a3c_takes_any_actions_and_replays_its_episodes(actions, capsys):
    train(walk("a3c", *actions), num_epochs=1)
    folder = train(walk("a3c", *actions, target_every_steps=None))
    assert "not exact" not in capsys.readouterr().out
    assert evaluate(folder, eval_episodes=2, video="a.gif")["scores"]


@pytest.mark.parametrize("source", ["new", "legacy", "python", "leaf", "wrapped"])
def test_a_draw_that_does_not_show_yet_is_replayed_too(source):
    settings = WALK | {"env_name": "tests.tasks:HiddenWalk", "env_kwargs": {"source": source}}
    train(settings, env_wrappers="tests.tasks:OwnSpace", num_epochs=3)
    assert_same_run(
        *(
            train(settings, env_wrappers="tests.tasks:OwnSpace", num_epochs=5, run_dir=name)
            for name in ("run", "whole")
        )
    )


def test_only_an_episode_that_goes_another_way_restarts(capsys):
    settings = WALK | {"env_name": "tests.tasks:MoodyWalk", "env_kwargs": {"length": 10}, "num_workers": 8}
    train(settings, num_epochs=1)
    Path("moody").touch()
    ends = [
        each["agent_steps"] // 8 - each["length"]
        for each in lines(train(settings, num_epochs=3), "episodes.jsonl")
    ]
    assert "did not lead to the same observation and score again, so episodes" in capsys.readouterr().out
    assert 0 < ends.count(0) < 8  # these began at the start, and the others at the resume
    assert ends.count(0) + ends.count(8) == 8


@pytest.mark.parametrize(
    ("name", "words"), [("GlobalWalk", "`np.random` cannot be"), ("Walk", "past the 5 steps")]
)
def test_what_cannot_be_replayed_restarts_with_a_note(monkeypatch, capsys, name, words):
    monkeypatch.setattr(replay, "MAX_STEPS", 5 if name == "Walk" else 100)
    settings = WALK | {"env_name": f"tests.tasks:{name}", "env_kwargs": {"length": 10}}
    train(settings, num_epochs=1)
    episodes = lines(train(settings, num_epochs=3), "episodes.jsonl")
    assert words in capsys.readouterr().out
    assert {each["agent_steps"] // 3 - each["length"] for each in episodes} == {8}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_init_from_takes_the_networks_and_normalizers_and_nothing_else(algorithm, monkeypatch):
    source = load(newest(train(under(algorithm, WALK), run_dir="easy", learning_rate=0.01)))["state"][
        "learner"
    ]
    hard = under(algorithm, WALK, env_kwargs={"length": 9}, init_from="easy", seed=5, keep_checkpoints=9)
    folder = train(hard, num_epochs=1)
    start = load(folder / "checkpoints/update-000000000.pt")
    first = start["state"]["learner"]
    if "exploration" in first["policy"]:
        assert first["policy"].pop("exploration")[0] == 1
        for own, key in ((source, "exploration"), (source, "stream_weights"), (first, "stream_weights")):
            del own["policy"][key]
    torch.testing.assert_close(*([own["policy"], own["bonus"]] for own in (first, source)), atol=0, rtol=0)
    assert (first["optimizer"], start["progress"]["agent_steps"], len(lines(folder))) == ({}, 0, 1)
    shutil.rmtree("easy")
    assert len(lines(train(hard, init_from=Path("easy").absolute(), num_epochs=2))) == 2


def test_init_from_may_bring_another_learner_and_a_new_bonus(capsys):
    easy = train(WALK, "paper", run_dir="easy", bonus="none")
    folder = train(under("a2c", WALK), init_from=newest(easy), num_epochs=1)
    assert "starting from the policy of easy/" in capsys.readouterr().out
    before, after = (load(path)["state"]["learner"] for path in (newest(easy), min(folder.glob("*/update*"))))
    torch.testing.assert_close([after["policy"], after["played"]], [before["policy"]] * 2)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"env_name": "Pendulum-v1"},
            r"Pendulum-v1 \(vector 3, 1 continuous action\).*Walk \(vector 2, 4 actions\)",
        ),
        ({"hidden_size": 16}, "HiddenSize is 8 there and 16 here"),
        (under("dqn", WALK), "Algorithm is ppo there and dqn here"),
        ({"init_from": "nowhere"}, "InitFrom nowhere does not exist"),
    ],
)
def test_init_from_refuses_what_does_not_fit(changes, words):
    train(WALK, run_dir="easy", num_epochs=1)
    with pytest.raises(BadInput, match=words):
        train({"init_from": "easy"} | (changes if "algorithm" in changes else WALK | changes))
    assert not Path("run").exists()


@pytest.mark.slow
def test_rnd_train_passes_tuples_and_arrays_on_as_they_are():
    own = {"env_kwargs": {"goal": [(3, 4), np.array([0.5])]}, "env_wrappers": ("tests.tasks:Affine",)}
    folder = rnd.train(WALK | own, env_name="tests.tasks:Pong", num_epochs=1, in_process=True)
    assert repr(rnd.load_policy(folder).make_env().unwrapped.given[0]) == "[(3, 4), array([0.5])]"
