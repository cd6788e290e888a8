"""Observations of a Gymnasium space, with any leading axes, as named arrays of numbers."""

from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor


class SpaceParts:
    """A part for each leaf of the space. Discrete choices are one-hot, and text is left out."""

    def __init__(self, space: spaces.Space) -> None:
        self._leaves = {
            "/".join(map(str, path)) or "observations": (path, leaf) for path, leaf in _leaves(space)
        }
        self.shapes = {
            name: (int(_counts(leaf).sum()),) if _is_choice(leaf) else leaf.shape or (1,)
            for name, (_, leaf) in self._leaves.items()
        }

    def __call__(self, observations: Any) -> dict[str, Tensor]:
        parts = {}
        for name, (path, leaf) in self._leaves.items():
            try:
                part = torch.as_tensor(reduce(getitem, path, observations))
            except (LookupError, TypeError) as error:
                raise ValueError(f"expected {name} to hold values of {leaf}") from error
            if _is_choice(leaf):
                part = _one_hot(name, part, leaf)
            parts[name] = part if leaf.shape or _is_choice(leaf) else part.unsqueeze(-1)
        return parts


def _leaves(space: spaces.Space, path: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(inner, (*path, key))
    elif _is_choice(space) or isinstance(space, spaces.Box | spaces.MultiBinary):
        yield path, space
    elif space.dtype is None or space.dtype.kind != "U":
        raise ValueError(f"a {type(space).__name__} space has no fixed shape, so it cannot be given a bonus")


def _is_choice(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete)


def _counts(space: Any) -> np.ndarray:
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)


def _one_hot(name: str, values: Tensor, space: Any) -> Tensor:
    leading = values.shape[: values.dim() - len(space.shape)]
    if values.shape != leading + space.shape:
        raise ValueError(f"expected {name} to end in the shape {space.shape}, got {tuple(values.shape)}")
    counts, starts = _counts(space).tolist(), np.ravel(space.start).tolist()
    columns = values.reshape(*leading, len(counts)).split(1, dim=-1)
    hot = torch.cat(
        [
            column == torch.arange(start, start + count, device=values.device)
            for column, start, count in zip(columns, starts, counts, strict=True)
        ],
        dim=-1,
    )
    if (hot.sum(-1) != len(counts)).any():
        raise ValueError(f"{name} holds a value that is not in {space}")
    return hot.float()
