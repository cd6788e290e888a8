"""A sweep up to its first run: the combinations, their checks, and the shares of the machine."""

import shutil
from pathlib import Path

import gymnasium
import pytest

from rnd.training.commands.cli import main
from rnd.training.sweep import checks, command
from rnd.training.sweep.grid import combinations, read_axis
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput
from rnd.util.signals import StopFlag
from tests.runs import TOY, contents, flags, make_run, train
from tests.toys import Counter

SHARED = {name: value for name, value in TOY.items() if name != "run_dir"} | {"in_process": True}


@pytest.fixture
def sweep(monkeypatch, capsys):
    """A dry run of the command in this process. Returns its status, output and errors."""
    monkeypatch.setattr(StopFlag, "listen", lambda _: None)

    def call(*arguments, **changes):
        shared = {name: value for name, value in (SHARED | changes).items() if value is not None}
        return main(["sweep", "--out", "out", "--dry-run", *flags(shared), *arguments]), *capsys.readouterr()

    return call


def grid(*axes):
    runs = combinations(None, [], [], [read_axis(axis) for axis in axes], Path("out"))
    assert {folder.parent for folder in runs} == {Path("out")}
    return {folder.name: request.flags for folder, request in runs.items()}


def test_the_last_axis_changes_fastest_and_a_folder_is_named_by_its_values_in_any_spelling():
    assert list(grid("Seed=0,1", "Bonus=my.module:Mine,none")) == [
        "Bonus=my.module@Mine,Seed=0",
        "Bonus=none,Seed=0",
        "Bonus=my.module@Mine,Seed=1",
        "Bonus=none,Seed=1",
    ]
    assert grid("learning-rate=1e-3", "seed = 2, 3") == grid("Seed=3,2", "LearningRate=0.001")


def test_a_comma_in_brackets_or_quotes_is_part_of_a_value():
    values = grid("EnvKwargs={a: 1, b: [2, 3]},{}", "EnvWrappers='a:A,b:B'").values()
    assert list(values) == [
        {"env_kwargs": {"a": 1, "b": [2, 3]}, "env_wrappers": ["a:A", "b:B"]},
        {"env_kwargs": {}, "env_wrappers": ["a:A", "b:B"]},
    ]


def test_any_text_gets_a_short_folder_of_its_own():
    names = grid(f"EnvName=../../x,..-..-x,'$(a) b',a-b,a:b,a@b,{'y' * 300}1,{'z' * 300}1,z{'y' * 300}1")
    assert len(names) == 9
    assert all(len(name) < 100 and not set(name) & set("/$() ") for name in names)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--vary", "Seed"], "like Seed=0,1,2"),
        (["--vary", "Seed="], "no values"),
        (["--vary", "Seed=0,1", "Bonus=rnd,none"], "a --vary of its own"),
        (["--vary", "Seed=0,", "1"], "1 belongs to no flag"),
        (["--vary", "Seed=0,1", "mine.yaml"], "did you mean --config mine.yaml?"),
        (["--vary", "Seed=0,,1"], "one comma between them"),
        (["--vary", "Seed=0]#,1"], "one comma between them"),
        (["--vary", "Sead=0,1"], "not a setting"),
        (["--vary", "Seed=0,-1"], "Seed cannot be -1"),
        (["--vary", "Seed=1,1.0"], "1 is given twice"),
        (["--vary", "Seed=0,1", "--seed", "2"], "Seed is given twice"),
        (["--vary", "Seed=0,1", "--run-dir", "a"], "names each RunDir itself"),
        (["--vary", "Seed=0,1", "--save-path", "a.pt"], "cannot share SavePath"),
        (["--vary", "Seed=0,1", "--index", "2"], "from 0 to 1"),
        (["--vary", "Seed=0,1", "--jobs", "0"], "at least 1"),
        (["--vary", "Seed=0,1", "--job", "1"], "did you mean --jobs?"),
        (["--vary", "Seed=0,1", "--out", "file/below"], "file is a file"),
        (["--vary", "Seed=0,1", "--out", "site"], "index.html is not of an earlier report"),
        (["--vary", f"Seed={'1,' * 101}", "--vary", f"IntCoeff={'1,' * 100}"], "10,100 combinations"),
        (["--vary", "Algorithm=ppo,dqn"], "because of Algorithm=dqn: PPOPasses has no effect"),
        (["--vary", "Bonus=rnd,tests.toys:Counter"], "because of Bonus=tests.toys@Counter"),
        (["--vary", "EnvKwargs={length: 2},{width: 2}"], "width"),
    ],
)
def test_a_bad_combination_is_refused_before_anything_is_written(sweep, arguments, cause):
    Path("file").touch()
    Path("site/report").mkdir(parents=True)
    Path("site/report/index.html").write_text("mine")
    status, _, errors = sweep(*arguments)
    assert (status, cause in errors, Path("out").exists()) == (2, True, False), errors


@pytest.mark.parametrize("index", [1.0, "1", -1])
def test_an_index_from_python_must_be_a_whole_number(index):
    runs = combinations(None, [], [], [read_axis("Seed=0,1")], Path("out"))
    with pytest.raises(BadInput, match="from 0 to 1"):
        command.sweep(runs, Path("out"), StopFlag(), index=index)


