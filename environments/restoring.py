"""Putting an environment back where a route left it, for the search: by a snapshot, a copy, or a replay.

A route is the actions that a new environment plays after one seeded reset. Nothing else is random, so
Atari games run without sticky actions and no-ops here.
"""

import copy
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from ale_py import ALEState

from rnd.environments import generators
from rnd.environments.atari_env import AtariEnv
from rnd.environments.atari_ids import find_rom
from rnd.environments.contract import EnvSettings, EnvSpec, Frame, Step, UnreadableSnapshot, copy_frame
from rnd.environments.gym_env import GymEnv
from rnd.util.errors import BadInput
from rnd.util.seeds import derive_seed

Action = int | tuple[int, ...] | tuple[float, ...]  # a Choice that cannot change
NOT_REPEATABLE = (
    "it cannot be searched, as it can be neither copied nor replayed: the same seed and actions did not give "
    "the same observations and rewards again. Draw all randomness from `self.np_random`, and keep no state "
    "outside the environment"
)
_TRIAL_STEPS, _COPIED_IN_TRIAL = 128, (1, 16)
_COPY_EVERY_STEPS, _MOST_COPIES = 64, 32


def checksum(frame: Frame) -> int:
    return zlib.crc32(b"".join(frame[name].tobytes() for name in sorted(frame)))


def as_choice(action: Action) -> Any:
    return list(action) if isinstance(action, tuple) else action


def episode_seed(settings: EnvSettings) -> int:
    return derive_seed(settings.seed, "episodes")


def new_gym_env(settings: EnvSettings, renders: bool = False) -> GymEnv:
    generators.seed_globals(derive_seed(settings.seed, "construction"))
    return GymEnv(settings, renders=renders)


def random_action(spec: EnvSpec, frame: Frame, rng: np.random.Generator) -> Action:
    """Uniform over those that are allowed."""
    if spec.continuous:  # a checkpoint must hold it exactly
        return tuple(rng.uniform(-1, 1, spec.actions).astype(np.float32).tolist())
    if not (spec.masked or spec.components):
        return int(rng.integers(spec.actions))
    mask = frame["vector"][-spec.actions :] if spec.masked else np.ones(spec.actions)
    parts = np.split(mask, np.cumsum(spec.components[:-1], dtype=int))
    indices = tuple(int(rng.choice(np.flatnonzero(part))) for part in parts)
    return indices if spec.components else indices[0]


class RestorableGame:
    """An Atari game. Its snapshots leave out the emulator's generator, which only sticky actions use."""

    def __init__(self, rom: str, settings: EnvSettings, heartbeat: Callable[[], None]) -> None:
        self._rom, self._settings, self._heartbeat = rom, settings, heartbeat
        self._game = AtariEnv(rom, settings)
        self.spec, self.first_frame = self._game.spec, self._game.reset()
        self._start = self._game.state_dict()
        # States differ in little but their RAM, so against this one they shrink from 8 kB to 0.3 kB.
        self._dictionary = self._game.ale.cloneState().serialize()

    def step(self, action: Action) -> Step:
        return self._game.step(as_choice(action))

    def allows(self, action: Action) -> bool:
        return True

    def snapshot(self) -> bytes:
        """Empty in a game that has none."""
        if self._start is None:
            return b""
        packer = zlib.compressobj(1, zdict=self._dictionary)
        return packer.compress(self._game.ale.cloneState().serialize()) + packer.flush()

    def restore(self, snapshot: bytes, actions: Sequence[Action], expected: int) -> None:
        """By the snapshot, or without one by the route's `actions`, whose last frame has that checksum."""
        if snapshot:
            state = zlib.decompressobj(zdict=self._dictionary).decompress(snapshot)
            self._game.ale.restoreState(ALEState(state))
            return
        self._restart()
        frame = self.first_frame
        for action in actions:
            frame = self.step(action).frame
            self._heartbeat()
        if checksum(frame) != expected:
            raise BadInput("a route of the search no longer leads to the frame that it led to")

    def close(self) -> None:
        self._game.close()

    def _restart(self) -> None:
        """As a new emulator. Loading one is slow, but some games cannot restore their first state."""
        with suppress(UnreadableSnapshot):
            if self._start:
                self._game.load_state_dict(self._start)
                return
        self._game = AtariEnv(self._rom, self._settings)
        self._game.reset()


class _Copy(NamedTuple):
    env: GymEnv
    checksum: int
    global_generators: tuple[Any, Any]

    @classmethod
    def of(cls, env: GymEnv, checksum: int) -> "_Copy":
        return cls(copy.deepcopy(env), checksum, generators.save_globals())

    def revive(self) -> GymEnv:
        generators.restore_globals(self.global_generators)
        return copy.deepcopy(self.env)


