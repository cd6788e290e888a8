import json
import shutil
from pathlib import Path

import pytest

from rnd.training.commands.cli import main
from rnd.training.runs.status import read_status
from rnd.util.files import locked
from rnd.util.signals import StopFlag
from tests.runs import DATA, TOY, contents, lines, make_run, newest, train


@pytest.fixture
def status(monkeypatch, capsys):
    monkeypatch.setattr(StopFlag, "listen", lambda _: None)

    def call(*arguments):
        capsys.readouterr()
        return main(["status", *map(str, arguments)]), *capsys.readouterr()

    return call


def test_the_figures_by_hand(status):
    """Ten steps take three seconds, and six updates of ten steps are left."""
    folder = make_run("runs/a", [1, 2, 3, 4.5], NumEpochs=10, NumWorkers=2, RolloutSteps=5, StateDict=None)
    with (folder / "metrics.jsonl").open("a") as file:
        file.write('{"update": 5, "agent_st')
    assert json.loads(status("runs", "--json")[1]) == [
        {
            "run": "runs/a",
            "state": "stopped",
            "agent_steps": 40,
            "total_steps": 100,
            "steps_per_second": pytest.approx(10 / 3),
            "seconds_left": pytest.approx(18),
            "score": 4.5,
            "error": None,
            "route_score": None,
        }
    ]
    with locked(folder / ".lock", "the run"):
        assert status(folder)[1].splitlines()[1].split() == [
            "runs/a",
            "running",
            "40",
            "100",
            "3",
            "00:18",
            "4.5",
        ]


def test_a_run_has_finished_only_once_its_last_update_is_saved():
    folder = train(TOY, num_epochs=2, checkpoint_seconds=0)
    assert read_status(folder).state == "finished"
    newest(folder).unlink()
    assert read_status(folder).state == "stopped"


def test_a_failure_is_kept_until_the_next_start(status):
    with pytest.raises(ZeroDivisionError):
        train(TOY, env_name="tests.toys:Raises-v0")
    assert read_status(Path("run")).state == "failed"
    for shown in (status("run")[1], Path("run/console.log").read_text()):
        assert "ZeroDivisionError: the toy broke" in shown
    train(TOY, env_name="tests.toys:Raises-v0", num_epochs=1)
    assert json.loads(status("run", "--json")[1])[0].items() >= {"state": "finished", "error": None}.items()


def test_the_released_runs_open_and_stay_as_they_are(status):
    shutil.copytree(DATA / "format-1", "runs")
    before, runs = contents("runs"), json.loads(status("runs", "--json")[1])
    assert len(runs) == len(list(Path("runs").glob("*/")))
    for run in runs:
        assert (run["state"], run["agent_steps"]) == ("finished", lines(run["run"])[-1]["agent_steps"])
    assert contents("runs") == before


def test_a_folder_of_runs_and_sweeps_shows_the_runs_of_both(status):
    for name in ("runs/try", "runs/car/Seed=0"):
        make_run(name, StateDict=None)
    assert [run["run"] for run in json.loads(status("runs", "--json")[1])] == ["runs/car/Seed=0", "runs/try"]


def test_what_is_no_run_is_refused(status):
    Path("empty").mkdir()
    Path("file").touch()
    for path, cause in [("nowhere", "does not exist"), ("empty", "holds none"), ("file", "is a file")]:
        code, output, errors = status(path)
        assert (code, output, cause in errors) == (2, "", True)
