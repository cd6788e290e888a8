"""Discrete action spaces as a list, into which the policy chooses an index."""

import itertools
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from util.errors import BadInput

MAX_ACTIONS = 10_000


def list_actions(space: spaces.Space) -> list[Any]:
    """Every action that `space` allows."""
    if isinstance(space, spaces.Discrete):
        _check_count(space, [space.n])
        return list(range(int(space.start), int(space.start) + int(space.n)))
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        starts = np.array(getattr(space, "start", np.zeros(space.shape)), space.dtype)
        counts = np.ravel(getattr(space, "nvec", np.full(space.shape, 2))).tolist()
        _check_count(space, counts)
        return [starts + np.array(choice, space.dtype).reshape(space.shape) for choice in np.ndindex(*counts)]
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = [list_actions(part) for part in (space.values() if isinstance(space, spaces.Dict) else space)]
        _check_count(space, [len(part) for part in parts])
        choices = itertools.product(*parts)
        return [dict(zip(space, c, strict=True)) if isinstance(space, spaces.Dict) else c for c in choices]
    kind = "continuous" if isinstance(space, spaces.Box) else "of an unsupported kind"
    raise BadInput(f"its actions are {kind} ({space}), and only discrete actions are supported")


def _check_count(space: spaces.Space, counts: list[Any]) -> None:
    if (count := math.prod(map(int, counts))) > MAX_ACTIONS:
        raise BadInput(f"{space} has {count:,} different actions; the limit is {MAX_ACTIONS:,}")
