"""Any Gymnasium observation as a frame: all its pictures in one image, and all the rest in one vector."""

import math
from collections.abc import Iterator, Mapping, Sequence
from operator import le
from typing import Any, ClassVar

import cv2
import numpy as np
from gymnasium import spaces

from rnd.environments.frames import Frame
from rnd.util.console import warn, warn_once
from rnd.util.errors import BadInput, RunFailed

SMALLEST_PICTURE = 36  # pixels a side. Smaller ones are grids of symbols, which resizing would blur.
MAX_VECTOR_SIZE = 65_536
MAX_CHANNELS = 36  # no more than the smallest side, since the bonus takes the shorter axis for the channels
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


class ObservationReader:
    """Checks observations against their declared space and converts them.

    With `flat_stacks`, a stack of pictures with channels is read as numbers.
    """

    def __init__(self, space: spaces.Space, height: int, width: int, flat_stacks: bool = False) -> None:
        self.pictures: list[Picture] = []
        self.numbers: list[Numbers | Choices] = []
        self.notes: list[str] = []
        self.grids: list[tuple[int, tuple[int, ...]]] = []
        for path, leaf in leaves(space):
            if (
                isinstance(leaf, spaces.Box)
                and _is_picture(leaf)
                and not (flat_stacks and leaf.low.ndim == 4)
            ):
                self.pictures.append(Picture(path, leaf, height, width))
                if leaf.dtype.kind == "f":
                    self.notes.append(
                        f"{_name(path)} is taken as an image, with 256 levels between its bounds"
                    )
            elif isinstance(leaf, spaces.Box | spaces.MultiBinary):
                if leaf.dtype.kind in "iu" and len(leaf.shape) in (2, 3):
                    self.grids.append((sum(part.size for part in self.numbers), leaf.shape))
                self.numbers.append(Numbers(path, leaf))
            elif isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                self.numbers.append(Choices(path, leaf))
            elif isinstance(leaf, spaces.Text) or (leaf.dtype is not None and leaf.dtype.kind == "U"):
                self.notes.append(f"{_name(path)} is text, and the agent does not see it")
            else:
                raise BadInput(
                    f"{_name(path)} is a {type(leaf).__name__} space; "
                    "supported are Box, Discrete, MultiDiscrete, MultiBinary, and Dict or Tuple of those"
                )
        channels, size = (
            sum(part.channels for part in self.pictures),
            sum(part.size for part in self.numbers),
        )
        if not channels and not size:
            raise BadInput(f"the observation space {space} holds nothing that the agent can see")
        if channels > MAX_CHANNELS or size > MAX_VECTOR_SIZE:
            raise BadInput(
                f"the observation has {channels:,} image channels and {size:,} other numbers; "
                f"the limits are {MAX_CHANNELS} and {MAX_VECTOR_SIZE:,}"
            )
        shapes = {"image": (channels, height, width), "vector": (size,)}
        self.shapes: dict[str, tuple[int, ...]] = {name: shape for name, shape in shapes.items() if shape[0]}

    def __call__(self, observation: Any) -> Frame:
        frame = {}
        if self.pictures:
            frame["image"] = np.stack([plane for read in self.pictures for plane in read(observation)])
        if self.numbers:
            parts = [read(observation) for read in self.numbers]
            frame["vector"] = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return frame

    def batch(self, observations: Any, envs: int) -> Frame:
        """Those of a VectorEnv: each part is [N, *shape]."""
        frames = {}
        if self.pictures:
            frames["image"] = np.concatenate([read.batch(observations, envs) for read in self.pictures], 1)
        if self.numbers:
            frames["vector"] = np.concatenate([read.batch(observations, envs) for read in self.numbers], 1)
        return frames

    def batch_size(self, observations: Any) -> int | None:
        """None for a single observation."""
        leaf = (*self.pictures, *self.numbers)[0]
        shape = leaf.find(observations).shape
        return shape[0] if shape and shape[1:] == leaf.space.shape else None


