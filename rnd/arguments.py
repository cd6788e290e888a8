"""Keyword arguments on their one way from Python, a flag or a file to an environment, a bonus or an encoder.

Settings hold them as JSON, with a tag for what JSON lacks, as in {tuple: [3, 3]}. A value either arrives as
it was given, or is refused by its name.
"""

import json
import math
import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

_KINDS = "numbers, booleans, text, None, paths, NumPy arrays, and lists, tuples, sets and dicts of these"
# Each tag's type of content, and what makes the value of it.
_TAGS: dict[str, tuple[type, Callable[[Any], Any]]] = {
    "tuple": (list, tuple),
    "array": (list, np.array),
    "float": (str, float),
    "builtins.set": (list, set),
    "builtins.dict": (list, dict),  # pairs, where some key is no text
    "pathlib.Path": (str, Path),
}


def tagged(value: Any, name: str) -> Any:
    """As JSON. Raises ValueError, which calls the value `name`."""
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or kind in (bool, int, float, str):
        return value
    if kind in (list, tuple, set):
        items = [tagged(inner, f"an item of {name}") for inner in value]
        if kind is set:
            return {"builtins.set": sorted(items, key=json.dumps)}
        return items if kind is list else {"tuple": items}
    if isinstance(value, Mapping) and not isinstance(value, defaultdict):
        pairs = [[tagged(key, f"a key of {name}"), tagged(value[key], f"{name}[{key!r}]")] for key in value]
        return dict(pairs) if all(type(key) is str for key, _ in pairs) else {"builtins.dict": pairs}
    if isinstance(value, os.PathLike):
        return {"pathlib.Path": os.fspath(value)}
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        # A float32's digits are those that it prints, and not those of the nearest float64.
        return tagged(float(str(value)) if value.dtype.kind == "f" else value.item(), name)
    if kind is np.ndarray and value.dtype.kind in "biufU" and value.ndim:
        plain = np.array(items := value.tolist())
        if plain.shape == value.shape:
            return {"array": tagged(items, name)} | (
                {} if plain.dtype == value.dtype else {"dtype": str(value.dtype)}
            )
    raise ValueError(
        f"{name} is {value!r:.60}, of the type {kind.__name__}, which settings cannot hold. They take "
        f"{_KINDS}. Make any other value inside your class, from such arguments"
    )


def as_arguments(options: Mapping[str, Any]) -> dict[str, Any]:
    """A deep copy, with each tag's value in its place. Raises ValueError."""
    return {name: _untagged(value) for name, value in options.items()}


def _untagged(value: Any) -> Any:
    if isinstance(value, list):
        return [_untagged(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    inner = as_arguments(value)
    try:
        if inner.keys() == {"array", "dtype"}:
            return _typed_array(inner["array"], inner["dtype"])
        if len(inner) == 1 and (tag := next(iter(inner))) in _TAGS and isinstance(inner[tag], _TAGS[tag][0]):
            return _TAGS[tag][1](inner[tag])
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{value!r:.60} makes no value: {error}") from None
    return inner


def _typed_array(items: Any, dtype: Any) -> np.ndarray:
    array = np.array(items, dtype)
    if array.dtype.kind != "f" and not np.array_equal(array, items):
        raise ValueError(f"{dtype} cannot hold these items")
    return array
