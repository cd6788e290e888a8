"""Making and closing any kind of environment, and saying which one an error came from."""

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import cv2

from rnd.environments import generators
from rnd.environments.atari_env import AtariEnv
from rnd.environments.atari_ids import find_rom
from rnd.environments.contract import Environment, EnvSettings, is_multi_agent
from rnd.environments.gym_env import GymEnv
from rnd.environments.making import user_modules
from rnd.environments.multi_agent.parallel_env import ParallelEnvironment
from rnd.environments.replay import Replayable
from rnd.environments.user_modules import describe_error, import_user_module, user_folders
from rnd.util.console import warn
from rnd.util.errors import BadInput, RunFailed
from rnd.util.seeds import derive_seed


def make_environment(
    settings: EnvSettings,
    number: int = 0,
    heartbeat: Callable[[], None] = lambda: None,
    renders: bool = False,
) -> Environment:
    """The run's environment of that `number`, which seeds whatever its constructor draws."""
    generators.seed_globals(derive_seed(settings.seed, "construction", number))
    if is_multi_agent(settings.env_name):
        return Replayable(ParallelEnvironment(settings, renders), heartbeat)
    if rom := find_rom(settings.env_name):
        return AtariEnv(rom, settings, heartbeat)
    return Replayable(GymEnv(settings, renders), heartbeat)


def prepare_process(settings: EnvSettings) -> None:
    """Import the user's modules ahead of the first environment, so that what they draw gets a seed."""
    cv2.setNumThreads(0)
    generators.seed_globals(derive_seed(settings.seed, "import"))
    modules = [] if find_rom(settings.env_name) else user_modules(settings)
    if modules and multiprocessing.parent_process():
        sys.path[:0] = user_folders()  # for good, as in a script: an entry point is imported late
    for module in modules:
        import_user_module(module)


@contextmanager
def blaming(name: Callable[[], str]) -> Iterator[None]:
    """Say which environment an error came from."""
    try:
        yield
    except (BadInput, RunFailed) as error:
        raise type(error)(f"{name()}: {error}") from error
    except SystemExit as error:
        raise RunFailed(f"{name()} tried to end the process, by {describe_error(error)}") from error
    except Exception as error:
        error.add_note(f"in {name()}")
        raise


def close_or_warn(environment: Environment, name: str) -> None:
    try:
        environment.close()
    except (Exception, SystemExit) as error:
        warn(f"closing {name} failed: {describe_error(error)}")
