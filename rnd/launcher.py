"""Running a command in a fresh interpreter: for `rnd.train` and its kin, and for a sweep.

The other end of a call is `training/commands/launched.py`.
"""

import fcntl
import json
import os
import signal
import site
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from rnd.arguments import tagged

_HOME = Path(__file__).resolve().parent.parent  # the folder that holds the package
_POLL_SECONDS = 0.05
OnUpdate = Callable[[dict[str, Any]], object]


class Call:
    """One of the commands, under way. It saves and stops when we hang up, or die."""

    def __init__(
        self, request: Mapping[str, Any], output: IO[bytes] | int | None, variables: Mapping[str, str]
    ) -> None:
        """`output` takes both its streams, as in Popen. `variables` add to its environment."""
        # It answers in a file, which unlike a pipe never makes it wait. The number is above the standard
        # streams', one of which is free if the caller was started without it.
        with tempfile.TemporaryFile() as file:
            self._answer = os.fdopen(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3))
        self._read_bytes, self._last_update, self._outcome = 0, 0, dict[str, Any]()
        text = json.dumps({**request, "path": sys.path, "answer": self._answer.fileno()}, default=_plain)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rnd", "launched"],
            env={**os.environ, "PYTHONPATH": _python_path(), "PYTHONIOENCODING": "utf-8", **variables},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=None if output is None else subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            pass_fds=[self._answer.fileno()],
            start_new_session=True,  # or Ctrl-C would arrive twice, and the second one skips the save
        )
        print(text, file=self.process.stdin, flush=True)

    def hang_up(self) -> None:
        """Unlike a signal, this does not cut short the save of a process that is stopping already."""
        assert self.process.stdin is not None
        self.process.stdin.close()

    def new_rows(self) -> Iterator[dict[str, Any]]:
        """Of metrics, if the request asked for them. An update that a restart repeats comes only once."""
        while line := self._next_line():
            if "row" not in (message := json.loads(line)):
                self._outcome = message
            elif message["row"]["update"] > self._last_update:
                self._last_update = message["row"]["update"]
                yield message["row"]

    def _next_line(self) -> bytes:
        """By `pread`, since the other process shares the file's position."""
        text = b""
        while more := os.pread(self._answer.fileno(), 4096, self._read_bytes + len(text)):
            line, ends, _ = more.partition(b"\n")
            text += line + ends
            if ends:
                self._read_bytes += len(text)
                return text
        return b""

    def outcome(self) -> dict[str, Any]:
        """Once the process has ended: its "result", or else its "error"."""
        with self.process, self._answer:
            deque(self.new_rows(), maxlen=0)
        status = self.process.returncode
        cause = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        return self._outcome or {"error": f"the process {cause}"}


def call(command: str, on_update: OnUpdate | None = None, /, **arguments: Any) -> Any:
    """Run a command to its end, relay its output, rows, errors and interrupts, and return its result."""
    # A notebook shows only what passes through sys.stdout; a terminal gets the progress bar.
    output = None if sys.stdout is not None and sys.stdout.isatty() else subprocess.PIPE
    running = Call({"command": command, "rows": on_update is not None, **arguments}, output, {})
    process, has_ended = running.process, threading.Event()
    failure: BaseException | None = None
    threading.Thread(target=_relay, args=(process, has_ended), daemon=True).start()
    while True:
        try:
            is_over = has_ended.wait(_POLL_SECONDS)
            for row in running.new_rows() if on_update else ():
                on_update(row)  # type: ignore[misc]
            if is_over:
                break
        except KeyboardInterrupt as interrupt:
            process.send_signal(signal.SIGINT)
            failure, on_update = interrupt, None if failure else on_update  # a second one drops the rows left
        except BaseException as error:  # the hook's
            running.hang_up()
            failure, on_update = error, None
    outcome = running.outcome()
    if failure is not None:
        raise failure
    if process.returncode:
        raise (ValueError if process.returncode == 2 else RuntimeError)(outcome.get("error"))
    return outcome["result"]


def _relay(process: subprocess.Popen, has_ended: threading.Event) -> None:
    """In a thread, so that no full pipe holds the process up while a hook runs."""
    for line in process.stdout or ():
        with suppress(OSError, ValueError):  # nobody reads it any more
            print(line, end="", flush=True)
    process.wait()
    has_ended.set()


def portable(value: Any, name: str) -> Any:
    """The value of the setting `name` as JSON. A class travels as its name, in EnvWrappers too."""
    if isinstance(value, type):
        return _importable_name(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [portable(item, name) for item in value]
    if isinstance(value, Mapping):
        keys = {key: _importable_name(key) if isinstance(key, type) else str(key) for key in value}
        return {text: tagged(value[key], f"{name}[{text!r}]") for key, text in keys.items()}
    if hasattr(value, "state_dict") or hasattr(value, "action_space"):
        raise ValueError(
            f"pass the class {type(value).__name__} and not an instance, with its arguments in "
            "bonus_options, encoder_options or env_kwargs"
        )
    return tagged(value, name)


def _plain(value: Any) -> Any:
    """Of a command's other arguments, what JSON cannot hold."""
    return value.tolist() if isinstance(value, np.ndarray) else portable(value, "an argument")


def _importable_name(kind: type) -> str:
    name, module = kind.__qualname__, sys.modules.get(kind.__module__)
    if kind.__module__ == "__main__" or "<locals>" in name or not getattr(module, "__file__", None):
        raise ValueError(
            f"{kind.__name__} cannot be imported for the training, as it is defined in a script, a "
            f"notebook or a function. Put it at the top level of a file such as my_module.py (in a notebook, "
            f"with %%writefile), and use `from my_module import {kind.__name__}`"
        )
    return f"{kind.__module__}:{name}"


def _python_path() -> str:
    """With the clone, if that is where this process found the package."""
    found = {Path(entry).resolve() for entry in sys.path}
    # On PYTHONPATH, site-packages would come before the standard library.
    found -= {Path(folder).resolve() for folder in (*site.getsitepackages(), site.getusersitepackages())}
    return os.pathsep.join(filter(None, [str(_HOME) * (_HOME in found), os.environ.get("PYTHONPATH")]))
