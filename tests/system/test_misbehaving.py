"""Environments with processes of their own, and the command in a shell."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.runs import ENVIRONMENT, TOY, command, rnd, run, started, train, under, updates, wait_for


def on(name, **changes):
    return TOY | {"env_name": f"tests.misbehaving:{name}-v0"} | changes


def simulators(state="opened"):
    return {int(path.name.partition("-")[2]) for path in Path().glob(f"{state}-*")}


def living():
    found = []
    for pid in simulators():
        with suppress(psutil.Error):
            found += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return found


def in_a_shell(arguments, rest):
    line = f"set -o pipefail; {shlex.join(arguments)} {rest}"
    return subprocess.run(["bash", "-c", line], env=ENVIRONMENT, capture_output=True, text=True)


@pytest.mark.parametrize("algorithm", ["ppo", "r2d2"])
def test_each_slow_close_runs_even_when_one_raises(algorithm):
    result = run(under(algorithm, on("SlowSimulator"), num_workers=4, num_epochs=1))
    assert result.returncode == 0, result.stderr
    assert simulators("closed") == simulators()
    assert len(simulators()) == 5  # with the probe's
    assert "closing environment 3 (tests.misbehaving:SlowSimulator-v0) failed" in result.stderr


def test_kill_9_leaves_no_process_of_an_environment():
    with started(command(on("Simulator"), num_epochs=10**6)) as process:
        wait_for(lambda: updates("run"))
        assert len(living()) == 3
        os.kill(process.pid, 9)
        wait_for(lambda: not living(), seconds=10)


def test_a_worker_that_exits_names_its_environment_and_leaves_nothing():
    result = run(on("CrashingSimulator"))
    assert result.returncode == 1
    assert "exited with status 0, while it ran tests.misbehaving:CrashingSimulator-v0" in result.stderr
    wait_for(lambda: not living(), seconds=1)


def test_one_instance_a_process_is_evaluated_and_filmed_as_it_was_trained():
    result = run(on("Single"), env_processes=3, num_epochs=1, eval_every_steps=24, eval_episodes=4)
    assert (result.returncode, result.stderr) == (0, "")
    result = rnd("eval", "run", "--episodes=8", "--json", "--video=a.gif", path=[ENVIRONMENT["PYTHONPATH"]])
    assert json.loads(result.stdout)["scores"] == 8 * [3], result.stderr


@pytest.mark.parametrize("rest", [">&- <&- 2>&-", "2>&1 | head -1"])
def test_training_needs_no_reader(rest):
    assert in_a_shell(command(on("Simulator")), rest).returncode == 0
    assert updates("run") == [1, 2, 3, 4]


def test_rnd_train_needs_none_either():
    script = f"import rnd; open('folder', 'w').write(str(rnd.train({TOY | {'in_process': True}!r})))"
    assert in_a_shell([sys.executable, "-c", script], ">&-").returncode == 0
    assert updates(Path("folder").read_text()) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("arguments", "rest"),
    [("eval run --episodes=1 --json", ">&-"), ("eval run --episodes=1", ">/dev/full"), ("--version", ">&-")],
)
def test_a_result_that_went_nowhere_is_a_failure(arguments, rest):
    train(TOY, num_epochs=1)
    result = in_a_shell([sys.executable, "-m", "rnd", *arguments.split()], rest)
    assert (result.returncode, "could not be written to standard output" in result.stderr) == (1, True)
