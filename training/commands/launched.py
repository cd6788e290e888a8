"""The far end of `rnd.train` and its kin: a request on standard input, and an answer in an inherited file."""

import json
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from rnd.training.settings import PRESETS, read_settings
from rnd.util.config.layers import Entry, entries_of
from rnd.util.errors import BadInput
from rnd.util.signals import StopFlag


class Call:
    def __init__(self, stop: StopFlag) -> None:
        self.arguments: dict[str, Any] = json.loads(sys.stdin.readline())
        self.command = self.arguments["command"]
        sys.path += [entry for entry in self.arguments["path"] if entry not in sys.path]  # for user modules
        threading.Thread(target=_stop_with_caller, args=(stop,), daemon=True).start()

    def entries(self, argument: str) -> list[Entry]:
        return entries_of(self.arguments[argument], f"rnd.{self.command}")

    def layers(self) -> tuple[str | None, list[Entry], list[Entry]]:
        """The preset, what stands in a file's place, and what stands in the flags'."""
        config, overrides = self.arguments["config"], self.entries("overrides")
        if isinstance(config, dict):
            file = entries_of(config, f"the config of rnd.{self.command}")
            return self.arguments.get("preset"), file, overrides
        if config is None or config in PRESETS:
            return config, [], overrides
        if not (path := Path(config).expanduser()).exists():
            raise BadInput(f"{config} is neither a file nor a preset ({', '.join(PRESETS)})")
        return None, read_settings(path), overrides

    def answer(self, **outcome: Any) -> None:
        os.write(self.arguments["answer"], json.dumps(outcome, default=str).encode() + b"\n")

    def send_row(self, row: dict[str, Any]) -> None:
        if self.arguments.get("rows"):
            self.answer(row=row)


def as_path(value: Any) -> Path:
    if not isinstance(value, str) or not value:
        raise BadInput(f"expected a path, not {value!r:.80}")
    return Path(value).expanduser()


def _stop_with_caller(stop: StopFlag) -> None:
    """The caller holds our standard input open. When it dies, as a restarted kernel does, save and stop."""
    os.read(0, 1)
    if not stop.signal_number:  # a second signal would cut the save short
        os.kill(os.getpid(), signal.SIGTERM)
