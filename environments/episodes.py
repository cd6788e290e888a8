"""An episode's line in episodes.jsonl, built from its steps. All that is only logged comes through `info`."""

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from environments.contract import Step

MAX_INFO_KEYS = 64
PLACE = "rnd/place"  # the key of a Place in `info`
Episode = dict[str, Any]  # builtins only


class Place(NamedTuple):
    """Where the player is, in a game with rooms. The row and column are on the screen."""

    room: int
    row: int = 0
    column: int = 0


def new_episode() -> Episode:
    return {"score": 0.0, "length": 0}


def add_step(episode: Episode, step: Step) -> None:
    episode["score"] += step.reward
    episode["length"] += 1
    if (place := step.info.get(PLACE)) and place.room not in episode.setdefault("rooms", []):
        episode["rooms"].append(place.room)


def finish(episode: Episode, last: Step) -> Episode:
    info = dict(itertools.islice(_scalars(last.info).items(), MAX_INFO_KEYS))
    return {**episode, "terminated": last.terminated, **({"info": info} if info else {})}


def _scalars(info: Mapping[str, Any]) -> dict[str, float]:
    """Its booleans and finite numbers, which JSON can hold."""
    plain = {
        str(key): value.item() if isinstance(value, np.generic) else value for key, value in info.items()
    }
    return {
        key: value
        for key, value in plain.items()
        if type(value) in (bool, int) or (type(value) is float and math.isfinite(value))
    }
