"""What the search sees in an observation: its scene, its cell and its features. None of it knows a game.

- A scene is a group of images that mostly agree, pixel for pixel, with the first of them.
- A cell is the coarse observation, as in Go-Explore (Ecoffet et al., 2021). The archive has a state for each.
- A feature is one tile of the image that is darker or lighter than in its scene, or one number of the vector
  in one bin. Cells multiply the positions of all that moves, and features only add them, as the atoms of
  Iterated Width do (Lipovetzky, Ramirez and Geffner, 2015). So a rare feature tells a new place of the
  player from a new combination of old ones.

Cells and features are told apart by the positive return, so that after a reward all places are new again.
"""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

from rnd.environments.frames import Frame
from rnd.networks.foreground import SCENE_TOLERANCE, SHADE_BOUNDS, TILES, UNCHANGED

BUCKETS = 1 << 22  # features are hashed into so many, which bounds the memory of their counts
MOST_SCENES = 256
_SIDE, _CELL_SIDE, _CELL_LEVELS = 42, 14, 16
_BINS_PER_DEVIATION, _BINS_OF_A_CONSTANT = 2, 16
_STRIDES = (40_503, 2_654_435_761)  # odd, so that a vector's features spread over the buckets


class Description(NamedTuple):
    cell: int
    scene: int  # a bucket
    features: np.ndarray  # buckets, int64


class CellEncoder:
    def __init__(self) -> None:
        self._scenes = np.zeros((0, _SIDE, _SIDE), np.uint8)
        self._names: list[int] = []  # of each scene, the count of images at its first
        self._last_seen: list[int] = []
        self._images = 0
        self._bin_widths = np.zeros(0)

    def calibrate(self, frames: Sequence[Frame]) -> None:
        """Choose the bins of a vector, for good, by how these first observations vary."""
        if "vector" in frames[0]:
            vectors = np.stack([frame["vector"] for frame in frames]).astype(float)
            constant = np.maximum(np.abs(vectors[0]), 1) / _BINS_OF_A_CONSTANT
            widths = np.where(np.ptp(vectors, axis=0) > 0, vectors.std(0) / _BINS_PER_DEVIATION, constant)
            # Whole numbers are symbols or counts, and a number that has not moved may be either kind.
            is_whole = (vectors == np.rint(vectors)).all(0) & (np.ptp(vectors, axis=0) > 0)
            self._bin_widths = np.where(is_whole, 1, widths)

    def encode(self, frame: Frame, positive_return: float) -> Description:
        scene, cell, features = 0, [], [np.array([UNCHANGED])]  # every observation has that one
        if "image" in frame:
            image = frame["image"]
            image = _shrink(image[0] if len(image) == 1 else image.mean(0).astype(np.uint8), _SIDE)
            index = self._find_scene(image)
            scene = self._names[index]
            values = np.digitize(_shrink(image - self._scenes[index].astype(np.float32), TILES), SHADE_BOUNDS)
            tiles = np.flatnonzero(values != UNCHANGED)
            features.append(tiles * (len(SHADE_BOUNDS) + 1) + values.flat[tiles])
            cell.append(_shrink(image, _CELL_SIDE) // (256 // _CELL_LEVELS))
        if "vector" in frame:
            bins = (np.rint(frame["vector"] / self._bin_widths) % BUCKETS).astype(np.int64)
            features.append(np.arange(1, len(bins) + 1) * _STRIDES[0] + bins * _STRIDES[1])
            cell.append(bins)
        context = f"{float(positive_return)} {scene}".encode()
        return Description(
            _hash(context, *(part.tobytes() for part in cell)),
            _hash(str(scene).encode()) % BUCKETS,
            (_hash(context) % BUCKETS + np.concatenate(features)) % BUCKETS,
        )

    def _find_scene(self, image: np.ndarray) -> int:
        """Its index. A new one takes the place of the one that has not been seen for longest."""
        self._images += 1
        differing = (self._scenes != image).sum((1, 2), dtype=np.uint16)
        if len(differing) and differing.min() <= SCENE_TOLERANCE * image.size:
            index = int(differing.argmin())
        elif len(differing) < MOST_SCENES:
            index, self._scenes = len(differing), np.concatenate([self._scenes, image[None]])
            self._names.append(self._images)
            self._last_seen.append(0)
        else:
            index = int(np.argmin(self._last_seen))
            self._scenes[index], self._names[index] = image, self._images
        self._last_seen[index] = self._images
        return index

    def state_dict(self) -> dict[str, Any]:
        return {
            "scenes": torch.tensor(self._scenes),
            "names": self._names.copy(),
            "last_seen": self._last_seen.copy(),
            "images": self._images,
            "bin_widths": torch.tensor(self._bin_widths),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._scenes, self._bin_widths = state["scenes"].numpy(), state["bin_widths"].numpy()
        self._names, self._last_seen, self._images = state["names"], state["last_seen"], state["images"]


def _shrink(image: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)


def _hash(*parts: bytes) -> int:
    """63 bits, the same in every process."""
    return int.from_bytes(hashlib.blake2b(b"".join(parts), digest_size=8).digest(), "little") >> 1
