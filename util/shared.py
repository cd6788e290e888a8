"""Named numpy arrays in memory that child processes share.

`RawArray` maps a file that is already unlinked, so nothing is left behind after `kill -9`. It takes the
temporary folder when /dev/shm is too small, as it is in Docker.
"""

import math
import shutil
import tempfile
from collections.abc import Iterator
from multiprocessing.sharedctypes import RawArray
from pathlib import Path
from typing import Any

import numpy as np

from rnd.util.console import format_bytes
from rnd.util.errors import BadInput

Layout = dict[str, tuple[tuple[int, ...], str]]  # name -> shape, dtype
_ALIGNMENT = 64


def _padded_bytes(shape: tuple[int, ...], dtype: str) -> int:
    return -(-math.prod(shape) * np.dtype(dtype).itemsize // _ALIGNMENT) * _ALIGNMENT


def layout_bytes(layout: Layout) -> int:
    return sum(_padded_bytes(*entry) for entry in layout.values())


class SharedArrays:
    """Zeroed arrays in one block. A child gets them as an argument when it starts."""

    def __init__(self, layout: Layout) -> None:
        size = layout_bytes(layout) + _ALIGNMENT
        _check_room(size)
        self.__setstate__((layout, RawArray("B", size)))

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __getstate__(self) -> tuple[Layout, Any]:
        return self._layout, self._block

    def __setstate__(self, state: tuple[Layout, Any]) -> None:
        self._layout, self._block = state
        self._arrays: dict[str, np.ndarray] = {}
        # Aligned alike wherever the block landed, since kernels may round differently otherwise.
        offset = -np.frombuffer(self._block, np.uint8).ctypes.data % _ALIGNMENT
        for name, (shape, dtype) in self._layout.items():
            self._arrays[name] = np.ndarray(shape, dtype, self._block, offset)
            offset += _padded_bytes(shape, dtype)


def _check_room(size: int) -> None:
    """Touching a mapped file on a full disk is a bus error, with no message."""
    folders = [folder for folder in ("/dev/shm", tempfile.gettempdir()) if Path(folder).is_dir()]
    free = {folder: shutil.disk_usage(folder).free for folder in folders}
    if size > max(free.values()):
        places = " and ".join(f"{folder} has {format_bytes(count)} free" for folder, count in free.items())
        raise BadInput(
            f"shared memory needs {format_bytes(size)}, but {places}. Enlarge /dev/shm (in Docker: "
            "--shm-size), point TMPDIR at a larger disk, or lower NumWorkers or RolloutSteps"
        )
