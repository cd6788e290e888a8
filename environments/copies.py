"""Deep copies of a Gymnasium environment, which shorten replays when all are of one episode."""

import copy
import zlib
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from rnd.environments import generators
from rnd.environments.actions import random_action
from rnd.environments.frames import Frame, copy_frame, pack_frame
from rnd.environments.gym_env import GymEnv
from rnd.environments.snapshot import NotRestorable

COPY_EVERY_STEPS, _MOST_COPIES = 64, 32
_TRIAL_STEPS, _COPIED_IN_TRIAL = 128, (1, 16)
Moment = tuple[Any, Frame, float]  # the environment, its frame and its score


class Copies:
    """They stay in this process, since a checkpoint cannot hold them."""

    def __init__(self) -> None:
        self._kept: dict[tuple, tuple[Moment, Any]] = {}  # by the actions before, the latest used last

    def keep(self, actions: tuple, moment: Moment) -> None:
        """Raises NotRestorable if the copy differs from its original."""
        self._kept[actions] = _checked_copy(moment), generators.save_globals()
        if len(self._kept) > _MOST_COPIES:
            del self._kept[next(filter(None, self._kept))]  # never the beginning

    def latest_along(self, actions: tuple) -> tuple[int, Moment] | None:
        """A new copy, after the number of actions that led to it."""
        for length in range(len(actions) - len(actions) % COPY_EVERY_STEPS, -1, -COPY_EVERY_STEPS):
            if found := self._kept.pop(actions[:length], None):
                self._kept[actions[:length]] = moment, states = found
                generators.restore_globals(states)
                return length, copy.deepcopy(moment)
        return None


def _checked_copy(original: Any) -> Any:
    twin = copy.deepcopy(original)
    if _differ(original, twin, set()):  # as with EzPickle, whose copy is built anew from its arguments
        raise NotRestorable("a copy of the environment differs from it")
    return twin


def _differ(ours: Any, theirs: Any, seen: set[int]) -> bool:
    """In any number, text or array that can be reached through attributes and containers."""
    if ours is theirs or id(ours) in seen or callable(ours):
        return False
    if type(ours) is not type(theirs):
        return True
    if isinstance(ours, int | float | str | bytes | np.generic | np.ndarray):
        return np.asarray(ours).dtype != object and np.asarray(ours).tobytes() != np.asarray(theirs).tobytes()
    seen.add(id(ours))
    if isinstance(ours, set | frozenset):
        return len(ours) != len(theirs) or (all(map(np.isscalar, ours)) and ours != theirs)
    if isinstance(ours, dict | list | tuple | deque):
        pairs = zip(*(own.values() if isinstance(own, dict) else own for own in (ours, theirs)), strict=False)
        return len(ours) != len(theirs) or any(_differ(left, right, seen) for left, right in pairs)
    attributes = getattr(ours, "__dict__", {})
    return any(_differ(value, vars(theirs).get(name), seen) for name, value in attributes.items())


def try_copies(env: GymEnv, seed: int, heartbeat: Callable[[], None]) -> tuple[Copies | None, Frame, int]:
    """Try both ways back to the episode of that seed, on a new environment. Raises NotRestorable.

    Returns Copies where they are exact, the first frame, and a fingerprint of how the environment played.
    """

    def trial(env: GymEnv, frame: Frame, copying: bool = False) -> int:
        """With `copying` a copy takes over on the way: that of a MuJoCo or Box2D task would begin anew."""
        rng, seen = np.random.default_rng(0), zlib.crc32(pack_frame(frame))
        for length in range(_TRIAL_STEPS):
            heartbeat()
            env = _checked_copy(env) if copying and length in _COPIED_IN_TRIAL else env
            step = env.step(random_action(env.spec, frame, rng))
            seen = zlib.crc32(pack_frame(frame := step.frame) + repr(step.reward).encode(), seen)
            if step.terminated or step.truncated:
                break
        return seen

    first, copies, are_exact = copy_frame(env.reset(seed)), Copies(), False
    with suppress(Exception):  # such as a lock, a socket or an object of C++
        copies.keep((), (env, first, 0.0))
    fingerprint = trial(env, first)
    with suppress(Exception):  # the original has played on, which shows any state that a copy shares with it
        if found := copies.latest_along(()):
            are_exact = trial(found[1][0], first, copying=True) == fingerprint
    if trial(env, env.reset(seed)) == fingerprint:
        copies = Copies()  # a reset is surer than a copy of the beginning
    elif not are_exact:
        raise NotRestorable("the same seed and actions did not give the same observations and rewards again")
    return copies if are_exact else None, first, fingerprint
