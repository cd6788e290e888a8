"""Stopping by signal: at once where nothing would be lost, and otherwise after a save."""

import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.sharedctypes import RawValue
from typing import Any

from rnd.util.errors import Stopped

# With the last two, Slurm and other schedulers warn of a job's end.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_ECHO_SECONDS = 0.1  # `timeout` and others signal the process and then its group: one request, sent twice


class StopFlag:
    """The number of the signal that asked the run to stop, or 0. Children can read it."""

    def __init__(self) -> None:
        self._number = RawValue("i", 0)
        self._deferring = False
        self._received_at, self._echo_seconds = 0.0, _ECHO_SECONDS

    @property
    def signal_number(self) -> int:
        return self._number.value

    def request(self, number: int) -> None:
        self._number.value = number

    def check(self) -> None:
        if self.signal_number:
            raise Stopped

    def listen(self) -> None:
        """Handle the stop signals in this process from now on."""
        _install(self._handle)

    def ignore_repeats(self) -> None:
        """A second signal no longer cuts the save short."""
        self._echo_seconds = math.inf

    @contextmanager
    def deferring(self) -> Iterator[None]:
        """Within this block a first signal only sets the flag, for the loop to save and stop."""
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False

    def _handle(self, number: int, _frame: object) -> None:
        if self.signal_number and time.monotonic() - self._received_at < self._echo_seconds:
            return
        if self.signal_number or not self._deferring:
            # As safe as `kill -9`: every file is written atomically, and the children follow their parent.
            _announce(f"Stopped by {signal.Signals(number).name}.")
            os._exit(128 + number)
        self._received_at = time.monotonic()
        self.request(number)
        _announce(
            "Saving, then stopping." + " Signal again to exit at once." * (self._echo_seconds < math.inf)
        )


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Within this block a stop signal raises SystemExit, so that temporary files and programs are removed."""
    before = _install(lambda number, _frame: sys.exit(128 + number))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def keeping_handlers() -> Iterator[None]:
    """Install Python's handlers of the stop signals again after the block, where a library may take them."""
    before = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    yield
    for number, handler in before.items():
        if callable(handler):
            signal.signal(number, handler)
            signal.siginterrupt(number, False)


def _install(handler: Callable[[int, object], None]) -> dict[int, Any]:
    """Returns the handlers before."""
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return {n: signal.signal(n, handler) for n in STOP_SIGNALS if not (under_nohup and n == signal.SIGHUP)}


def _announce(message: str) -> None:
    with suppress(OSError):  # unbuffered, since the handler may have interrupted a write to sys.stderr
        os.write(2, f"\n{message}\n".encode())
