"""Where the player of an Atari game is, by the screen alone.

The player is what the actions move: of all the screen's colors, the one that differs most after two random
ways to go on.
"""

import cv2
import numpy as np
from ale_py import ALEInterface

CLOSEUP_ROWS = 16
_ABOVE, _BELOW, _BESIDE = 28, 36, 42  # pixels of the screen that a close-up shows, from the player's middle
_TRIALS, _TRIAL_FRAMES = 32, 16
_COLORS = 256
_LEAST_MOVED = 0.25  # the share of the player's pixels that the trials must move


def find_color(ale: ALEInterface) -> int | None:
    """The player's, unless the game has none that is the player's alone. It plays a new game on `ale`."""
    random, (moved, seen, shown) = np.random.default_rng(0), np.zeros((3, _COLORS))
    actions = ale.getMinimalActionSet()
    ale.reset_game()
    for _ in range(_TRIALS):
        state, screens = ale.cloneState(), []
        for index in random.choice(len(actions), 2, replace=False):
            ale.restoreState(state)
            for _ in range(_TRIAL_FRAMES):
                ale.act(actions[index])
            screens.append(ale.getScreen())
        for screen in screens:
            moved += np.bincount(screen[screens[0] != screens[1]], minlength=_COLORS)
            seen += (counts := np.bincount(screen.ravel(), minlength=_COLORS))
            shown += counts > 0
    shares = moved / seen.clip(1) * (shown >= _TRIALS)
    return int(shares.argmax()) if shares.max() >= _LEAST_MOVED else None


def locate(ale: ALEInterface, color: int | None) -> tuple[int, int] | None:
    """The middle row and the middle column of the player's pixels, if the screen shows any."""
    screen = ale.getScreen()
    if color is None or not len(pixels := np.flatnonzero(screen == color)):
        return None
    rows, columns = np.divmod(pixels, screen.shape[1])
    return int(rows[len(rows) // 2]), int(np.sort(columns)[len(rows) // 2])


def closeup(screen: np.ndarray, place: tuple[int, int] | None, width: int) -> np.ndarray:
    """[1, CLOSEUP_ROWS, width]: the gray screen around the player. It is black beyond it, and without one."""
    near = np.zeros((_ABOVE + _BELOW, 2 * _BESIDE), np.uint8)
    if place:
        top, left = place[0] - _ABOVE, place[1] - _BESIDE
        part = screen[max(0, top) : place[0] + _BELOW, max(0, left) : place[1] + _BESIDE]
        near[max(0, -top) :, max(0, -left) :][: part.shape[0], : part.shape[1]] = part
    return cv2.resize(near, (width, CLOSEUP_ROWS), interpolation=cv2.INTER_AREA)[None]
