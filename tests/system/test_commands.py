"""The command line and rnd.train as real processes."""

import os
import pty
import shutil
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import yaml

import rnd
from tests.runs import (
    DATA,
    ENVIRONMENT,
    GAME,
    ROOT,
    SMALL,
    TOY,
    as_a_users_folder,
    command,
    copy_of_the_source,
    flags,
    lines,
    run,
    under,
    updates,
)


def test_the_script_reads_the_original_config_beside_it():
    shutil.copy(DATA / "original-script.yaml", "config.yaml")
    result = run(GAME, num_epochs=1)
    assert result.returncode == 0, result.stderr
    for shown in (
        "./config.yaml",
        "learner on cpu",
        "24 steps, 96 frames",
        "Memory:",
        "montezuma-fast",
        "warm-up: 30/30",
        "24/24 steps",
    ):
        assert shown in result.stdout
    assert "\r" not in result.stdout + result.stderr
    assert yaml.safe_load(Path("run/config.yaml").read_text())["ClipGradNorm"] == 0.5
    assert (
        Path("saved/montezuma.ckpt").read_bytes() == Path("run/checkpoints/update-000000001.pt").read_bytes()
    )


def test_a_terminal_gets_progress_bars():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    with subprocess.Popen(command(GAME, in_process=True), env=ENVIRONMENT, stdout=theirs, stderr=theirs):
        os.close(theirs)
        screen = b""
        with suppress(OSError):
            while block := os.read(ours, 4096):
                screen += block
    os.close(ours)
    for shown in ("\rwarm-up 100%|", "\rtraining 100%|", "steps/s", "left, score 0, rooms 1"):
        assert shown in screen.decode()


def test_an_ascii_locale_can_show_any_error():
    Path("config.yaml").write_text("RunDir: Zo\xeb", encoding="utf-8")
    ascii_only = ENVIRONMENT | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = subprocess.run(command({}), env=ascii_only, capture_output=True, text=True)
    assert result.returncode == 2
    assert r"RunDir cannot be Zo\xeb: this locale cannot spell it" in result.stderr


USERS_MODULE = """
import gymnasium
from {other} import LENGTH
from tests.toys import Counter
gymnasium.register("Mine-v0", Counter, kwargs=dict(length=LENGTH))
"""


@pytest.mark.parametrize(("module", "other"), [("util", "environments.sizes"), ("training", "util")])
@pytest.mark.parametrize("start", [[str(ROOT / "montezuma_train.py")], ["-m", "rnd", "train"]])
def test_a_users_modules_may_have_the_names_of_our_folders(module, other, start):
    Path(f"{module}.py").write_text(USERS_MODULE.format(other=other))
    Path(other.replace(".", "/")).parent.mkdir(exist_ok=True)
    Path(other.replace(".", "/") + ".py").write_text("LENGTH = 5")
    arguments = [sys.executable, *start, *flags(SMALL, env_name=f"{module}:Mine-v0")]
    subprocess.run(arguments, env=as_a_users_folder(), check=True)
    assert {episode["length"] for episode in lines("run", "episodes.jsonl")} == {5}


def test_rnd_train_finds_modules_on_the_callers_path(capsys, monkeypatch):
    Path("elsewhere").mkdir()
    Path("elsewhere/mine.py").write_text(USERS_MODULE.format(other="sizes"))
    Path("elsewhere/sizes.py").write_text("LENGTH = 5")
    monkeypatch.syspath_prepend("elsewhere")
    folder = rnd.train(SMALL, env_name="mine:Mine-v0", run_dir=Path("mine"), seed=np.int64(3))
    assert folder == Path.cwd() / "mine"
    assert {episode["length"] for episode in lines(folder, "episodes.jsonl")} == {5}
    assert "Finished 4 updates" in capsys.readouterr().out


def test_a_module_that_fails_to_import_is_shown_with_its_line():
    Path("mine.py").write_text("x = 1\nx / 0\n")
    with pytest.raises(ValueError, match=r"ZeroDivisionError: division by zero \(.*mine.py, line 2\)"):
        rnd.train("vector", env_name="mine:Mine-v0")


@pytest.mark.parametrize(
    ("config", "message"),
    [("my.yaml", "my.yaml, line 1"), ("nope", "neither a file nor a preset"), (3, "mapping")],
)
def test_rnd_train_raises_on_bad_input(config, message):
    Path("my.yaml").write_text("Seed: -1")
    with pytest.raises(ValueError, match=message):
        rnd.train(config)


def test_the_wheel_trains_outside_the_checkout():
    source = copy_of_the_source()
    install = ["install", "-q", "--no-deps", "--no-build-isolation", "--target", "site", source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    shutil.rmtree(source)
    assert {path.name for path in Path("site").iterdir() if "dist-info" not in path.name} == {"bin", "rnd"}
    arguments = ["site/bin/rnd", "train", "--preset", "vector", *flags(SMALL, in_process=True)]
    subprocess.run(arguments, env=os.environ | {"PYTHONPATH": "site"}, check=True)
    assert updates("run") == [1, 2, 3, 4]


@pytest.mark.parametrize("algorithm", ["a3c", "r2d2"])
def test_a_users_util_py_loads_beside_a_network(algorithm):
    Path("util.py").write_text(
        "import gymnasium\nfrom tests.toys import Counter\ngymnasium.register('Mine-v0', Counter)"
    )
    result = run(
        under(algorithm, TOY, env_name="util:Mine-v0", **{"env_processes": 2} if algorithm == "r2d2" else {})
    )
    assert result.returncode == 0, result.stderr
    episodes = lines("run", "episodes.jsonl")
    assert {each["env"] for each in episodes} >= {0, 1}
    assert [each["agent_steps"] for each in episodes] == sorted(each["agent_steps"] for each in episodes)
    assert lines("run")[-1]["episode/count"] == pytest.approx(lines("run")[-1]["agent_steps"] / 3, abs=3)
