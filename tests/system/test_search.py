"""`rnd search` in real processes."""

import os
import signal
import sys

from tests.runs import (
    SEARCH,
    assert_same_search,
    best_route,
    flags,
    group_members,
    output,
    rnd,
    saved_update,
    started,
    train,
    updates,
    wait_for,
)


def wait_for_more_updates():
    reached = len(updates("run"))
    wait_for(lambda: len(updates("run")) >= reached + 3)


def test_a_search_outlives_a_lost_worker_a_kill_and_a_signal_and_ends_as_if_left_alone():
    settings = SEARCH | {"env_processes": 2, "archive_size": 64, "checkpoint_seconds": 0.1}
    command = [sys.executable, "-m", "rnd", "search", *flags(settings, num_epochs=10**6)]
    with started(command) as process:
        wait_for(lambda: updates("run") and saved_update())
        next(each for each in process.children() if each.name().startswith("rnd worker")).kill()
        wait_for(lambda: "Resuming after update" in output())
        wait_for_more_updates()
        process.kill()
        wait_for(lambda: not group_members(process), 5)
    with started(command) as process:
        wait_for(lambda: output().count("Resuming after update") == 2)
        wait_for_more_updates()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(30) == 128 + signal.SIGINT
    assert saved_update() == len(updates("run"))
    assert "Traceback" not in output()
    rest = SEARCH | {"archive_size": 64, "num_epochs": saved_update() + 2}
    assert_same_search(train(rest), train(rest, run_dir="whole"))


def test_an_environment_that_allows_one_instance_a_process_can_be_searched():
    result = rnd("search", *flags(SEARCH, env_name="tests.misbehaving:Single-v0", env_processes=2))
    assert result.returncode == 0, result.stderr
    assert best_route("run")["rewards"] == [1, 1, 1]
