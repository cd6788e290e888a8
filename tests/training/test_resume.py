"""Resuming, branching and keeping history. Kills and signals are in tests/system/test_faults.py."""

import errno
import os
import shutil
from pathlib import Path

import gymnasium
import pytest
import torch

from rnd.agents.train_state import TrainState
from rnd.training.collect.runner import ParallelEnvironmentRunner
from rnd.training.runs.progress import Progress
from rnd.training.runs.save_path import claim_save_path
from rnd.util.config.files import read_file
from rnd.util.config.layers import combine, read_layer
from rnd.util.errors import BadInput, RunFailed, Stopped
from rnd.util.signals import StopFlag
from tests.runs import GAME, TOY, assert_same_run, contents, lines, load, newest, rewrite, train, updates

EVERY = {"checkpoint_seconds": 0}


def cut_in_half(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("lag", [0, 1])
def test_a_raised_budget_continues_exactly(lag, recurrent):
    settings = GAME | {"policy_lag": lag, "recurrent": recurrent, "scale_rewards": True}
    settings |= {"normalize_images": lag != recurrent, "bonus_outputs": 3}
    train(settings, num_epochs=2)
    assert_same_run(
        train(settings, num_epochs=5, env_processes=2), train(settings, num_epochs=5, run_dir="whole")
    )


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize(
    ("owner", "method", "call"), [(TrainState, "step", 5), (ParallelEnvironmentRunner, "_begin", 7)]
)
def test_a_stop_within_an_update_or_a_rollout_saves_the_last_boundary(monkeypatch, lag, owner, method, call):
    stop, calls, original = StopFlag(), [], getattr(owner, method)

    def stop_at_that_call(*arguments, **options):
        calls.append(original(*arguments, **options))
        if len(calls) == call:
            stop.request(15)
        return calls[-1]

    monkeypatch.setattr(owner, method, stop_at_that_call)
    with pytest.raises(Stopped):
        train(GAME, stop=stop, policy_lag=lag)
    assert 0 < load(newest("run"))["progress"]["update"] == len(updates("run")) < 4
    assert_same_run(train(GAME, policy_lag=lag), train(GAME, policy_lag=lag, run_dir="whole"))


def test_without_snapshots_the_episodes_restart_and_the_run_says_so(capsys):
    rewrite(
        newest(train(TOY, num_epochs=1)),
        lambda saved: saved["state"]["runner"].update(
            environments=[{"why_not_restorable": "it has no snapshots"}] * 3
        ),
    )
    episodes = lines(train(TOY, num_epochs=2), "episodes.jsonl")
    assert "has no snapshots, so episodes in progress restart" in capsys.readouterr().out
    assert [each["agent_steps"] for each in episodes if each["env"] == 0] == [9, 18, 24 + 9, 24 + 18]


def test_a_new_budget_under_a_schedule_is_pointed_out(capsys):
    train(TOY, num_epochs=2)
    train(TOY, num_epochs=3)
    for budget in (2, 2):
        train(TOY, num_epochs=budget, decay_learning_rate=True, run_dir="decaying")
    assert "schedule" not in capsys.readouterr().out
    train(TOY, num_epochs=3, decay_learning_rate=True, run_dir="decaying")
    assert "jumps to its new schedule: DecayLearningRate" in capsys.readouterr().out


def test_a_finished_run_is_left_as_it_is(capsys):
    before = contents(train(TOY) / "checkpoints"), lines("run")
    assert (contents(train(TOY, num_epochs=3) / "checkpoints"), lines("run")) == before
    assert "has finished its 4 updates" in capsys.readouterr().out


def test_the_last_few_checkpoints_and_the_best_are_kept(monkeypatch):
    monkeypatch.setattr(Progress, "score", property(lambda progress: -abs(progress.update - 2)))
    train(TOY | EVERY, keep_checkpoints=2)
    folder = train(TOY | EVERY, keep_checkpoints=2, num_epochs=6)
    saved = {path.name: load(path)["progress"]["update"] for path in (folder / "checkpoints").iterdir()}
    assert saved == {"best.pt": 2, "update-000000005.pt": 5, "update-000000006.pt": 6}


def test_a_damaged_newest_checkpoint_falls_back_loudly(capsys):
    cut_in_half(newest(train(GAME | EVERY)))
    train(GAME, num_epochs=5)
    output, errors = capsys.readouterr()
    assert "Resuming after update 3" in output
    assert "update-000000004.pt is damaged" in errors
    assert_same_run("run", train(GAME, num_epochs=5, run_dir="whole"))


@pytest.mark.parametrize("spoil", [cut_in_half, Path.unlink])
def test_a_run_never_silently_starts_from_zero(spoil):
    for path in train(TOY).glob("checkpoints/*"):
        spoil(path)
    before = contents("run")
    with pytest.raises(BadInput, match="cannot be resumed"):
        train(TOY)
    assert contents("run") == before


def test_a_full_disk_is_named_and_the_earlier_checkpoints_stay_whole(monkeypatch):
    before, open_file = contents(train(GAME, num_epochs=2) / "checkpoints"), Path.open

    def open_on_a_full_disk(path, *arguments, **options):
        return open_file(Path("/dev/full") if ".pt.partial" in path.name else path, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_on_a_full_disk)
    with pytest.raises(RunFailed, match=os.strerror(errno.ENOSPC)):
        train(GAME)
    assert contents(Path.cwd() / "run/checkpoints") == before
    monkeypatch.setattr(Path, "open", open_file)
    assert_same_run(train(GAME), train(GAME, run_dir="whole"))


def test_other_learning_settings_leave_a_run_untouched():
    before = contents(train(TOY))
    with pytest.raises(BadInput, match=r"LearningRate is 0.0005 there and 0.01 here"):
        train(TOY, learning_rate=0.01)
    assert contents(Path.cwd() / "run") == before


def test_a_folder_with_the_users_own_config_is_not_overwritten():
    Path("config.yaml").write_text("mine")
    with pytest.raises(BadInput, match=r"would overwrite its config\.yaml"):
        train(TOY, run_dir=".", save_path="checkpoints/a.pt")
    shutil.copy(newest(train(TOY)), "checkpoints/model.pt")
    assert updates(train(TOY, state_dict="checkpoints/model.pt", run_dir=None, num_epochs=5)) == [5]
    assert Path("config.yaml").read_text() == "mine"


def test_the_resolved_settings_run_from_any_folder():
    folder = train(TOY, run_dir="My Drive/Colab Notebooks/" * 4 + "caf\xe9: #1")
    assert combine(read_layer(read_file(folder / "config.yaml"))).run_dir == folder


def test_with_only_the_best_checkpoint_left_the_logs_are_not_cut():
    for path in train(TOY).glob("checkpoints/update-*"):
        path.unlink()
    with pytest.raises(BadInput, match=r"best\.pt"):
        train(TOY)
    assert updates(train(TOY, state_dict="run/checkpoints/best.pt", num_epochs=5)) == [1, 2, 3, 4, 5]
    assert updates("run") == [1, 2, 3, 4]


def test_a_fine_tuning_run_resumes_after_its_source_trained_on_and_after_its_folder_is_lost():
    tuning = TOY | {"state_dict": "run", "run_dir": "tuned", "learning_rate": 0.01, "save_path": "a.pt"}
    train(TOY, num_epochs=1)
    train(tuning, num_epochs=3)
    train(TOY, num_epochs=2)
    assert train(tuning, num_epochs=4).name == "tuned"
    shutil.rmtree("tuned")
    assert updates(train(tuning, num_epochs=5)) == [5]


@pytest.mark.parametrize("budget", [1, 3])
def test_a_twin_with_the_same_settings_is_another_run_to_save_path(budget):
    train(TOY, num_epochs=2)
    train(TOY, num_epochs=budget, run_dir="twin", save_path="a.pt")
    assert updates(train(TOY, save_path="a.pt")) == [1, 2, 3, 4]
    assert load("a.pt.kept-1")["id"] == load(newest("twin"))["id"]


def test_a_damaged_save_path_that_is_the_state_dict_falls_back_to_the_folder(capsys):
    settings = TOY | {"state_dict": "a.pt", "save_path": "a.pt"}
    train(settings, num_epochs=2)
    cut_in_half(Path("a.pt"))
    assert updates(train(settings)) == [1, 2, 3, 4]
    assert "a.pt is damaged" in capsys.readouterr().err


def test_save_path_is_written_through_a_link_and_by_one_run_at_a_time():
    Path("drive").mkdir()
    Path("a.pt").symlink_to("drive/a.pt")
    with claim_save_path(Path("drive/a.pt")), pytest.raises(BadInput, match=r"SavePath .* in use"):
        train(TOY, save_path="a.pt")
    train(TOY, save_path="a.pt")
    assert load("drive/a.pt")["progress"]["update"] == 4


def test_an_edited_log_is_kept(capsys):
    (train(TOY, num_epochs=2) / "metrics.jsonl").write_text("mine\n" * 1000)
    assert updates(train(TOY)) == [3, 4]
    assert Path("run/metrics.jsonl.kept-1").read_text() == "mine\n" * 1000
    assert "metrics.jsonl.kept-1" in capsys.readouterr().err


@pytest.mark.parametrize("state_dict", [None, "drive/new/a.pt"])
def test_save_path_brings_a_run_to_a_new_machine(capsys, state_dict):
    settings = GAME | {"save_path": "drive/new/a.pt", "state_dict": state_dict}
    shutil.rmtree(train(settings, num_epochs=2))
    assert ("is not there yet" in capsys.readouterr().out) == bool(state_dict)
    assert updates(train(settings)) == [3, 4]
    whole = train(GAME, run_dir="whole")
    torch.testing.assert_close(
        *(load(p)["state"]["learner"] for p in ("drive/new/a.pt", newest(whole))), atol=0, rtol=0
    )


@pytest.mark.parametrize("foreign", [False, True])
def test_what_else_lies_at_save_path_is_kept(capsys, foreign):
    content = b"a thesis" if foreign else newest(train(TOY, seed=1, run_dir="other")).read_bytes()
    Path("a.pt").write_bytes(content)
    assert updates(train(TOY, save_path="a.pt")) == [1, 2, 3, 4]
    assert Path("a.pt.kept-1").read_bytes() == content
    assert "kept as" in capsys.readouterr().out


@pytest.mark.parametrize("source", ["run", "run/checkpoints/update-000000002.pt"])
def test_state_dict_brings_its_settings_but_not_its_paths(source):
    train(GAME, num_epochs=2, save_path="a.pt")
    Path("a.pt").unlink()
    folder = train(
        {"state_dict": source, "num_epochs": 4, "optim_device": "cpu", "run_device": "cpu"} | EVERY,
        keep_checkpoints=2,
    )
    assert folder == Path.cwd() / "run"
    assert Path(source).exists()
    assert not Path("a.pt").exists()
    assert_same_run(folder, train(GAME, run_dir="whole"))


def test_an_older_checkpoint_branches_and_the_same_command_resumes_the_branch():
    before = contents(train(GAME | EVERY))
    settings = GAME | {"state_dict": "run/checkpoints/update-000000002.pt", "run_dir": None}
    branch = train(settings, num_epochs=3)
    assert branch.name == "run-from-2"
    assert train(settings) == branch
    assert contents(Path.cwd() / "run") == before
    assert_same_run(branch, "run")


def test_a_checkpoint_alone_starts_its_logs_empty_and_may_change_how_it_learns(capsys):
    shutil.copy(newest(train(GAME, num_epochs=2)), "alone.pt")
    folder = train({"state_dict": "alone.pt", "num_workers": 2, "learning_rate": 0.01, "total_steps": 80})
    assert [(m["update"], m["agent_steps"], m["learning_rate"]) for m in lines(folder)] == [
        (3, 64, 0.01),
        (4, 80, 0.01),
    ]
    assert "NumWorkers changed, so episodes in progress restart" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env_name": "Pong"}, "EnvName is MontezumaRevengeNoFrameskip-v4 there and PongNoFrameskip-v4 here"),
        ({"frame_skip": 2}, "FrameSkip is 4 there and 2 here"),
        ({"image_width": 84}, "ImageWidth is 44 there and 84 here"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(change, message):
    with pytest.raises(BadInput, match=message):
        train({"state_dict": train(GAME, num_epochs=1)} | change)


def test_an_environment_that_was_edited_since_is_refused(monkeypatch):
    train(TOY, num_epochs=1)
    monkeypatch.setattr("tests.toys.Counter.action_space", gymnasium.spaces.Discrete(5))
    with pytest.raises(BadInput, match=r"5 actions.* was trained on .*2 actions"):
        train(TOY)
