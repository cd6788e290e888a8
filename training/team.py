"""Children that share the environments, and are all asked the same."""

import itertools
from collections.abc import Sequence
from typing import Any

from util.child import Child
from util.errors import RunFailed
from util.signals import StopFlag


def split_evenly(envs: int, parts: int) -> list[range]:
    """Contiguous slices, so that joined replies are in the environments' order."""
    edges = [envs * number // parts for number in range(parts + 1)]
    return [range(*edge) for edge in itertools.pairwise(edges)]


class Team:
    def __init__(self, members: Sequence[Child], stop: StopFlag) -> None:
        self.members, self._stop = members, stop

    def await_replies(self, patiently: bool = True) -> list[Any]:
        """Unless `patiently`, a stop request ends the wait, and the children are of no more use."""
        try:
            return [child.reply(unless=None if patiently else self._stop) for child in self.members]
        except RunFailed:
            if not patiently:
                self._stop.check()  # a Ctrl-C reaches an environment's own subprocesses too, and may break it
            raise

    def call(self, method: str, *arguments: Any, patiently: bool = True) -> list[Any]:
        for child in self.members:
            child.request(method, *arguments)
        return self.await_replies(patiently)
