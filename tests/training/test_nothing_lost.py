"""No work is lost, and no stranger's code is run."""

import errno
import os
import shutil
import sys
from pathlib import Path

import pytest

import rnd
from rnd.training.commands.evaluate import evaluate
from rnd.training.report.command import write_report
from rnd.util.errors import BadInput, RunFailed
from tests.runs import MAZE, TOY, contents, make_run, newest, rewrite, train, train_by_file

HELPER = """
from pathlib import Path
from tests.toys import Counter as Toy
Path("it ran").touch()
"""


@pytest.fixture
def download(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    folder = train(TOY, num_epochs=1, run_dir="download")
    (folder / "helper.py").write_text(HELPER)
    yield folder
    for name in ("download", "download.helper", "helper"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "named",
    [
        {"EnvName": "download.helper:Toy"},
        {"Bonus": "download.helper:Toy"},
        {"EnvWrappers": [{"download.helper:Toy": {"a": 1}}]},
    ],
)
def test_code_in_a_downloaded_run_is_not_run(download, named):
    rewrite(newest(download), lambda saved: saved["settings"].update(named))
    (download / "config.yaml").write_text("".join(f"{key}: {value}" for key, value in named.items()))
    for opening in (
        lambda: evaluate(download, False, None, {"in_process": True}),
        lambda: evaluate(newest(download), False, None, {"in_process": True}),
        lambda: rnd.load_policy(download),
        lambda: train({"state_dict": download}),
        lambda: train_by_file(download / "config.yaml"),
    ):
        with pytest.raises((BadInput, ValueError), match=r"would run .*helper\.py"):
            opening()
    assert not Path("it ran").exists()


@pytest.mark.parametrize("env_name", ["helper:Toy", "minigrid:MiniGrid-Empty-5x5-v0"])
def test_nor_is_it_run_from_inside_that_folder(download, monkeypatch, env_name):
    rewrite(newest(download), lambda saved: saved["settings"].update(EnvName=env_name))
    monkeypatch.chdir(download)
    with pytest.raises(BadInput, match="would run"):
        evaluate(Path(), False, None, {"in_process": True})


def test_it_is_run_when_the_user_names_it_or_takes_the_checkpoint_among_their_own_files(download):
    rewrite(newest(download), lambda saved: saved["settings"].update(EnvName="download.helper:Toy"))
    played = {"in_process": True, "eval_episodes": 1}
    assert evaluate(download, False, None, played | {"env_name": "download.helper:Toy"})["mean"] == 3
    assert evaluate(Path(shutil.copy(newest(download), "mine.pt")), False, None, played)["mean"] == 3


def test_an_earlier_route_is_not_overwritten():
    Path("run/routes").mkdir(parents=True)
    Path("run/routes/best.json").write_text("an earlier search's")
    with pytest.raises(BadInput, match=r"would overwrite its best\.json"):
        train(MAZE)
    assert Path("run/routes/best.json").read_text() == "an earlier search's"


def test_a_finished_search_writes_its_lost_routes_again():
    before = contents(train(MAZE, env_kwargs={"side": 2}) / "routes")
    shutil.rmtree("run/routes")
    assert contents(train(MAZE, env_kwargs={"side": 2}) / "routes") == before != {}


@pytest.mark.usefixtures("_undrawn")
@pytest.mark.parametrize("fitting", [0, 4])
def test_a_full_disk_leaves_the_earlier_report_whole(monkeypatch, fitting):
    write_report([make_run("a")], Path("out"))
    before, room = contents("out"), iter(range(fitting))

    def sync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(RunFailed, match="No space left"):
        write_report([make_run("b", scores=(5.0, 6.0))], Path("out"))
    assert contents("out") == before
