"""The trainer's end of `rnd.train`: a request on standard input, and an answer in an inherited file."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

from rnd.imports import PATH_VARIABLE
from training.settings import PRESETS, Request, read_settings
from util.config.layers import entries_of
from util.errors import BadInput
from util.signals import StopFlag


class Call:
    def __init__(self, stop: StopFlag) -> None:
        self._call = json.loads(sys.stdin.readline())
        os.environ[PATH_VARIABLE] = os.pathsep.join(self._call["path"])
        threading.Thread(target=_stop_with_caller, args=(stop,), daemon=True).start()

    def request(self) -> Request:
        config, overrides = self._call["config"], entries_of(self._call["overrides"], "rnd.train")
        if isinstance(config, dict):
            return Request.read(None, entries_of(config, "the config of rnd.train"), overrides)
        if config is None or config in PRESETS:
            return Request.read(config, flags=overrides)
        if not (path := Path(config).expanduser()).exists():
            raise BadInput(f"{config} is neither a file nor a preset ({', '.join(PRESETS)})")
        return Request.read(None, read_settings(path), overrides)

    def answer(self, **outcome: str) -> None:
        os.write(self._call["answer"], json.dumps(outcome).encode())


def _stop_with_caller(stop: StopFlag) -> None:
    """The caller holds our standard input open. When it dies, as a restarted kernel does, save and stop."""
    os.read(0, 1)
    if not stop.signal_number:  # a second signal would cut the save short
        os.kill(os.getpid(), signal.SIGTERM)
