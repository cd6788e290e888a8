"""Whole runs on environments that misbehave. Those with processes are in tests/system/test_misbehaving.py."""

import gymnasium
import numpy as np
import pytest

import rnd
from rnd.environments import codec
from rnd.environments.registration import describe_registration
from rnd.training.commands.evaluate import evaluate
from rnd.training.report.groups import group_runs
from rnd.training.report.records import read_runs
from rnd.util.errors import BadInput, RunFailed
from tests import misbehaving
from tests.runs import (
    TOY,
    assert_same_run,
    contents,
    lines,
    load,
    newest,
    rewrite,
    train,
    updates,
)


def on(name, **changes):
    return TOY | {"env_name": f"tests.misbehaving:{name}-v0"} | changes


@pytest.fixture
def register(monkeypatch):
    def call(**fields):
        spec = gymnasium.envs.registration.EnvSpec("Edited-v0", misbehaving.Counter, **fields)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)

    return call


def test_global_generators_follow_the_seed():
    assert_same_run(train(on("Gambler")), train(on("Gambler"), run_dir="again"))
    other = train(on("Gambler"), run_dir="other", seed=1)
    scores = [episode["score"] for folder in ("run", other) for episode in lines(folder, "episodes.jsonl")]
    assert len(set(scores)) == len(scores)


def test_an_exit_is_a_failure_of_that_environment():
    with pytest.raises(
        RunFailed, match=r"environment 0 \(tests.misbehaving:Quits-v0\) tried to end the process"
    ):
        train(on("Quits"))


def test_a_reward_past_float32_is_clipped_or_else_named(monkeypatch):
    monkeypatch.setattr(misbehaving.Returns, "outcome", (1e39, True, False, {}))
    assert lines(train(on("Returns")), "episodes.jsonl")[0]["score"] == 1e39
    with pytest.raises(
        RunFailed, match=r"Returns-v0 gave a reward of size 3.4e\+38 or more: set ClipRewards"
    ):
        train(on("Returns"), clip_rewards=False, run_dir="unclipped")


def test_stacked_frames_train_as_an_image():
    folder = train(on("Stacked", image_height=36, image_width=36, num_epochs=1))
    assert load(newest(folder))["environment"]["shapes"] == {"image": [12, 36, 36]}


def test_a_run_that_read_its_stack_as_numbers_goes_on_so(monkeypatch):
    with monkeypatch.context() as patch:
        reader = codec.ObservationReader
        patch.setattr(codec, "ObservationReader", lambda *given, **_: reader(*given, flat_stacks=True))
        train(on("SmallStacked", num_epochs=1))
    folder = train(on("SmallStacked", num_epochs=2))
    assert load(newest(folder))["environment"]["shapes"] == {"vector": [4 * 36 * 36 * 3]}
    assert evaluate(folder, False, None, {"in_process": True, "eval_episodes": 1})["scores"] == [3]
    policy = rnd.load_policy(folder)
    assert policy.act(policy.make_env().reset()[0]) in (0, 1)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"kwargs": {"length": 5}}, "argument length is 3 there and 5 here"),
        ({"kwargs": {"length": 3}, "max_episode_steps": 2}, "max_episode_steps is null there and 2 here"),
    ],
)
def test_a_changed_registration_counts_as_a_changed_setting(register, capsys, fields, message):
    register(kwargs={"length": 3})
    before = contents(folder := train(on("Edited", num_epochs=2, run_dir=None)))
    register(**fields)
    with pytest.raises(BadInput, match=message):
        train(on("Edited", run_dir=None))
    branches = [train(on("Edited", run_dir=None, state_dict=folder, num_epochs=n)) for n in (3, 4)]
    assert branches == 2 * [folder.with_name(f"{folder.name}-from-2")]
    assert contents(folder) == before
    evaluate(folder, False, None, {"in_process": True, "eval_episodes": 1})
    assert message in capsys.readouterr().err
    with pytest.warns(UserWarning, match=message):
        rnd.load_policy(folder)
    assert [len(groups) for groups in group_runs(read_runs([folder.parent])).values()] == [2]


def test_a_run_that_recorded_no_registration_goes_on(register):
    register(kwargs={"length": 3})
    rewrite(newest(train(on("Edited", num_epochs=1))), lambda saved: saved.update(registration=None))
    register(kwargs={"length": 5})
    assert updates(train(on("Edited", num_epochs=2))) == [1, 2]


def test_a_registration_holds_no_address_and_all_of_a_large_array(register):
    def described(last):
        register(kwargs={"rewards": [object(), lambda: 0, {"b", "a"}, np.arange(5000).clip(max=last)]})
        return describe_registration(gymnasium.make("Edited-v0"))

    assert described(4999) == described(4999) != described(4998)
