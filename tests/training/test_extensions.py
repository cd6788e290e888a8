"""A researcher's own bonus and encoder, through whole runs."""

import shutil
from pathlib import Path

import pytest
import torch

import rnd
from rnd.agents.q_learning import QAgent
from rnd.bonus.intrinsic import IntrinsicRewards
from rnd.util.errors import BadInput
from tests.runs import ALGORITHMS, GAME, TOY, assert_same_run, lines, load, newest, train, under
from tests.training.algorithms.test_algorithms import spy_on
from tests.training.test_evaluation import decode, evaluate

OWN = {
    "bonus": "tests.extensions:Demanding",
    "bonus_options": {"width": 3},
    "encoder": "tests.extensions:Dense",
    "encoder_options": "{features: 5}",
}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_they_train_resume_exactly_evaluate_and_are_recorded_under_every_learner(algorithm, capsys):
    settings = under(algorithm, GAME | OWN, **{"target_every_steps": 20} if algorithm == "a3c" else {})
    first = load(newest(train(settings, num_epochs=3)))["state"]["learner"]
    last = load(newest(train(settings, num_epochs=5)))["state"]["learner"]
    assert "warning" not in capsys.readouterr().err
    if algorithm == "a3c":
        assert last["bonus"]["calls"] == 5 * 4  # in one process, the first worker plays every rollout
    else:
        assert last["bonus"]["calls"] == 5
        assert_same_run("run", train(settings, num_epochs=5, run_dir="whole"))
    for module, name, trains in [
        ("policy", "encoder.frozen", False),
        ("policy", "encoder.unused", False),
        ("policy", "encoder.last", True),
        ("bonus", "frozen", False),
        ("bonus", "target.0", True),
    ]:
        assert torch.equal(first[module][f"{name}.weight"], last[module][f"{name}.weight"]) != trains, name
    assert last["bonus"]["target.0.weight"].shape[0] == 3
    assert last["policy"]["embedding.weight"].shape[1] == 5
    assert lines("run")[-1]["loss/spread"] > 0
    assert evaluate("run", video="a.mp4", eval_episodes=2)["lengths"] == [13, 13]
    assert len(decode("a.mp4")) == 13


def test_a_bonus_sees_each_step_once_in_order(monkeypatch):
    scored, rewards = [], IntrinsicRewards.rewards
    monkeypatch.setattr(
        IntrinsicRewards, "rewards", lambda *given: scored.append(rewards(*given)) or scored[-1]
    )
    train(TOY, bonus="tests.extensions:Echo", num_epochs=3)
    seen = torch.cat([rollout.raw[:, 1] for rollout in scored]).long()
    assert (seen - seen // 100 % 10 * 100).tolist() == [1012, 23, 10_031] * 8  # less the actions


def test_a_replay_buffer_keeps_the_rewards_of_a_bonus_with_state(monkeypatch):
    batches = spy_on(
        monkeypatch,
        QAgent,
        "learn",
        lambda _, batch, *__: (
            batch.intrinsic.clone(),
            batch.frames["vector"][batch.stack - 1 : -1, :, 0].clone(),
            batch.actions.clone(),
        ),
    )
    train(under("r2d2", TOY), bonus="tests.extensions:Echo")
    assert batches
    for intrinsic, counts, actions in batches:
        assert torch.equal(intrinsic, torch.tensor([0.0, 1012, 23, 10_031])[counts.long()] + 100 * actions)


@pytest.mark.parametrize(
    ("key", "name", "options", "message"),
    [
        ("bonus", "NoRewards", {}, r"must define rewards\(self, transitions\)"),
        ("bonus", "NoSuper", {}, r"must call super\(\).__init__\(\)"),
        ("bonus", "Absent", {}, "tests.extensions has no Absent"),
        ("bonus", "Dense", {}, "not a class that derives from rnd.Bonus"),
        ("bonus", "Echo", {"size": 9}, "unexpected keyword argument 'size'"),
        (
            "bonus",
            "Faulty",
            {"fault": "flat"},
            r"shape \[T, N\], here \[8, 3\], and returned the shape \[24\]",
        ),
        ("bonus", "Faulty", {"fault": "numpy"}, "must return a tensor .* returned ndarray"),
        ("bonus", "Faulty", {"fault": "raises"}, r"KeyError: 'image' \(.*tests/extensions.py, line \d+\)"),
        ("bonus", "Faulty", {"fault": "bare loss"}, "losses must return a dict"),
        ("bonus", "Faulty", {"fault": "unreduced"}, r"scalar tensor, and 'mine' has the shape \[32\]"),
        ("bonus", "Faulty", {"fault": "clash"}, "loss/policy is a metric of the learner"),
        ("bonus", "Faulty", {"fault": "undeclared"}, "in environment_state.*ages"),
        ("bonus", "Faulty", {"fault": "lazy"}, "lazy layers"),
        ("bonus", "Faulty", {"fault": "infinite"}, "mask holds NaN or infinity"),
        ("bonus", "Pickled", {}, "weights_only"),
        ("bonus", "FalsePromise", {}, "rewards changes its state"),
        ("encoder", "NoForward", {}, "must set self.features"),
        ("encoder", "NoForward", {"features": 3}, r"must define forward\(self, stacks\)"),
        ("encoder", "WrongWidth", {}, r"here \[32, 6\], and returned the shape \[32, 2\]"),
        ("encoder", "Dense", {"layer": ["Dropout", 0.5]}, "as with dropout"),
        ("encoder", "Dense", {"layer": ["BatchNorm1d", 6]}, "as BatchNorm does.*Use LayerNorm"),
        ("encoder", "HiddenTensor", {}, "not in its state_dict"),
    ],
)
def test_a_mistake_is_one_message_before_anything_is_written(key, name, options, message):
    with pytest.raises(BadInput, match=f"^{key.title()} tests.extensions:{name}: .*{message}") as raised:
        train(TOY | {key: f"tests.extensions:{name}", f"{key}_options": options})
    assert "\n" not in str(raised.value)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (
            TOY | {"bonus": "tests.extensions:Faulty", "bonus_options": {"fault": "forgetful"}},
            "a resume will lose it",
        ),
        (
            GAME | {"encoder": "tests.extensions:Dense", "normalize_images": True},
            "NormalizeImages has no effect",
        ),
        (under("a3c", TOY, bonus="examples.count_bonus:CountBonus"), "each has its own counts"),
    ],
)
def test_what_works_otherwise_than_expected_is_pointed_out(settings, said, capsys):
    train(settings, num_epochs=1)
    assert said in "".join(capsys.readouterr())


