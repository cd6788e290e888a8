"""Keyword arguments as settings hold them: JSON, with a tag for what JSON lacks, as in {tuple: [3, 3]}."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_TAGS: dict[str, Callable[[Any], Any]] = {"tuple": tuple, "array": np.array, "float": float}


def tagged(value: Any) -> Any:
    if isinstance(value, Mapping):
        if wrong := [key for key in value if not isinstance(key, str)]:
            raise ValueError(f"the keys of a mapping must be text, and {wrong[0]!r} is not")
        return {key: tagged(inner) for key, inner in value.items()}
    if isinstance(value, np.generic):
        return tagged(value.item())
    if isinstance(value, np.ndarray):
        return {"array": tagged(value.tolist())}
    if isinstance(value, list | tuple):
        items = [tagged(inner) for inner in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def as_arguments(options: Mapping[str, Any]) -> dict[str, Any]:
    """A deep copy, with each tag's value in its place."""
    return {name: _untagged(value) for name, value in options.items()}


def _untagged(value: Any) -> Any:
    if isinstance(value, list):
        return [_untagged(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    inner = as_arguments(value)
    return _TAGS[tag](inner[tag]) if len(inner) == 1 and (tag := next(iter(inner))) in _TAGS else inner
