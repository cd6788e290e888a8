"""`rnd sweep`, `rnd status` and the Python functions, as real processes."""

import csv
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import rnd
from benchmarks import curves, harness
from rnd.training.runs.status import read_status
from rnd.util.files import locked
from tests.runs import (
    ENVIRONMENT,
    TOY,
    assert_same_run,
    flags,
    lines,
    output,
    run,
    started,
    train,
    updates,
    wait_for,
)
from tests.runs import rnd as command
from tests.toys import Counter

SHARED = {name: value for name, value in TOY.items() if name not in ("run_dir", "env_name")}
SHARED |= {"in_process": True}
# Until the file `go` exists it is slow, so that a test can catch its runs midway, and starts processes.
GATED = """
import pathlib, subprocess, time
from tests.toys import Wanderer

class Gated(Wanderer):
    def step(self, action):
        if not pathlib.Path("go").exists():
            time.sleep(0.05)
            if self.steps_ever == 12:
                pathlib.Path("stray").write_text(str(subprocess.Popen(["sleep", "100"]).pid))
        return super().step(action)
"""


def sweep(*arguments, **changes):
    return [sys.executable, "-m", "rnd", "sweep", "--out=out", *flags(SHARED, **changes), *arguments]


def states():
    return [status["state"] for status in json.loads(command("status", "out", "--json").stdout)]


def summary(folder="out/report"):
    return list(csv.DictReader(Path(folder, "summary.csv").read_text().splitlines()))


def test_a_sweep_that_is_killed_or_interrupted_is_finished_by_the_same_command():
    Path("slow.py").write_text(GATED)
    settings = {"env_name": "slow:Gated", "num_epochs": 30}
    arguments = sweep("--vary", "Seed=0,1", "--jobs=1", **settings)
    first, second = Path("out/Seed=0"), Path("out/Seed=1")
    with started(arguments) as process:
        wait_for(lambda: len(lines(first)) > 1)
        assert states() == ["running"]
        stray = psutil.Process(int(Path("stray").read_text()))
        process.kill()
        wait_for(lambda: read_status(first).state == "stopped")
        stray.wait(20)
    assert "Saved after update" in (first / "console.log").read_text()
    saved = len(lines(first))
    with started(arguments) as process:
        wait_for(lambda: len(lines(first)) > saved)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert (states(), second.exists()) == (["stopped"], False)

    Path("go").touch()
    with started(arguments) as process:
        with locked(first / ".lock", "the run"):
            wait_for(lambda: "Seed=1 finished" in output())
        assert process.wait(120) == 0, output()
    assert states() == ["finished", "finished"]
    assert (first / "console.log").read_text().count("Resuming after update") == 2
    assert [(row["runs"], row["agent_steps"]) for row in summary()] == [("2", "720")]
    assert_same_run(first, train(SHARED | settings, seed=0, run_dir="alone"))


def test_a_sweep_goes_on_past_failed_runs_and_says_so():
    names = [f"tests.toys:{name}-v0" for name in ("Raises", "Crashes", "Counter")]
    result = subprocess.run(
        sweep("--vary", f"EnvName={','.join(names)}"), env=ENVIRONMENT, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "2 of 3 runs did not finish" in result.stderr
    assert states() == ["finished", "failed", "failed"]
    for name, cause in (("Raises", "the toy broke"), ("Crashes", "killed by signal 9")):
        log = Path(f"out/EnvName=tests.toys@{name}-v0/console.log").read_text()
        assert (cause in result.stderr, cause in log.partition("error: ")[2]) == (True, True)
    assert (summary()[0]["env_name"], summary()[0]["iqm"]) == (names[2], "3.0")


def test_the_console_is_kept_with_what_the_workers_print():
    result = run(TOY, env_name="tests.toys:Lottery-v0", num_epochs=1)
    header, *kept = Path("run/console.log").read_text().splitlines()
    assert header.startswith("--- ")
    assert kept == result.stdout.replace("the lottery is open\n", "", 1).splitlines()  # the probe's
    assert "the lottery is open" in kept


def test_the_command_starts_without_torch():
    """Each environment worker imports it again."""
    script = "import sys, training.commands.cli; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], env=ENVIRONMENT) == b"False\n"


def test_one_combination_is_trained_evaluated_and_reported_from_python():
    vary = {"env_kwargs": [{"length": 2}, {"length": 5, "shape": (2,)}], "seed": np.arange(2)}
    (folder,) = rnd.sweep(SHARED, out="out", vary=vary, index=3, env_name=Counter)
    assert [path.name for path in Path("out").iterdir()] == [folder.name]
    assert (folder.name.endswith(",Seed=1"), updates(folder)) == (True, [1, 2, 3, 4])
    assert rnd.evaluate(folder, episodes=2, env_kwargs={"length": 7}, device="cpu")["scores"] == [7, 7]
    paper = rnd.report([folder], "paper", metric="length", target=5, labels={"Bonus=rnd": "RND"}, size=(3, 2))
    assert summary(paper)[0].items() >= {"group": "RND", "iqm": "5.0", "steps_to_target": "24"}.items()
    with pytest.raises(ValueError, match="size cannot be"):
        rnd.report("out", "paper", size=(3,))
    with pytest.raises(ValueError, match="a list for each setting"):
        rnd.sweep(SHARED, out="out", vary={"bonus": "rnd"})


def test_a_benchmark_sweeps_until_its_runs_are_done_and_draws_the_curves_that_it_kept():
    settings = SHARED | {"env_name": "tests.toys:Counter-v0", "preset": "minigrid", "num_epochs": 10**6}
    script = f"""
import pathlib
from benchmarks import harness
for _ in range(2):
    harness.sweep({{pathlib.Path("work/a"): {settings}}}, until=lambda folder: len(harness.read(folder)) > 2)
"""
    subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, check=True)
    assert Path("work/a/console.log").read_text().count("Saved after update") == 1
    episodes = harness.read(Path("work/a"), "episodes.jsonl")
    curve = curves.trailing_mean(episodes, lambda episode: episode["score"], 2)
    curves.write(Path("kept.csv"), {("task", "arm, 1"): {7: curve}})
    kept = curves.read(Path("kept.csv"))
    np.testing.assert_array_equal(kept["task", "arm, 1"][7], curve)
    curves.draw(Path("a.png"), [curves.Panel("task", "score", {"arm": kept["task", "arm, 1"]})], columns=1)
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
