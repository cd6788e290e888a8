"""The command line and rnd.train, as a user meets them."""

import subprocess
from pathlib import Path

import pytest
import yaml

from rnd.training.commands.arguments import make_parser
from rnd.training.commands.cli import main
from rnd.training.settings import PRESETS, Request
from rnd.util.config.schema import Config, flag_of, key_of
from rnd.util.signals import StopFlag
from tests.runs import (
    ENVIRONMENT,
    GAME,
    TOY,
    assert_same_run,
    command,
    flags,
    train,
    updates,
)


@pytest.fixture
def rnd_train(monkeypatch, capsys):
    """The command in this process. Returns its status, output and errors."""
    monkeypatch.setattr(StopFlag, "listen", lambda _: None)

    def call(*arguments):
        return main(["train", *arguments, "--in-process"]), *capsys.readouterr()

    return call


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--num-worker", "8"], "did you mean --num-workers?"),
        (["--gamma", "0.9"], "did you mean --ext-reward-discount?"),
        (["--lr=0.1"], "did you mean --learning-rate?"),
        (["--resume"], "did you mean --state-dict?"),
        (["--confg", "a"], "did you mean --config?"),
        (["--env-name", "Breakout-ram-v4"], "played from pixels here. Use BreakoutNoFrameskip-v4"),
        (
            ["--env-name", "tests.misbehaving:NeedsSize-v0"],
            "'size'. Its arguments are set by EnvKwargs",
        ),
        (["my.yaml"], "did you mean --config my.yaml?"),
        (["--num-workers", "1.5"], "--num-workers: NumWorkers cannot be 1.5"),
        (["--config", "missing.yaml"], "missing.yaml: No such file"),
        (["--preset", "atari"], "the presets are continuous, minigrid"),
        (["--env-name", "MontezumaRevnge"], "Did you mean MontezumaRevenge?"),
        (["--env-name", "ALE/Breakoutt-v5"], "Did you mean Breakout?"),
        (["--env-name", "Warlords"], "single player"),
        (["--env-name", "Pendulum-v1", "--env-kwargs", "g=9"], "expected a mapping"),
        (["--env-name", "no_such_module:Env-v0"], "No module named 'no_such_module'"),
        (["--optim-device", "cuda:63"], "--optim-device cpu"),
        (["--state-dict", "missing.pt"], "missing.pt does not exist"),
        (["--state-dict", "."], "holds no checkpoints"),
        (["--state-dict", __file__], "is not a checkpoint"),
        (["--save-path", "."], "is a folder"),
        (["--save-path", f"{__file__}/a.pt"], "cannot be written"),
        (["--run-dir", __file__], "cannot be written"),
        (["--num-workers", "16384", "--rollout-steps", "65536"], "GB of memory, and the limit here is"),
        (
            ["--algorithm", "a2c", "--ppo-passes", "2"],
            "PPOPasses has no effect with Algorithm a2c; it is for ppo",
        ),
        (["--replay-size", "5000"], "it is for dqn and r2d2"),
        (
            ["--algorithm", "a3c", "--num-workers", "16384", "--rollout-steps", "999"],
            "Lower NumWorkers, RolloutSteps or",
        ),
        (["--algorithm", "dqn", "--replay-size", "1e9"], "GB. Lower ReplaySize"),
        (["--algorithm", "dqn", "--replay-size", "4e4"], "learning would never start"),
        (["--algorithm", "dqn", "--non-greedy-share", "0.1"], "needs Exploration td or variance"),
        (["--algorithm", "r2d2", "--replay-size", "100"], "must be at least 21,056"),
        (["--algorithm", "r2d2", "--sequence-steps", "20"], "some steps would never be learned from"),
    ],
)
def test_bad_input_gets_status_2_and_one_message_and_leaves_nothing(rnd_train, arguments, message):
    status, _, errors = rnd_train(*arguments)
    assert (status, errors.count("\n")) == (2, 1)
    assert message in errors
    assert not list(Path().iterdir())