class RestorableGym:
    """A Gymnasium environment. It replays a route: from the reset, or from a recent copy along that route.

    Copies stay in this process, since a checkpoint cannot hold them. Making one tries both ways, and
    `fingerprint` tells how a new environment played in that trial.
    """

    def __init__(self, env: GymEnv, seed: int, heartbeat: Callable[[], None]) -> None:
        self._original = self._env = env
        self._seed, self._heartbeat = seed, heartbeat
        self.spec = env.spec
        self.first_frame = copy_frame(env.reset(seed))
        self._copies: dict[tuple[Action, ...], _Copy] = {}  # by their routes, the latest used last
        self._start: _Copy | None = None
        with suppress(Exception):  # such as a lock, a socket or an object of C++
            self._start = _Copy.of(env, checksum(self.first_frame))
        self.fingerprint = self._trial(env, self.first_frame)
        if not self._copies_are_exact():
            self._start = None
        self._resets = self._trial(env, env.reset(seed)) == self.fingerprint
        if not (self._resets or self._start):
            raise BadInput(NOT_REPEATABLE)

    def step(self, action: Action) -> Step:
        return self._env.step(as_choice(action))

    def allows(self, action: Action) -> bool:
        return self._env.allows(as_choice(action))

    def snapshot(self) -> bytes:
        return b""

    def restore(self, snapshot: bytes, actions: Sequence[Action], expected: int) -> None:
        """By the route's `actions`, whose last frame has that checksum."""
        if self._start:
            with suppress(Exception):
                if self._replay(tuple(actions)) == expected:
                    return
            # Some fault of a copy shows only late in an episode. An error of the environment's comes again.
            self._start, self._copies = None, {}
        if not self._resets or self._replay(tuple(actions)) != expected:
            raise BadInput(NOT_REPEATABLE)

    def close(self) -> None:
        self._original.close()

    def _replay(self, actions: tuple[Action, ...]) -> int | None:
        """The checksum of the last frame, or None if the route cannot be played to its end."""
        last_copy = len(actions) - len(actions) % _COPY_EVERY_STEPS
        done, arrived = self._go_near(actions[:last_copy])
        for length, action in enumerate(actions[done:], start=done + 1):
            self._heartbeat()
            if not self.allows(action) or (step := self.step(action)).terminated or step.truncated:
                return None
            if length in (last_copy, len(actions)):
                arrived = checksum(step.frame)
            if length == last_copy and self._start:
                self._copies[actions[:length]] = _Copy.of(self._env, arrived)
                if len(self._copies) > _MOST_COPIES:
                    del self._copies[next(iter(self._copies))]
        return arrived

    def _go_near(self, actions: tuple[Action, ...]) -> tuple[int, int]:
        """To the latest copy along these actions, or to the start. Returns its steps and its checksum."""
        for length in range(len(actions), 0, -_COPY_EVERY_STEPS) if self._copies else ():
            if found := self._copies.pop(actions[:length], None):
                self._copies[actions[:length]], self._env = found, found.revive()
                return length, found.checksum
        if self._start and not self._resets:
            self._env = self._start.revive()
            return 0, self._start.checksum
        self._env = self._original
        return 0, checksum(self._env.reset(self._seed))

    def _copies_are_exact(self) -> bool:
        """The original has played on since it was copied, which shows any state that the two share."""
        with suppress(Exception):
            if self._start:
                return self._trial(self._start.revive(), self.first_frame, copying=True) == self.fingerprint
        return False

    def _trial(self, env: GymEnv, frame: Frame, copying: bool = False) -> int:
        """With `copying` a copy takes over on the way: that of a MuJoCo or Box2D task would begin anew."""
        rng, seen = np.random.default_rng(0), [(checksum(frame), 0.0)]
        for length in range(_TRIAL_STEPS):
            self._heartbeat()
            env = copy.deepcopy(env) if copying and length in _COPIED_IN_TRIAL else env
            step = env.step(as_choice(random_action(self.spec, frame, rng)))
            seen.append((checksum(frame := step.frame), step.reward))
            if step.terminated or step.truncated:
                break
        return zlib.crc32(repr(seen).encode())


def make_restorable(settings: EnvSettings, heartbeat: Callable[[], None]) -> RestorableGame | RestorableGym:
    if rom := find_rom(settings.env_name):
        return RestorableGame(rom, settings, heartbeat)
    env = new_gym_env(settings)
    try:
        return RestorableGym(env, episode_seed(settings), heartbeat)
    except BaseException:
        env.close()
        raise
