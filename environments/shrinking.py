"""Resizing a game's screens with OpenCV's INTER_AREA, which takes a fifth as long as emulating them."""

import math

import cv2
import numpy as np


class Shrinker:
    """Resizes only the bands of rows that changed since the last screen. The pixels are the same.

    From 210 rows to 84, every 5 rows make 2 on their own. Other sizes may leave one band: the whole screen.
    """

    def __init__(self, screen_shape: tuple[int, int], height: int, width: int) -> None:
        bands = math.gcd(screen_shape[0], height)
        # Enlarging blends neighboring bands, and a ratio that binary cannot hold may round unevenly.
        if height > screen_shape[0] or width > screen_shape[1] or (height // bands).bit_count() != 1:
            bands = 1
        self._screen = np.zeros((bands, screen_shape[0] // bands, screen_shape[1]), np.uint8)
        self._result = np.zeros((bands, height // bands, width), np.uint8)

    def __call__(self, screen: np.ndarray) -> np.ndarray:
        """[rows, columns] uint8 -> [1, height, width] uint8."""
        bands, (_, rows, width) = screen.reshape(self._screen.shape), self._result.shape
        # Eight pixels at a time; every game's screen is 160 wide.
        changed = (bands.view(np.uint64) != self._screen.view(np.uint64)).any(axis=(1, 2)).nonzero()[0]
        if len(changed):
            self._screen[changed] = strip = bands[changed]
            size = (width, rows * len(changed))
            small = cv2.resize(strip.reshape(-1, screen.shape[1]), size, interpolation=cv2.INTER_AREA)
            self._result[changed] = small.reshape(-1, rows, width)
        return self._result.reshape(1, -1, width).copy()
