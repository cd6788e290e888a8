"""The environment worker. It owns a slice of the environments, and their columns of the rollout slots.

It plays the actions that it finds in a slot, writes what follows, and resets an episode in the step that
ends it.
"""

import copy
import dataclasses
import math
import multiprocessing
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import cv2
import numpy as np

from rnd.environments import generators
from rnd.environments.atari_env import AtariEnv
from rnd.environments.atari_ids import find_rom
from rnd.environments.contract import (
    PART_DTYPES,
    Environment,
    EnvSettings,
    Frame,
    Shapes,
    UnreadableSnapshot,
    is_multi_agent,
)
from rnd.environments.episodes import NOWHERE, PLACE, RESTARTED, add_step, finish, new_episode
from rnd.environments.gym_env import GymEnv
from rnd.environments.making import user_modules
from rnd.environments.multi_agent.parallel_env import ParallelEnvironment
from rnd.environments.recording import Recorded, Shot
from rnd.environments.replay import Replayable
from rnd.environments.restarts import ONE_FROM_RESET_IN, Restarting, RestartPoint
from rnd.environments.user_modules import describe_error, import_user_module, user_folders
from rnd.util.child import Heartbeat
from rnd.util.console import warn
from rnd.util.errors import BadInput, RunFailed
from rnd.util.machine import resident_bytes
from rnd.util.seeds import derive_seed
from rnd.util.shared import SharedArrays

_LARGEST_REWARD = float(np.finfo(np.float32).max)
_DRAWS_FROM_GLOBALS = (
    "draws from `random` or `np.random` cannot be replayed, as those from `self.np_random` can"
)


def make_environment(
    settings: EnvSettings, shapes: Shapes | None = None, renders: bool = False
) -> Environment:
    if is_multi_agent(settings.env_name):
        return Replayable(ParallelEnvironment(settings, renders))
    rom = find_rom(settings.env_name)
    return AtariEnv(rom, settings) if rom else Replayable(GymEnv(settings, shapes, renders))


def import_its_modules(settings: EnvSettings) -> None:
    """Ahead of the first environment, so that the generators of the libraries that they import get a seed."""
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


def close_or_warn(environment: Any, name: str) -> None:
    try:
        environment.close()
    except (Exception, SystemExit) as error:
        warn(f"closing {name} failed: {describe_error(error)}")


class Probe:
    """A short-lived child that tries the environment before anything is allocated for it."""

    def __init__(self, heartbeat: Heartbeat, settings: EnvSettings) -> None:
        self._settings = settings

    def describe(self) -> tuple[dict[str, Any], int]:
        """The fields of the EnvSpec, and the bytes that the process takes with one environment in it."""
        name = f"EnvName {self._settings.env_name}"
        with blaming(lambda: name):
            import_its_modules(self._settings)
            environment = make_environment(self._settings)
            try:
                environment.reset(seed=0)
                environment.step(environment.any_choice())
                return dataclasses.asdict(environment.spec), resident_bytes()
            finally:
                close_or_warn(environment, name)

    def close(self) -> None:
        """Nothing outlives `describe`."""


