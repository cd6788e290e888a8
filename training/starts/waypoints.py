"""Waypoints: where the player is at each step of a route, by the screen alone. No torch.

They make the reward dense, as the cells of policy-based Go-Explore do (Ecoffet et al., 2021).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rnd.environments.atari_env import AtariEnv
from rnd.environments.frames import Frame

_REACH, _SAME_PLACE = 3, 2  # pixels, to count as at a waypoint, and to close a loop
_LONGEST_STRIDE = 32  # pixels in a step. More is a move to another screen
_SCENE_SIDE, _SCENE_TOLERANCE = 21, 0.12  # a sample of so many pixels a side, of which that share may differ


class Waypoints(NamedTuple):
    """Of a route without its loops."""

    steps: np.ndarray  # [W]: how many of the route's lie behind each
    places: np.ndarray  # [W, 2]: row and column
    scenes: np.ndarray  # [W, pixels]

    def furthest_at(self, env: AtariEnv, frame: Frame, among: range) -> int | None:
        """The last of these waypoints at which the player now stands."""
        distances = np.abs(self.places[among.start : among.stop] - _locate(env)).max(1)
        for index in np.flatnonzero(distances <= _REACH)[::-1] + among.start:
            if np.mean(self.scenes[index] != _sample(env, frame)) <= _SCENE_TOLERANCE:
                return int(index)
        return None

    def next_screen(self, waypoint: int) -> int:
        """The first waypoint after the player has left this one's screen."""
        strides = np.abs(np.diff(self.places[waypoint:], axis=0)).max(1)
        return waypoint + 1 + int(np.append(strides > _LONGEST_STRIDE, True).argmax())


def find_waypoints(env: AtariEnv, actions: Sequence[Any], seed: int) -> Waypoints | None:
    """Unless the player is out of sight at most of the route's steps."""
    scenes, places, paid, sightings = [_sample(env, env.reset(seed))], [_locate(env)], [False], 0
    for action in actions:
        step, place = env.step(action), _locate(env)
        scenes.append(_sample(env, step.frame))
        places.append(place if np.isfinite(place).all() else places[-1])
        sightings += np.isfinite(place).all()
        paid.append(step.reward > 0)
    if 2 * sightings < len(actions):
        return None
    steps = without_loops(np.nan_to_num(places, posinf=0), paid)
    return Waypoints(steps, np.nan_to_num(places, posinf=0)[steps], np.array(scenes)[steps])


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


def _locate(env: AtariEnv) -> np.ndarray:
    """The player's row and column, which are infinite where there is none."""
    return np.array(env.locate_player() or (np.inf, np.inf), float)


def _sample(env: AtariEnv, frame: Frame) -> np.ndarray:
    image = frame["image"][0, : env.image_height]
    return image[:: image.shape[0] // _SCENE_SIDE, :: image.shape[1] // _SCENE_SIDE].ravel()