def leaves(space: spaces.Space, path: tuple = ()) -> Iterator[tuple[tuple, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves(inner, (*path, key))
    else:
        yield path, space


def describe_parts(space: spaces.Space, root: str) -> list[str]:
    """Each array with its place and form. Bounds and the sizes of pictures may change, and are left out."""
    parts = []
    leaf: Any
    for path, leaf in leaves(space):
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
            parts.append(f"{_name(path, root)}: {np.ravel(counts).tolist()} choices")
        elif isinstance(leaf, spaces.Box) and _is_picture(leaf):
            parts.append(f"{_name(path, root)}: an image of depth {_channels(leaf)}")
        elif isinstance(leaf, spaces.Box | spaces.MultiBinary):
            parts.append(f"{_name(path, root)}: {list(leaf.shape)} numbers")
    return parts


def in_order(space: spaces.Space, place: str, parts: Sequence[str]) -> spaces.Space:
    """The equal space whose Dicts have their keys in the order of `parts`, from `describe_parts`."""
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(
            [in_order(inner, f"{place}[{index}]", parts) for index, inner in enumerate(space)]
        )
    if not isinstance(space, spaces.Dict):
        return space

    def rank(key: Any) -> int:
        return next((n for n, part in enumerate(parts) if part.startswith(f"{place}[{key!r}]")), len(parts))

    return spaces.Dict(
        [(key, in_order(space[key], f"{place}[{key!r}]", parts)) for key in sorted(space, key=rank)]
    )


def _name(path: tuple, root: str = "observation") -> str:
    return root + "".join(f"[{key!r}]" for key in path)


def _is_picture(box: spaces.Box) -> bool:
    """Large enough for the convolutions, and within bounds that a byte resolves. A fourth axis is a stack."""
    if len(box.shape) not in (2, 3, 4):
        return False
    if len(box.shape) == 4 and _channels(box) > MAX_CHANNELS and box.low.size <= MAX_VECTOR_SIZE:
        return False
    short, long = sorted(box.shape[-3:])[-2:]
    large = short >= SMALLEST_PICTURE or (short >= 8 and short * long > 64 * 64)
    return large and float(box.high.max()) - float(box.low.min()) <= 255


def _channels(box: spaces.Box) -> int:
    """Of a picture. They are on the shorter of its outer axes."""
    return 1 if len(box.shape) == 2 else min(box.shape[-3], box.shape[-1]) * math.prod(box.shape[:-3])


def as_array(value: Any) -> np.ndarray:
    """Also of a torch tensor that requires a gradient or lies on a GPU."""
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def first_array(observation: Any) -> Any:
    while isinstance(observation, Mapping | tuple) and observation:
        observation = next(iter(observation.values() if isinstance(observation, Mapping) else observation))
    return observation


class Leaf:
    """One array within an observation."""

    def __init__(self, path: tuple, space: Any) -> None:
        self.path, self.space = path, space

    def read(self, observation: Any, *envs: int) -> np.ndarray:
        if (array := self.find(observation)).shape != (*envs, *self.space.shape):
            raise self.broken(f"has the shape {array.shape}" + "".join(f" in a batch of {n}" for n in envs))
        return array

    def find(self, observation: Any) -> np.ndarray:
        try:
            for key in self.path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError):
            raise self.broken("is missing") from None
        try:
            array = as_array(observation)
        except ValueError:
            raise self.broken("is not a regular array") from None
        if array.dtype.kind not in "biuf":
            raise self.broken(f"is {observation!r:.60}, not numbers")
        return array

    def finite(self, array: np.ndarray) -> np.ndarray:
        if array.dtype.kind == "f" and not float(np.abs(array).max(initial=0)) <= _LARGEST_FLOAT:
            raise RunFailed(f"{_name(self.path)} holds NaN or infinity")
        return array

    def broken(self, how: str) -> BadInput:
        return BadInput(f"{_name(self.path)} {how}, which breaks its declared space {self.space}")


class Numbers(Leaf):
    """Flattened. The networks standardize them, so training can go on when the bounds are wrong."""

    _warned: ClassVar[set[tuple]] = set()  # once for all of a worker's environments

    def __init__(self, path: tuple, space: spaces.Box | spaces.MultiBinary) -> None:
        super().__init__(path, space)
        self.size = math.prod(space.shape)
        bounds = (space.low, space.high) if isinstance(space, spaces.Box) else (0, 1)
        self._low, self._high = (
            np.array(bounds, float).clip(-_LARGEST_FLOAT, _LARGEST_FLOAT).astype(np.float32)
        )
        self._few = (
            [np.resize(side, self.size).tolist() for side in (self._low, self._high)]
            if self.size <= 16
            else None
        )

    def _is_within_bounds(self, array: np.ndarray) -> bool:
        """With as few calls of numpy as can be: each costs as much as a small task's step."""
        if self._few:
            values = array.ravel().tolist()
            return all(map(le, self._few[0], values)) and all(map(le, values, self._few[1]))
        return np.count_nonzero(self._low <= array) == np.count_nonzero(array <= self._high) == self.size

    def __call__(self, observation: Any) -> np.ndarray:
        array = self.read(observation)
        if self._is_within_bounds(array):
            return array.astype(np.float32, copy=False).ravel()
        return self._checked(array).ravel()

    def batch(self, observations: Any, envs: int) -> np.ndarray:
        return self._checked(self.read(observations, envs)).reshape(envs, -1)

    def _checked(self, array: np.ndarray) -> np.ndarray:
        values = self.finite(array).astype(np.float32)
        if self.path not in self._warned and ((values < self._low) | (values > self._high)).any():
            self._warned.add(self.path)
            warn(f"{self.broken(f'spans {values.min():g} to {values.max():g}')}; using it as it is")
        return values


class Choices(Leaf):
    """One-hot."""

    def __init__(self, path: tuple, space: spaces.Discrete | spaces.MultiDiscrete) -> None:
        super().__init__(path, space)
        self.counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        self.starts = np.ravel(space.start).tolist()
        self.size = sum(self.counts)

    def __call__(self, observation: Any) -> np.ndarray:
        hot, offset = np.zeros(self.size, np.float32), 0
        values = self.finite(self.read(observation)).ravel().tolist()
        for value, start, count in zip(values, self.starts, self.counts, strict=True):
            if not start <= value < start + count or value % 1:
                raise self.broken(f"holds {value}")
            hot[offset + int(value) - start] = 1
            offset += count
        return hot

    def batch(self, observations: Any, envs: int) -> np.ndarray:
        values = self.finite(self.read(observations, envs)).reshape(envs, -1)
        indices = values - np.array(self.starts)
        if (wrong := (indices < 0) | (indices >= self.counts) | (indices % 1 != 0)).any():
            raise self.broken(f"holds {values[wrong][0]}")
        hot = np.zeros((envs, self.size), np.float32)
        np.put_along_axis(hot, indices.astype(int) + np.cumsum([0, *self.counts[:-1]]), 1, axis=1)
        return hot


class Picture(Leaf):
    """Mapped from its bounds to 0..255 and resized, channel by channel."""

    def __init__(self, path: tuple, box: spaces.Box, height: int, width: int) -> None:
        super().__init__(path, box)
        self.size, self.low, self.high = (width, height), float(box.low.min()), float(box.high.max())
        self.channels_last = len(box.shape) > 2 and box.shape[-1] <= box.shape[-3]
        self.channels, self._has_been_bright = _channels(box), False

    def __call__(self, observation: Any) -> list[np.ndarray]:
        return self._planes(self.finite(self.read(observation)))

    def batch(self, observations: Any, envs: int) -> np.ndarray:
        return np.array([self._planes(array) for array in self.finite(self.read(observations, envs))])

    def _planes(self, array: np.ndarray) -> list[np.ndarray]:
        if array.dtype != np.uint8 or (self.low, self.high) != (0, 255):
            low, high, span = float(array.min()), float(array.max()), self.high - self.low or 1.0
            if max(self.low - low, high - self.high) > span / 510:  # more than rounding hides
                raise self.broken(f"spans {low:g} to {high:g}")
            self._has_been_bright |= high > 1
            if array.dtype.kind == "f" and span > 100 and 0 <= low < high and not self._has_been_bright:
                if np.dtype(self.space.dtype).kind != "f" and (array % 1).any():
                    raise self.broken("is floats from 0 to 1, a black screen to the agent")
                warn_once(f"{_name(self.path)} is from 0 to 1 so far, a black screen within {self.space}")
            array = np.rint((array - self.low) * (255 / span)).clip(0, 255).astype(np.uint8)
        array = np.moveaxis(array, -1, -3) if self.channels_last else array
        planes = array.reshape(-1, *array.shape[-2:])
        return [cv2.resize(np.ascontiguousarray(p), self.size, interpolation=cv2.INTER_AREA) for p in planes]
