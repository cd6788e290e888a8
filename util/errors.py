"""The ways in which a run ends early. Each carries a message that is complete without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class BadInput(Exception):
    """The user can mend it: a setting, a file, an environment, a device. Exit status 2."""


class RunFailed(Exception):
    """It went wrong while training, and would again. Exit status 1."""


class ChildLost(RunFailed):
    """A child process was killed or hangs. Resuming may well get past it."""


class Stopped(Exception):
    """A signal asked the run to stop."""


@contextmanager
def as_value_error() -> Iterator[None]:
    """For what runs in a user's own process."""
    try:
        yield
    except (BadInput, RunFailed) as error:
        raise ValueError(str(error)) from None
