"""A child that starts before its work is known, so that it imports torch while its parent does.

Its server and arguments follow over a socket, with what else a spawn would have passed on at that moment.
"""

import importlib
import os
import pickle
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import context, reduction
from typing import Any, Concatenate

from rnd.util.child import Arguments, Child, Children, Heartbeat, Server
from rnd.util.console import log_earlier_output

_MOST_FILES = 253  # Linux passes no more in one message
_waiting: dict[str, tuple[Child, socket.socket]] = {}
_received_files: list[int] = []


@contextmanager
def standing_by(name: str, module: str, hang_seconds: float) -> Iterator[None]:
    """The first `start` of this name within the block finds a child that has begun to import `module`."""
    ours, theirs = socket.socketpair()
    ours.settimeout(hang_seconds)
    with ours:
        with theirs:
            _waiting[name] = Child(name, _await_server, (module, theirs), hang_seconds, lambda: None), ours
        try:
            yield
        finally:
            if name in _waiting:
                _waiting.pop(name)[0].stop(grace_seconds=0)


def start(
    children: Children,
    name: str,
    server: Callable[Concatenate[Heartbeat, Arguments], Server],
    *arguments: Arguments.args,
    **options: Arguments.kwargs,
) -> Child[Server]:
    """As `children.start`."""
    if name not in _waiting:
        return children.start(name, server, *arguments, **options)
    child, channel = _waiting.pop(name)
    children.adopt(child, arguments)
    context.set_spawning_popen(handover := _Handover())  # type: ignore[arg-type]
    try:
        work = reduction.ForkingPickler.dumps((server, arguments, options))
    finally:
        context.set_spawning_popen(None)
    with channel, suppress(ConnectionError, TimeoutError):  # its first reply reports its loss
        socket.send_fds(channel, [b"."], handover.files)
        channel.sendall(pickle.dumps((dict(os.environ), sys.path)) + work)
    return child


class _Handover:
    """In the place of multiprocessing's Popen, it collects the files behind shared memory as that pickles."""

    class DupFd(int):
        def detach(self) -> int:
            return _received_files[self]

    def __init__(self) -> None:
        self.files: list[int] = []

    def duplicate_for_child(self, file: int) -> int:
        self.files.append(file)
        return len(self.files) - 1


def _await_server(heartbeat: Heartbeat, module: str, channel: socket.socket) -> Any:
    importlib.import_module(module)
    _received_files.extend(socket.recv_fds(channel, 1, _MOST_FILES)[1])
    with channel, channel.makefile("rb") as stream:
        variables, sys.path[:] = pickle.load(stream)
        os.environ.update(variables)
        log_earlier_output()
        server, arguments, options = pickle.load(stream)
    return server(heartbeat, *arguments, **options)