@pytest.mark.parametrize("key", ["Bonus", "Encoder"])
@pytest.mark.parametrize("name", ["tests.extensions:Stranger", "tests.extensions:function", "pip.__main__:X"])
def test_a_checkpoint_that_names_anything_else_has_nothing_called(key, name):
    checkpoint = load(newest(train(TOY, num_epochs=1)))
    checkpoint["settings"][key] = name
    torch.save(checkpoint, "theirs.pt")
    cause = "so it was not called|would run a program"
    with pytest.raises(BadInput, match=cause):
        train({"state_dict": "theirs.pt", "num_epochs": 2})
    with pytest.raises(BadInput, match=cause):
        evaluate("theirs.pt")
    with pytest.raises(ValueError, match=cause):
        rnd.load_policy("theirs.pt")
    assert sorted(path.name for path in Path().iterdir()) == ["run", "theirs.pt"]


def test_options_are_part_of_a_run_and_a_branch_may_change_those_that_keep_the_shapes():
    settings = TOY | OWN | {"run_dir": None, "num_epochs": 1, "bonus_options": {"width": 3, "dropout": 0.5}}
    folder = train(settings)
    assert folder.name.startswith("Counter-v0-ppo-Demanding-seed0-")
    assert train(settings, bonus_options="{dropout: .5, width: 3}") == folder
    shutil.copy(newest(folder), "a.pt")
    assert train({"state_dict": "a.pt", "num_epochs": 2, "bonus_options": {"width": 3}}) != folder
    with pytest.raises(BadInput, match=r"does not fit .* size mismatch for target"):
        train({"state_dict": "a.pt", "num_epochs": 2, "bonus_options": {"width": 4}})


@pytest.mark.parametrize(
    "settings",
    [
        {
            "encoder": "impala",
            "encoder_options": {"channels": [4, 4]},
            "env_name": "tests.toys:Everything-v0",
        },
        {"encoder": "GRID", "env_name": "minigrid:MiniGrid-Empty-5x5-v0", "recurrent": True},
        {"encoder": "mlp", "bonus_options": {"convolutions": False}, "normalize_images": True},
        {"encoder": "examples.small_encoder:SmallCNN", "bonus": "examples.count_bonus:CountBonus"},
    ],
)
def test_our_other_encoders_and_the_examples_train_and_play(settings):
    assert len(evaluate(train(GAME | settings, num_epochs=2), eval_episodes=2)["scores"]) == 2


@pytest.mark.parametrize(
    ("encoder", "need"),
    [("impala", "an image"), ("foreground", "an image"), ("grid", "one small integer Box")],
)
def test_an_encoder_that_does_not_suit_the_observations_is_refused(encoder, need):
    with pytest.raises(BadInput, match=f"Encoder {encoder}: it needs {need}"):
        train(TOY, encoder=encoder)


def test_a_bonus_may_hold_rnds_of_the_runs_size_and_count_in_a_counter():
    settings = GAME | {"bonus": "tests.extensions:Nested", "bonus_outputs": 3}
    train(settings, num_epochs=2)
    assert_same_run(train(settings), train(settings, run_dir="whole"))
    state = load(newest("run"))["state"]["learner"]["bonus"]
    assert state["parts.1.target.head.0.weight"].shape[0] == 3
    assert state["parts.1.standardisers.0._extra_state"]["count"] == 30 + 96
    assert state["_extra_state"].total() == 96


def test_a3c_keeps_a_frozen_parameter_that_changes():
    settings = under("a3c", TOY, bonus="tests.extensions:Drifting")
    train(settings, num_epochs=1)
    assert rnd.load_policy(train(settings, num_epochs=2)).bonus.average.item() == 8


def test_a_presets_options_go_with_its_class_and_rnds_own_scale_is_refused():
    small = GAME | {"num_epochs": 1}
    assert (
        rnd.load_policy(train(small, "montezuma-fast", bonus="tests.extensions:TrainedTarget")).settings[
            "BonusOptions"
        ]
        == {}
    )
    with pytest.raises(BadInput, match="set IntRewardDiscount"):
        train(TOY, bonus_options={"discount": 0.5}, run_dir="other")


def test_rnd_train_says_what_to_do_with_a_class_that_cannot_be_imported():
    class Local(rnd.Bonus):
        pass

    with pytest.raises(ValueError, match="from my_module import Local"):
        rnd.train("vector", bonus=Local)
    with pytest.raises(ValueError, match="not an instance"):
        rnd.train("vector", bonus=Local())
