import gc
import multiprocessing
import os
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from rnd.util import standby
from rnd.util.child import Children
from rnd.util.console import logging_to
from rnd.util.errors import BadInput, ChildLost
from rnd.util.shared import SharedArrays


class Server:
    def __init__(self, heartbeat, shared=None):
        self.heartbeat, self.shared = heartbeat, shared

    def total(self):
        return int(self.shared["a"].sum())

    def whereabouts(self):
        return os.getpid(), os.environ.get("SET_LATE")

    def work(self, tenths, beating):
        for _ in range(tenths):
            time.sleep(0.1)
            if beating:
                self.heartbeat()
        return "done"

    def wait_for_a_child(self):
        with Children(in_process=False, hang_seconds=60, heartbeat=self.heartbeat) as children:
            (own := children.start("helper", Server)).reply()
            return own.call(Server.work, 45, True)

    def freeze_within_a_reply(self):
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGSTOP)).start()
        return bytes(10**7)

    def end_a_subprocess(self):
        with subprocess.Popen(["sleep", "3"]) as process:
            process.terminate()
        return process.returncode

    def close(self):
        pass


@pytest.fixture
def child():
    with Children(in_process=False, hang_seconds=4) as children:
        child = children.start("server", Server)
        child.reply()
        yield child


def test_slow_work_is_no_hang_while_it_beats(child):
    assert child.call(Server.work, 50, True) == "done"
    with pytest.raises(ChildLost, match="no sign of life for 4 s"):
        child.call(Server.work, 600, False)


def test_waiting_for_a_child_of_its_own_is_no_hang(child):
    assert child.call(Server.wait_for_a_child) == "done"


def test_a_hang_in_the_middle_of_a_long_reply_is_noticed(child):
    child.request(Server.freeze_within_a_reply)
    time.sleep(1.5)
    with pytest.raises(ChildLost, match="no sign of life"):
        child.reply()


def test_what_a_child_starts_can_be_terminated(child):
    assert child.call(Server.end_a_subprocess) == -signal.SIGTERM


def test_no_room_for_shared_memory_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=64e6))
    with pytest.raises(BadInput, match=r"needs 119 MB, but /dev/shm has 64 MB free.*--shm-size"):
        SharedArrays({"frames": ((132, 128, 84, 84), "uint8")})


def test_memory_that_only_a_child_still_uses_is_not_given_out_again():
    layout = {"a": ((100_000,), "uint8")}
    with Children(in_process=False, hang_seconds=60) as children:
        (child := children.start("helper", Server, SharedArrays(layout))).reply()
        gc.collect()
        later = [SharedArrays(layout) for _ in range(200)]
        for each in later:
            each["a"][:] = 1
        assert child.call(Server.total) == 0


def test_a_child_on_standby_gets_memory_and_variables_that_are_newer_than_itself(monkeypatch):
    with standby.standing_by("server", "json", 60), Children(False, 60) as children:
        (waiting,) = multiprocessing.active_children()
        monkeypatch.setenv("SET_LATE", "yes")
        shared = SharedArrays({"a": ((10**7,), "uint8")})
        (child := standby.start(children, "server", Server, shared)).reply()
        shared["a"][-3:] = 2
        assert (child.call(Server.total), *child.call(Server.whereabouts)) == (6, waiting.pid, "yes")
    assert not multiprocessing.active_children()


def test_what_a_child_printed_on_standby_reaches_the_log():
    log = Path("log").absolute()
    with standby.standing_by("server", "this", 60), logging_to(log), Children(False, 60) as children:
        standby.start(children, "server", Server).reply()
    assert "The Zen of Python" in log.read_text()


def test_a_child_that_hangs_on_standby_is_lost_however_much_it_is_sent():
    with standby.standing_by("server", "json", 0.5), Children(False, 0.5) as children:
        os.kill(multiprocessing.active_children()[0].pid, signal.SIGSTOP)
        with pytest.raises(ChildLost, match="no sign of life"):
            standby.start(children, "server", Server, bytes(10**7)).reply()


def test_a_child_on_standby_ends_if_it_is_not_needed_and_is_lost_if_it_died():
    with standby.standing_by("server", "json", 60):
        pass
    assert not multiprocessing.active_children()
    with standby.standing_by("server", "json", 60), Children(False, 60) as children:
        (waiting,) = multiprocessing.active_children()
        waiting.kill()
        waiting.join()
        with pytest.raises(ChildLost, match="killed by signal 9"):
            standby.start(children, "server", Server).reply()
