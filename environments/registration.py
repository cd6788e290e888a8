"""What a Gymnasium id stands for, as text that is the same in every process, to notice when it changes."""

import dataclasses
import enum
import hashlib
import json
import os
from typing import Any

import gymnasium
import numpy as np

from rnd.environments.batches import Unbatched

_LONGEST_TEXT = 60  # characters; a longer value is cut, and ends in a hash


def describe_registration(env: gymnasium.Env) -> dict[str, str]:
    """The class, its arguments, the time limit and the wrappers, as `gymnasium.register` was given them."""
    bare = env.unwrapped.batch.unwrapped if isinstance(env.unwrapped, Unbatched) else env.unwrapped
    if not (spec := gymnasium.registry.get(getattr(bare.spec, "id", ""))):
        return {"class": json.dumps(type(bare).__name__)}
    fields = {
        **{f"argument {name}": value for name, value in spec.kwargs.items() if name != "render_mode"},
        "class": type(bare).__name__,
        "max_episode_steps": spec.max_episode_steps,
        "wrappers": [[wrapper.name, wrapper.kwargs] for wrapper in spec.additional_wrappers],
    }
    return {name: _short(json.dumps(_plain(value), sort_keys=True)) for name, value in fields.items()}


def _plain(value: Any, depth: int = 0) -> Any:
    """Another object counts by its type alone, since its attributes may hold addresses and times."""
    if isinstance(value, enum.Enum | os.PathLike):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist(), depth)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if depth < 8 and isinstance(value, dict):
        return {str(_plain(key)): _plain(inner, depth + 1) for key, inner in value.items()}
    if depth < 8 and isinstance(value, list | tuple | range | set | frozenset):
        items = [_plain(inner, depth + 1) for inner in value]
        return sorted(items, key=str) if isinstance(value, set | frozenset) else items
    return getattr(value, "__qualname__", type(value).__qualname__)


def _short(text: str) -> str:
    if len(text) <= _LONGEST_TEXT:
        return text
    return f"{text[: _LONGEST_TEXT - 12]}... {hashlib.sha256(text.encode()).hexdigest()[:8]}"