def test_values_that_come_to_the_same_run_are_refused(sweep):
    assert "come to the same settings" in sweep("--vary", "BatchSize=24,25", batch_size=None)[2]


def test_the_run_folders_say_what_is_left_and_other_settings_are_refused(sweep):
    train(SHARED, seed=1, num_epochs=1, run_dir="out/Seed=1")
    before = contents("out")
    _, output, _ = sweep("--vary", "Seed=0,1", num_epochs=1)
    assert output.splitlines()[-2:] == ["0  out/Seed=0", "1  out/Seed=1  (finished)"]
    assert sweep("--vary", "Seed=0,1", "--index", "1", num_epochs=2)[1].splitlines()[-1] == "1  out/Seed=1"
    status, _, errors = sweep("--vary", "Seed=0,1", num_epochs=1, learning_rate=0.5)
    assert (status, "LearningRate is 0.0005 there and 0.5 here" in errors) == (2, True)
    assert contents("out") == before


def test_a_finished_run_whose_environment_was_registered_anew_is_refused(sweep, monkeypatch):
    def register(length):
        spec = gymnasium.envs.registration.EnvSpec("Edited-v0", Counter, kwargs={"length": length})
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)

    settings = {"env_name": "tests.toys:Edited-v0", "num_epochs": 1}
    register(3)
    folder = train(SHARED, run_dir="out/Seed=0", **settings)
    assert "1 to train, 1 finished" in sweep("--vary", "Seed=0,1", **settings)[1]
    register(5)
    status, _, errors = sweep("--vary", "Seed=0,1", **settings)
    assert (status, "length is 3 there and 5 here" in errors) == (2, True)
    shutil.rmtree(folder / "checkpoints")
    assert "1 to train, 1 finished" in sweep("--vary", "Seed=0,1", **settings)[1]


def test_a_setting_without_effect_is_noted_once(sweep):
    assert sweep("--vary", "FrameSkip=2,8")[1].count("note: FrameSkip has no effect") == 1


def test_a_report_that_cannot_be_written_does_not_hide_how_the_runs_ended(capsys, monkeypatch):
    monkeypatch.setattr(StopFlag, "listen", lambda _: None)
    train(SHARED, num_epochs=1, run_dir="out/Seed=0")
    (make_run("out/other") / "metrics.jsonl").write_text("not\nours\n")
    arguments = ["sweep", "--out", "out", "--vary", "Seed=0", *flags(SHARED, num_epochs=1)]
    for state, ending in (("finished", "all runs have finished"), ("failed", "finish: Seed=0 failed")):
        monkeypatch.setattr(
            "rnd.training.sweep.command.run_jobs", lambda *_, s=state: {Path("out/Seed=0"): s}
        )
        status, errors = main(arguments), capsys.readouterr().err
        assert (status, "other/metrics.jsonl, line 1" in errors, ending in errors) == (1, True, True)


def test_branches_of_a_checkpoint_are_checked_as_rnd_train_checks_them(sweep):
    parent = train(TOY, num_epochs=1)
    assert "would train nothing" in sweep("--vary", "IntCoeff=2,3", state_dict=parent, num_epochs=1)[2]
    assert "2 to train" in sweep("--vary", "IntCoeff=2,3", state_dict=parent, num_epochs=2)[1]


def test_no_more_runs_train_at_once_than_fit_the_memory(sweep, monkeypatch):
    monkeypatch.setenv("RND_CORES", "8")
    monkeypatch.setattr("rnd.training.supervisor.estimate_ram", lambda *_: 10**6)
    monkeypatch.setattr(checks, "available_bytes", lambda: 25 * 10**5)
    assert "2 at a time, each with 4 cores" in sweep("--vary", "Seed=0,1,2,3")[1]
    assert "Lower --jobs to 2" in sweep("--vary", "Seed=0,1,2,3", "--jobs", "3")[2]


@pytest.mark.parametrize(
    ("gpus", "runs", "jobs", "settings", "shares"),
    [
        ([], 20, None, {}, ["1"] * 8),
        ([], 3, None, {}, ["2"] * 3),
        ([], 20, 12, {}, ["1"] * 12),
        (["4", "7"], 20, None, {}, ["4 4", "4 7"]),
        (["4", "7"], 20, 4, {}, ["2 4", "2 7", "2 4", "2 7"]),
        (["4", "7"], 20, 1, {}, ["8 4,7"]),
        (["4", "7"], 20, None, {"optim_device": "cuda:1"}, ["8"]),
        (["4", "7"], 4, None, {"optim_device": "cpu", "run_device": "cpu"}, ["2"] * 4),
        ([], 20, None, {"use_tpu": True}, ["8"]),
    ],
)
def test_eight_cores_and_the_gpus_are_shared_out(monkeypatch, gpus, runs, jobs, settings, shares):
    monkeypatch.setenv("RND_CORES", "8")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(gpus))
    monkeypatch.setattr("torch.cuda.is_available", lambda: bool(gpus))
    monkeypatch.setattr("torch.cuda.device_count", lambda: len(gpus))
    slots = checks.share_out([Config(**settings)] * runs, jobs)
    assert [" ".join(slot.values()) for slot in slots] == shares