class Worker:
    """`indices` are columns of the slots, whose column 0 is the run's environment number `first`.

    With `video`, it keeps shots of the first episode of environment 0, which `renders` if it can.
    """

    def __init__(
        self,
        heartbeat: Heartbeat,
        settings: EnvSettings,
        first: int,
        indices: range,
        slots: Sequence[SharedArrays],
        video: bool = False,
        renders: bool = False,
    ) -> None:
        cv2.setNumThreads(0)
        self._heartbeat, self._settings, self._first, self._slots = heartbeat, settings, first, slots
        self._environments: dict[int, Environment] = {}
        self._episodes = {index: new_episode() for index in indices}
        self._shots: list[Shot] = []
        index = indices[0]
        with blaming(lambda: self._name(index)), ExitStack() as on_failure:
            on_failure.callback(self.close)
            import_its_modules(settings)
            for index in indices:
                generators.seed_globals(derive_seed(settings.seed, "construction", first + index))
                self._environments[index] = self._make(index, video and index == 0, renders and index == 0)
                heartbeat()
            on_failure.pop_all()

    def _make(self, index: int, video: bool, renders: bool) -> Environment:
        shapes = {name: self._slots[0][name].shape[2:] for name in PART_DTYPES if name in self._slots[0]}
        environment = make_environment(self._settings, shapes, renders)
        return Recorded(environment, self._shots) if video else environment

    def restart_along(self, fields: Sequence[tuple], rewards: Sequence[float]) -> None:
        """From now on, most environments begin their episodes at a route's RestartPoints."""
        points = [RestartPoint(*each) for each in fields]
        for index, environment in self._environments.items():
            if points and (self._first + index) % ONE_FROM_RESET_IN:
                seed = derive_seed(self._settings.seed, "restarts", self._first + index)
                self._environments[index] = Restarting(environment, points, rewards, seed, self._heartbeat)

    def reset(self, slot: int, purpose: str, only: list[int] | None = None) -> None:
        """Begin new episodes, seeded by `purpose`, at the slot's state 0: in all columns, or `only` these."""
        index = -1
        with blaming(lambda: self._name(index)):
            for index in sorted(self._environments.keys() & (self._environments if only is None else only)):
                self._episodes[index] = new_episode()
                seed = derive_seed(self._settings.seed, purpose, self._first + index)
                self._begin_episode(slot, index, seed)
                self._heartbeat()
        generators.mark_globals()

    def _begin_episode(self, slot: int, index: int, seed: int) -> None:
        _state_writer(self._slots[slot], 0)(index, self._environments[index].reset(seed), 0)

    def step(self, slot: int, step: int) -> list[dict[str, Any]]:
        """Take step `step` in every environment, and return the episodes that it ended."""
        arrays, finished, index = self._slots[slot], [], -1
        actions, write = arrays["actions"][step].tolist(), _state_writer(arrays, step + 1)
        rewards, terminations, truncations = (arrays[k][step] for k in ("rewards", "terminated", "truncated"))
        with blaming(lambda: self._name(index)):
            for index, environment in self._environments.items():
                outcome, episode = environment.step(actions[index]), self._episodes[index]
                frame, reward, terminated, truncated, life_lost, info = outcome
                if not abs(reward) <= _LARGEST_REWARD:
                    reward = within_float32(reward)
                add_step(episode, outcome)
                if environment.spec.has_positions:
                    arrays["places"][step, index] = NOWHERE if RESTARTED in episode else info[PLACE]
                out_of_time = truncated or episode["length"] >= self._settings.max_steps_per_episode
                # A lost life is terminal for learning only.
                terminal = terminated or (life_lost and self._settings.terminal_on_life_loss)
                truncated = out_of_time and not terminal
                rewards[index], terminations[index], truncations[index] = reward, terminal, truncated
                if truncated:
                    for name, part in frame.items():
                        finals = arrays[f"final_{name}"]
                        finals[step % len(finals), index] = part
                if terminated or out_of_time:
                    finished.append({"env": self._first + index, **finish(episode, outcome)})
                    episode = self._episodes[index] = new_episode()
                    frame = environment.reset()
                write(index, frame, episode["length"])
                self._heartbeat()
        return finished

    def retire(self, indices: list[int]) -> None:
        """Stop playing these environments, for good."""
        for index in self._environments.keys() & indices:
            self._heartbeat()
            close_or_warn(self._environments.pop(index), self._name(index))

    def take_shots(self) -> list[Shot]:
        shots = self._shots.copy()
        self._shots.clear()
        return shots

    def state_dict(self) -> list[dict[str, Any] | None]:
        """A snapshot of each environment, or None for one that has none."""
        snapshots = {index: environment.state_dict() for index, environment in self._environments.items()}
        if not find_rom(self._settings.env_name) and generators.globals_have_moved():
            snapshots = {index: {"obstacle": _DRAWS_FROM_GLOBALS} for index in snapshots}
        return [
            snapshot and {"environment": snapshot, "episode": copy.deepcopy(self._episodes[index])}
            for index, snapshot in snapshots.items()
        ]

    def load_state_dict(self, states: list[dict[str, Any] | None]) -> dict[int, str]:
        """Returns the cause for each column where that could not be done. Those then need a reset."""
        causes, name = {}, self._settings.env_name
        for (index, environment), state in zip(self._environments.items(), states, strict=True):
            if state is None:
                causes[index] = f"the checkpoint has no snapshots of {name}"
            elif obstacle := state["environment"].get("obstacle"):
                causes[index] = f"in {name}, {obstacle}"
            else:
                try:
                    with blaming(partial(self._name, index)):
                        environment.load_state_dict(state["environment"], self._heartbeat)
                except UnreadableSnapshot as error:
                    causes[index] = f"in {name}, {error}"
                self._episodes[index] = copy.deepcopy(state["episode"])
        generators.mark_globals()
        return causes

    def close(self) -> None:
        self.retire(list(self._environments))

    def _name(self, index: int) -> str:
        return f"environment {self._first + index} ({self._settings.env_name})"


def within_float32(reward: float) -> float:
    if not math.isfinite(reward):
        raise RunFailed(f"its reward is {reward}; NaN and infinity cannot be learned from")
    return max(-_LARGEST_REWARD, min(reward, _LARGEST_REWARD))


def _state_writer(arrays: SharedArrays, state: int) -> Callable[[int, Frame, int], None]:
    """A function that writes an environment's frame and age into the rows of `state`."""
    ages, from_end = arrays["ages"][state], state - len(arrays["ages"])  # frames begin with rows of history
    rows = {name: arrays[name][from_end] for name in PART_DTYPES if name in arrays}

    def write(index: int, frame: Frame, age: int) -> None:
        ages[index] = age
        for name, row in rows.items():
            row[index] = frame[name]

    return write
