"""An episode's line in episodes.jsonl, built from its steps."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, reduce
from operator import getitem
from statistics import fmean
from typing import Any

import numpy as np

from rnd.environments.contract import Step
from rnd.environments.observations import as_array
from rnd.util.console import warn
from rnd.util.errors import BadInput

MAX_INFO_KEYS = 64
SUCCESS = "is_success"
_LARGEST = 3e38  # as TensorBoard keeps float32
MEASURES = "measures"  # the key of `Starts.measures`, in an episode that did not begin at the reset
WRAPPED_RETURN = "wrapped_return"  # beside the score, where EnvWrappers have changed a reward
_DEEPEST_INFO, _CLOCK = 4, "episode/t"  # the second is RecordEpisodeStatistics', and would never repeat
Episode = dict[str, Any]  # builtins only


def new_episode() -> Episode:
    return {"score": 0.0, "length": 0}


def add_step(episode: Episode, step: Step, area: str = "") -> None:
    """`area` is the spec's word for one."""
    if step.reward != step.points or WRAPPED_RETURN in episode:
        episode[WRAPPED_RETURN] = _wrapped_return(episode) + step.reward
    episode["score"] += step.points
    episode["length"] += 1
    if area and step.position and step.position.area not in (entered := episode.setdefault(f"{area}s", [])):
        entered.append(step.position.area)


def _wrapped_return(episode: Episode) -> float:
    return episode[WRAPPED_RETURN if WRAPPED_RETURN in episode else "score"]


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


def info_counts(episodes: Sequence[Episode], keys: Iterable[str]) -> dict[str, int]:
    """Over how many episodes those means are that are not over all."""
    counts = {
        key: sum(key in episode.get("info", ()) for episode in episodes) for key in keys if key != SUCCESS
    }
    return {key: count for key, count in counts.items() if count < len(episodes)}


def mean_wrapped_return(episodes: Sequence[Episode]) -> float | None:
    if any(WRAPPED_RETURN in episode for episode in episodes):
        return fmean(_wrapped_return(episode) for episode in episodes)
    return None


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


def scalars(info: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """Its booleans and finite numbers, of any library. Those in a nested mapping are named `outer/inner`."""
    found: dict[str, float] = {}
    for key, value in info.items():
        if isinstance(value, Mapping) and prefix.count("/") < _DEEPEST_INFO:
            found |= scalars(value, f"{prefix}{key}/")
        elif getattr(value, "shape", None) in ((), (1,)) and hasattr(value, "item"):
            value = value.item()
        if type(value) in (bool, int, float) and abs(value) <= _LARGEST and f"{prefix}{key}" != _CLOCK:
            found[f"{prefix}{key}"] = value
    return found


def read_positions(info: Mapping[str, Any], keys: Sequence[str], envs: int) -> np.ndarray:
    """A Position for each environment, [N, 3]. One key may hold both numbers, and `outer/inner` is nested."""
    try:
        values = [info[key] if key in info else reduce(getitem, key.split("/"), info) for key in keys]
        numbers = np.hstack([as_array(value).astype(np.float32).reshape(envs, -1) for value in values])
    except (LookupError, TypeError, ValueError):
        numbers = np.zeros((envs, 0), np.float32)
    if not 1 <= numbers.shape[1] <= 2:
        raise BadInput(
            f"PositionKeys {list(keys)} must give one or two numbers in each info, and one is {info!r:.200}"
        )
    positions = np.zeros((envs, 3), np.float32)
    positions[:, : -1 - numbers.shape[1] : -1] = numbers
    return positions
