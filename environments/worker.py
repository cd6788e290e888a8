"""The environment worker. It owns a slice of the environments, and their columns of the rollout slots.

It plays the actions that it finds in a slot, writes what follows, and resets an episode in the step that
ends it. Its messages are builtins only: see environments/user_modules.py.
"""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import cv2

from environments.atari_env import AtariEnv
from environments.atari_ids import find_rom
from environments.contract import PART_DTYPES, Environment, EnvSettings, Frame
from environments.episodes import PLACE, add_step, finish, new_episode
from environments.gym_env import GymEnv
from environments.recording import Recorded, Shot
from util.child import Heartbeat
from util.errors import BadInput, RunFailed
from util.machine import resident_bytes
from util.seeds import derive_seed
from util.shared import SharedArrays


def make_environment(settings: EnvSettings, for_video: bool = False) -> Environment:
    rom = find_rom(settings.env_name)
    return AtariEnv(rom, settings) if rom else GymEnv(settings, for_video)


@contextmanager
def _blaming(name: Callable[[], str]) -> Iterator[None]:
    """Say which environment an error came from."""
    try:
        yield
    except (BadInput, RunFailed) as error:
        raise type(error)(f"{name()}: {error}") from error
    except Exception as error:
        error.add_note(f"in {name()}")
        raise


class Probe:
    """A short-lived child that tries the environment before anything is allocated for it."""

    def __init__(self, heartbeat: Heartbeat, settings: EnvSettings) -> None:
        self._settings = settings

    def describe(self) -> tuple[dict[str, Any], int]:
        """The fields of the EnvSpec, and the bytes that the process takes with one environment in it."""
        with (
            _blaming(lambda: f"EnvName {self._settings.env_name}"),
            closing(make_environment(self._settings)) as environment,
        ):
            environment.reset(seed=0)
            environment.step(0)
            return dataclasses.asdict(environment.spec), resident_bytes()

    def close(self) -> None:
        """Nothing outlives `describe`."""


class Worker:
    """`indices` are columns of the slots, whose column 0 is the run's environment number `first`."""

    def __init__(
        self,
        heartbeat: Heartbeat,
        settings: EnvSettings,
        first: int,
        indices: range,
        slots: Sequence[SharedArrays],
    ) -> None:
        cv2.setNumThreads(0)
        self._heartbeat, self._settings, self._first, self._slots = heartbeat, settings, first, slots
        self._environments: dict[int, Environment] = {}
        self._episodes = {index: new_episode() for index in indices}
        self._shots: list[Shot] = []
        for index in indices:
            self._environments[index] = make_environment(settings)
            heartbeat()

    def reset(self, slot: int, purpose: str) -> None:
        """Begin new episodes, seeded by `purpose`, at the slot's state 0."""
        write, index = _state_writer(self._slots[slot], 0), -1
        with _blaming(lambda: self._name(index)):
            for index, environment in self._environments.items():
                self._episodes[index] = new_episode()
                seed = derive_seed(self._settings.seed, purpose, self._first + index)
                write(index, environment.reset(seed), 0)
                self._heartbeat()

    def step(self, slot: int, step: int) -> list[dict[str, Any]]:
        """Take step `step` in every environment, and return the episodes that it ended."""
        arrays, finished, index = self._slots[slot], [], -1
        actions, write = arrays["actions"][step].tolist(), _state_writer(arrays, step + 1)
        rewards, terminations, truncations = (arrays[k][step] for k in ("rewards", "terminated", "truncated"))
        with _blaming(lambda: self._name(index)):
            for index, environment in self._environments.items():
                outcome, episode = environment.step(actions[index]), self._episodes[index]
                if not math.isfinite(outcome.reward):
                    raise RunFailed(
                        f"its reward is {outcome.reward}; NaN and infinity cannot be learned from"
                    )
                add_step(episode, outcome)
                if environment.spec.has_positions:
                    arrays["places"][step, index] = outcome.info[PLACE]
                out_of_time = outcome.truncated or episode["length"] >= self._settings.max_steps_per_episode
                # A lost life is terminal for learning only.
                terminal = outcome.terminated or (outcome.life_lost and self._settings.terminal_on_life_loss)
                frame, truncated = outcome.frame, out_of_time and not terminal
                rewards[index], terminations[index], truncations[index] = outcome.reward, terminal, truncated
                if truncated:
                    for name, part in frame.items():
                        finals = arrays[f"final_{name}"]
                        finals[step % len(finals), index] = part
                if outcome.terminated or out_of_time:
                    finished.append({"env": self._first + index, **finish(episode, outcome)})
                    episode = self._episodes[index] = new_episode()
                    frame = environment.reset()
                write(index, frame, episode["length"])
                self._heartbeat()
        return finished

    def retire(self, indices: list[int]) -> None:
        """Stop playing these environments, for good."""
        for index in self._environments.keys() & indices:
            self._environments.pop(index).close()

    def record(self) -> None:
        """Keep shots of the next episode of environment 0, if this worker has it."""
        if 0 in self._environments:
            self._environments[0].close()
            self._environments[0] = Recorded(make_environment(self._settings, for_video=True), self._shots)

    def take_shots(self) -> list[Shot]:
        shots = self._shots.copy()
        self._shots.clear()
        return shots

    def state_dict(self) -> list[dict[str, Any] | None]:
        """A snapshot of each environment, or None for one that has none."""
        snapshots = {index: environment.state_dict() for index, environment in self._environments.items()}
        return [
            snapshot and {"environment": snapshot, "episode": copy.deepcopy(self._episodes[index])}
            for index, snapshot in snapshots.items()
        ]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for (index, environment), state in zip(self._environments.items(), states, strict=True):
            environment.load_state_dict(state["environment"])
            self._episodes[index] = copy.deepcopy(state["episode"])

    def close(self) -> None:
        for environment in self._environments.values():
            environment.close()

    def _name(self, index: int) -> str:
        return f"environment {self._first + index} ({self._settings.env_name})"


def _state_writer(arrays: SharedArrays, state: int) -> Callable[[int, Frame, int], None]:
    """A function that writes an environment's frame and age into the rows of `state`."""
    ages, from_end = arrays["ages"][state], state - len(arrays["ages"])  # frames begin with rows of history
    rows = {name: arrays[name][from_end] for name in PART_DTYPES if name in arrays}

    def write(index: int, frame: Frame, age: int) -> None:
        ages[index] = age
        for name, row in rows.items():
            row[index] = frame[name]

    return write
