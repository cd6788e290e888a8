"""An episode's line in episodes.jsonl, built from its steps."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import Any

from rnd.environments.contract import Step
from rnd.util.console import warn

MAX_INFO_KEYS = 64
SUCCESS = "is_success"
_LARGEST = 3e38  # as TensorBoard keeps float32
MEASURES = "measures"  # the key of `Starts.measures`, in an episode that did not begin at the reset
Episode = dict[str, Any]  # builtins only


def new_episode() -> Episode:
    return {"score": 0.0, "length": 0}


def add_step(episode: Episode, step: Step, area: str = "") -> None:
    """`area` is the spec's word for one."""
    episode["score"] += step.reward
    episode["length"] += 1
    if step.position and step.position.area not in (entered := episode.setdefault(f"{area}s", [])):
        entered.append(step.position.area)


def areas_of(episode: Episode) -> dict[str, list[int]]:
    """Those that it entered, in that order, under the environment's word for them. Most have none."""
    return {name: value for name, value in episode.items() if isinstance(value, list)}


def finish(episode: Episode, last: Step) -> Episode:
    info = scalars(last.info)
    if len(info) > MAX_INFO_KEYS:
        warn_of_too_many_keys()
        info = dict(sorted(info.items(), key=lambda item: item[0] != SUCCESS)[:MAX_INFO_KEYS])
    return {**episode, "terminated": last.terminated, **({"info": info} if info else {})}


def info_means(episodes: Sequence[Episode], keys: Iterable[str] | None = None) -> dict[str, float]:
    """Each key's mean over the episodes that have it. One that does not tell of a success had none."""
    values = defaultdict(list)
    for episode in episodes:
        for key, value in episode.get("info", {}).items():
            values[key].append(value)
    means = {key: fmean(own) for key, own in values.items()}
    if SUCCESS in (values if keys is None else keys):
        means[SUCCESS] = math.fsum(values[SUCCESS]) / len(episodes)
    return means if keys is None else {key: means[key] for key in keys if key in means}


def scores_by_agent(episodes: Sequence[Episode]) -> dict[str, list[float]]:
    """Of the episodes in which each agent took part. It is empty unless there are several agents."""
    scores = defaultdict(list)
    for episode in episodes:
        for name, score in episode.get("scores", {}).items():
            scores[name].append(score)
    return dict(scores)


@cache
def warn_of_too_many_keys() -> None:
    warn(f"the environment's info has more than {MAX_INFO_KEYS} numbers, and the later ones are left out")


def scalars(info: Mapping[str, Any]) -> dict[str, float]:
    """Its booleans and finite numbers, of any library."""
    plain = {
        str(key): value.item()
        if getattr(value, "shape", None) in ((), (1,)) and hasattr(value, "item")
        else value
        for key, value in info.items()
    }
    return {
        key: value
        for key, value in plain.items()
        if type(value) in (bool, int, float) and abs(value) <= _LARGEST
    }