def test_the_help_fits_two_screens_and_shows_the_default_presets_values(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    with pytest.raises(SystemExit):
        make_parser().parse_args(["train", "--help"])
    text = capsys.readouterr().out
    assert len(text.splitlines()) <= 90
    assert all(each in text for each in ("--help-all", "--env-name", "(default: 0.0005)"))


def test_the_whole_help_explains_every_key(capsys):
    text = subprocess.run(
        [*command({}), "--help-all"], capture_output=True, text=True, env=ENVIRONMENT | {"COLUMNS": "999"}
    ).stdout
    for name, field in Config.model_fields.items():
        assert flag_of(name) in text
        assert f"{key_of(name)}: {field.description}" in text
    assert text.split("\n\n")[1].startswith("examples:\n  rnd train")
    for word, key in [
        ("gamma", "ExtRewardDiscount"),
        ("GAE", "PPOAdvLambda"),
        ("intrinsic", "IntCoeff"),
        ("learning rate", "LearningRate"),
        ("target network", "TargetEverySteps"),
    ]:
        assert any(word.lower() in line.lower() and f"{key}:" in line for line in text.splitlines())


def test_a_mistyped_command_is_offered_the_documented_ones_alone(monkeypatch, capsys):
    monkeypatch.setattr(StopFlag, "listen", lambda _: None)
    with pytest.raises(SystemExit, match="2"):
        main(["trian"])
    assert (
        "(choose from train, search, sweep, status, eval, report, export, doctor)"
        in capsys.readouterr().err.replace("'", "")
    )


def test_flags_win_over_the_file_and_the_file_over_the_preset(rnd_train):
    Path("my.yaml").write_text("Seed: 1\nExtCoeff: 3\nRecurrent: true")
    extra = ["--seed", "9", "--seed", "2", "--no-recurrent", "--clip-rewards", "--epoch-steps", "2"]
    assert rnd_train("--preset", "vector", "--config", "my.yaml", *flags(TOY), *extra)[0] == 0
    resolved = yaml.safe_load(Path("run/config.yaml").read_text())
    expected = {
        "Seed": 2,
        "ExtCoeff": 3,
        "Recurrent": False,
        "ClipRewards": True,
        "PPOPasses": 2,
        "FrameStack": 1,
    }
    assert resolved.items() >= expected.items()
    assert rnd_train("--config", "run/config.yaml", "--run-dir", "again")[0] == 0
    assert_same_run("run", "again")


@pytest.mark.parametrize(
    ("settings", "size", "said"),
    [
        ({"num_workers": 4}, 512, "makes one minibatch"),
        ({"num_workers": 3, "batch_size": 100}, 96, "makes 4 minibatches"),
        ({"num_workers": 6, "batch_size": 200, "recurrent": True}, 256, "3 minibatches of whole sequences"),
    ],
)
def test_the_minibatch_is_rounded_with_a_note(capsys, settings, size, said):
    assert Request().finalize(Config(**settings)).batch_size == size
    assert said in capsys.readouterr().out


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_is_valid_as_it_stands(preset):
    config = Request.read(preset).on_preset()
    assert Request().finalize(config) == config


def test_the_default_folder_follows_the_learning_settings_alone():
    settings = GAME | {"run_dir": None, "num_epochs": 1}
    folder = train(settings)
    assert folder.parent == Path.cwd() / "runs"
    assert folder.name.startswith("MontezumaRevenge-ppo-rnd-seed0-")
    assert (
        train(settings, env_name="ALE/MontezumaRevenge-v5", num_epochs=2, env_processes=2, save_path="a.pt")
        == folder
    )
    assert updates(folder) == [1, 2]
    assert train(settings, learning_rate=0.01) != folder


def test_a_preset_is_suggested_to_a_new_run_and_not_to_one_that_resumes(capsys):
    train(GAME, num_epochs=1)
    assert "try --preset montezuma-fast" in capsys.readouterr().out
    train(GAME, num_epochs=2)
    assert "try --preset" not in capsys.readouterr().out
    train(GAME, num_epochs=1, env_name="Solaris", run_dir="other")
    assert "try --preset montezuma-cpu" in capsys.readouterr().out
