"""Waypoints: where the player is at each step of a route, by the screen alone. No torch.

They make the reward dense, as the cells of policy-based Go-Explore do (Ecoffet et al., 2021). The player is
what the actions move: of all the screen's colors, the one that differs most after two random ways to go on.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rnd.environments.atari_env import AtariEnv
from rnd.environments.frames import Frame
from rnd.environments.snapshot import Snapshot

TRIALS, TRIAL_STEPS = 32, 4  # each trial plays its steps twice
_COLORS = 256
_LEAST_MOVED = 0.25  # the share of the player's pixels that the trials must move
_REACH, _SAME_PLACE = 3, 2  # pixels, to count as at a waypoint, and to close a loop
_LONGEST_STRIDE = 32  # pixels in a step. More is a move to another screen
_SCENE_SIDE, _SCENE_TOLERANCE = 21, 0.12  # a sample of so many pixels a side, of which that share may differ


class Waypoints(NamedTuple):
    """Of a route without its loops."""

    color: int
    steps: np.ndarray  # [W]: how many of the route's lie behind each
    places: np.ndarray  # [W, 2]: row and column
    scenes: np.ndarray  # [W, pixels]

    def furthest_at(self, env: AtariEnv, frame: Frame, among: range) -> int | None:
        """The last of these waypoints at which the player now stands."""
        distances = np.abs(self.places[among.start : among.stop] - _locate(env, self.color)).max(1)
        for index in np.flatnonzero(distances <= _REACH)[::-1] + among.start:
            if np.mean(self.scenes[index] != _sample(frame["image"])) <= _SCENE_TOLERANCE:
                return int(index)
        return None


def find_player(env: AtariEnv, snapshots: Sequence[Snapshot]) -> int | None:
    """Its color, unless the game has none that is the player's alone."""
    random, (moved, seen, shown) = np.random.default_rng(0), np.zeros((3, _COLORS))
    for index in np.linspace(0, len(snapshots) - 1, TRIALS).astype(int):
        screens = []
        for action in random.choice(env.spec.actions, 2, replace=False).tolist():
            env.restore(snapshots[index])
            for _ in range(TRIAL_STEPS):
                env.step(action)
            screens.append(env.ale.getScreen())
        for screen in screens:
            moved += np.bincount(screen[screens[0] != screens[1]], minlength=_COLORS)
            seen += (counts := np.bincount(screen.ravel(), minlength=_COLORS))
            shown += counts > 0
    shares = moved / seen.clip(1) * (shown >= TRIALS)
    return int(shares.argmax()) if shares.max() >= _LEAST_MOVED else None


def find_waypoints(env: AtariEnv, color: int, actions: Sequence[Any], seed: int) -> Waypoints:
    scenes, places, paid = [_sample(env.reset(seed)["image"])], [_locate(env, color)], [False]
    for action in actions:
        step, place = env.step(action), _locate(env, color)
        scenes.append(_sample(step.frame["image"]))
        places.append(place if np.isfinite(place).all() else places[-1])
        paid.append(step.reward > 0)
    steps = without_loops(np.nan_to_num(places, posinf=0), paid)
    return Waypoints(color, steps, np.nan_to_num(places, posinf=0)[steps], np.array(scenes)[steps])


def without_loops(places: np.ndarray, paid: Sequence[bool]) -> np.ndarray:
    """The steps that are left of `places`, [T, 2], when each return to a place between two rewards is cut.

    Two screens may look alike, so a loop must also bring the sum of its strides back to about nothing.
    """
    strides = np.diff(places, axis=0, prepend=places[:1])
    traveled = np.cumsum(strides * (np.abs(strides).max(1, keepdims=True) <= _LONGEST_STRIDE), axis=0)
    firsts, kept = [0, *np.flatnonzero(paid)], set()
    for first, end in zip(firsts, [*firsts[1:], len(places)], strict=True):
        last = end - 1
        while last >= first:
            kept |= {first, last}
            is_here = np.abs(places[first : last + 1] - places[last]).max(1) <= _SAME_PLACE
            is_here &= np.abs(traveled[first : last + 1] - traveled[last]).max(1) <= 2 * _LONGEST_STRIDE
            last = first + int(is_here.argmax()) - 1
    return np.array(sorted(kept))


def _locate(env: AtariEnv, color: int) -> np.ndarray:
    """The row and column of the middle one of the player's pixels. They are infinite where it has none."""
    screen = env.ale.getScreen()
    pixels = np.flatnonzero(screen == color)
    if not len(pixels):
        return np.full(2, np.inf)
    rows, columns = np.divmod(pixels, screen.shape[1])
    return np.array([rows[len(rows) // 2], np.sort(columns)[len(rows) // 2]], float)


def _sample(image: np.ndarray) -> np.ndarray:
    return image[0, :: image.shape[1] // _SCENE_SIDE, :: image.shape[2] // _SCENE_SIDE].ravel()
