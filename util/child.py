"""One handle for every child process: start it, send a request, await the reply, stop it.

A child serves the methods of one object, `server(heartbeat, *arguments)`, in strict request and reply on one
Pipe. There are no locks or queues, which a killed process could leave held. During long work the server
calls `heartbeat()`, which tells a slow child from one that hangs.
"""

import ctypes
import multiprocessing
import os
import pickle
import select
import signal
import socket
import struct
import sys
import time
import traceback
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from rnd.util import descendants
from rnd.util.console import prepare_streams, warn
from rnd.util.errors import BadInput, ChildLost, RunFailed, Stopped
from rnd.util.signals import STOP_SIGNALS, StopFlag

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 1.0
CLOSE_SECONDS = 30.0  # the longest silence of a server that is closing
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_ERRORS = {error.__name__: error for error in (BadInput, ChildLost, RunFailed, Stopped)}
Heartbeat = Callable[[], None]
Server = TypeVar("Server")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


class Child(Generic[Server]):
    """A spawned process. Its first reply, to no request, says that the server is built."""

    is_lost = False

    def __init__(
        self,
        name: str,
        server: Callable[..., Any],
        arguments: tuple,
        hang_seconds: float,
        heartbeat: Heartbeat,
    ) -> None:
        self.name, self._hang_seconds, self._heartbeat = name, hang_seconds, heartbeat
        self._arguments = arguments  # shared memory that this process lets go of is given out again
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        _set_deadline(self._pipe, hang_seconds)
        self._beats, self._is_closing = context.RawValue("Q", 0), context.RawValue("b", False)
        ends = (far_end, self._beats, self._is_closing)
        self._process = context.Process(
            target=_serve, name=name, args=(name, *ends, os.getpid(), server, arguments)
        )
        # The child inherits the mask, so that a Ctrl-C to the group cannot hit it before it ignores those.
        resource_tracker.ensure_running()  # starting this helper would reset the mask
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self._process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            far_end.close()
        self._sources, self._silent_seconds, self._last_beats = (
            (self._pipe.fileno(), self._process.sentinel),
            0.0,
            0,
        )
        self._readable = select.poll()
        self._readable.register(self._pipe, select.POLLIN)

    def request(
        self,
        method: Callable[Concatenate[Server, Arguments], Any],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> None:
        try:
            # Plain pickle, as multiprocessing's own would move tensors to /dev/shm.
            self._pipe.send_bytes(pickle.dumps((method.__name__, arguments, options), protocol=5))
        except OSError:
            raise self._loss() from None

    def reply(self, unless: StopFlag | None = None) -> Any:
        """The result of the last request. Raises Stopped, and spoils the child, once `unless` is set."""
        self.first_to_reply([self], None, unless)
        return self.receive()

    @staticmethod
    def first_to_reply(
        children: Collection["Child"], seconds: float | None, unless: StopFlag | None = None
    ) -> list["Child"]:
        """Those whose `receive` would end at once, as soon as there are any, or none after `seconds`."""
        events = select.poll()  # multiprocessing's `wait` would cost as much as the message
        for child in children:
            for source in child._sources:
                events.register(source, select.POLLIN)
        while not (ready := dict(events.poll(1000 * (_POLL_SECONDS if seconds is None else seconds)))):
            if seconds is not None:
                return []
            if unless is not None:
                unless.check()
            for child in children:
                child._count_silence()
        return [child for child in children if not ready.keys().isdisjoint(child._sources)]

    def receive(self) -> Any:
        """The reply that has come, or the child's loss."""
        self._silent_seconds = 0.0
        try:
            if not self._readable.poll(0):
                raise EOFError
            error, result = pickle.loads(self._pipe.recv_bytes())
        except (EOFError, OSError):
            raise self._loss() from None
        if error:
            raise _ERRORS[error](result)
        return result

    def has_replied(self) -> bool:
        """Whether `reply` would end at once, with a result or with the child's loss."""
        return bool(self.first_to_reply([self], 0))

    def call(
        self,
        method: Callable[Concatenate[Server, Arguments], Result],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Result:
        """Have the child run a method of its server, as in `learner.call(Learner.update, ...)`."""
        self.request(method, *arguments, **options)
        return self.reply()

    def hang_up(self) -> None:
        """Ask the child to end, without waiting, so that many can end side by side."""
        self._pipe.close()

    def stop(self, grace_seconds: float) -> None:
        """A server that begins to close within `grace_seconds` gets the time that it needs."""
        self.hang_up()
        self._process.join(grace_seconds)
        silent_seconds, beats, limit = 0.0, self._beats.value, min(CLOSE_SECONDS, self._hang_seconds)
        while self._is_closing.value and self._process.is_alive() and silent_seconds < limit:
            self._heartbeat()
            self._process.join(_POLL_SECONDS)
            silent_seconds = silent_seconds + _POLL_SECONDS if beats == self._beats.value else 0.0
            beats = self._beats.value
        if silent_seconds >= limit:
            warn(f"the {self.name} was killed, as a close() took more than {limit:g} s")
        self._process.kill()
        self._process.join()
        descendants.end_descendants_of(self._process.pid or 0)
        self._process.close()

    def _count_silence(self) -> None:
        """Counting polls, not the clock, keeps a suspended machine from looking like a hang."""
        self._heartbeat()
        beats, self._last_beats = self._last_beats, self._beats.value
        self._silent_seconds = self._silent_seconds + _POLL_SECONDS if beats == self._last_beats else 0.0
        if self._silent_seconds >= self._hang_seconds or not self._process.is_alive():
            raise self._loss()

    def _loss(self) -> RunFailed:
        self.is_lost = True
        self._process.join(_GRACE_SECONDS)
        status = self._process.exitcode
        if status is None:
            return ChildLost(
                f"the {self.name} gave no sign of life for {self._hang_seconds:g} s (HangSeconds)"
            )
        if status < 0:
            return ChildLost(f"the {self.name} was killed by signal {-status} ({signal.strsignal(-status)})")
        return RunFailed(f"the {self.name} exited with status {status}")


class InProcessChild(Child[Server]):
    """The twin of Child for debuggers and quick tests: the server lives in this process."""

    def __init__(
        self,
        name: str,
        server: Callable[..., Any],
        arguments: tuple,
        hang_seconds: float,
        heartbeat: Heartbeat,
    ) -> None:
        self.name, self.server = name, server(heartbeat, *arguments)
        self._work: Callable[[], Any] = lambda: None

    def request(
        self,
        method: Callable[Concatenate[Server, Arguments], Any],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> None:
        self._work = lambda: getattr(self.server, method.__name__)(*arguments, **options)

    @staticmethod
    def first_to_reply(
        children: Collection[Child], seconds: float | None, unless: StopFlag | None = None
    ) -> list[Child]:
        return list(children)

    def receive(self) -> Any:
        return self._work()

    def hang_up(self) -> None:
        """There is no pipe."""

    def stop(self, grace_seconds: float) -> None:
        self.server.close()


class Children:
    """Starts children, and stops them all when its block ends.

    A child with children gives its `heartbeat`. They have their own deadlines, so its wait is no hang.
    """

    def __init__(self, in_process: bool, hang_seconds: float, heartbeat: Heartbeat = lambda: None) -> None:
        self._kind = InProcessChild if in_process else Child
        self._hang_seconds, self._heartbeat = hang_seconds, heartbeat
        self._started: list[Child] = []

    def start(
        self,
        name: str,
        server: Callable[Concatenate[Heartbeat, Arguments], Server],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Child[Server]:
        self._started.append(
            self._kind(name, partial(server, **options), arguments, self._hang_seconds, self._heartbeat)
        )
        return self._started[-1]

    def adopt(self, child: Child, arguments: tuple) -> None:
        """One that was started elsewhere, and gets these arguments later."""
        child._arguments = arguments
        self._started.append(child)

    def dismiss(self, child: Child) -> None:
        """Stop one child ahead of the rest, at once."""
        self._started.remove(child)
        child.stop(grace_seconds=0)

    def __enter__(self) -> "Children":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for child in self._started:
            child.hang_up()
        deadline = time.monotonic() + 3 * _GRACE_SECONDS
        for child in self._started:
            child.stop(max(0, deadline - time.monotonic()))


class ChildGroup(Generic[Server]):
    """Children that share the environments, and all get the same requests."""

    def __init__(self, members: Sequence[Child[Server]], env_name: str, stop: StopFlag | None = None) -> None:
        """With `stop`, a stop request ends any wait, and the children are of no more use."""
        self.members, self.env_name, self._unless = members, env_name, stop

    def replies(self) -> list[Any]:
        try:
            return [child.reply(self._unless) for child in self.members]
        except RunFailed as error:
            raise self._explained(error) from error.__cause__

    def first_replies(
        self, busy: Collection[Child[Server]], seconds: float | None
    ) -> dict[Child[Server], Any]:
        """Of the members that are `busy`, as soon as there are any, or none after `seconds`."""
        try:
            first = self.members[0].first_to_reply(busy, seconds, self._unless)
            return {child: child.receive() for child in first}
        except RunFailed as error:
            raise self._explained(error) from error.__cause__

    def _explained(self, error: RunFailed) -> RunFailed:
        if self._unless:
            self._unless.check()  # a Ctrl-C reaches an environment's own subprocesses too, and may break it
        is_lost = any(child.is_lost for child in self.members)
        return type(error)(f"{error}, while it ran {self.env_name}") if is_lost else error

    def call(
        self,
        method: Callable[Concatenate[Server, Arguments], Result],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> list[Result]:
        for child in self.members:
            child.request(method, *arguments, **options)
        return self.replies()


def _set_deadline(pipe: Connection, seconds: float) -> None:
    """Bound the wait in the middle of a long message too. A duplex Pipe is a pair of sockets."""
    interval = struct.pack("ll", int(seconds), int(seconds % 1 * 1e6))
    with socket.socket(fileno=os.dup(pipe.fileno())) as view:
        view.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, interval)
        view.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, interval)


def _serve(
    name: str,
    pipe: Connection,
    beats: Any,
    is_closing: Any,
    parent: int,
    server: Callable[..., Any],
    arguments: tuple,
) -> None:
    """The child's whole life. The parent alone decides when to stop, and its death ends the child."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # SIG_IGN would pass to whatever an environment starts
        signal.siginterrupt(number, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        ctypes.CDLL(None).prctl(_PR_SET_NAME, f"rnd {name}".encode())  # for `top`
    if os.getppid() != parent:
        return
    prepare_streams()
    descendants.mark_as_child()

    def heartbeat() -> None:
        beats.value += 1

    def answer(work: Callable[[], Any]) -> None:
        outcome: tuple[str | None, Any]
        try:
            outcome = (None, work())
        except (BadInput, RunFailed, Stopped) as error:
            outcome = (type(error).__name__, str(error))
        except Exception:
            outcome = ("RunFailed", f"the {name} raised:\n{traceback.format_exc().rstrip()}")
        pipe.send_bytes(pickle.dumps(outcome, protocol=5))

    built: list[Any] = []
    with suppress(EOFError, OSError):  # the parent hung up
        answer(lambda: built.append(server(heartbeat, *arguments)))
        while built:
            method, inputs, options = pickle.loads(pipe.recv_bytes())
            answer(partial(getattr(built[0], method), *inputs, **options))
    is_closing.value = True
    for instance in built:
        instance.close()
    is_closing.value = False  # a thread that an environment left running must not hold up the end
