"""What is said of an evaluation's episodes: in `rnd eval --json`, and in evaluations.jsonl."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev
from typing import Any

from rnd.environments.atari_ids import find_rom
from rnd.environments.episodes import areas_of, info_counts, info_means, mean_wrapped_return, scores_by_agent


def summarize(episodes: Sequence[dict[str, Any]], env_name: str) -> dict[str, Any]:
    scores = [episode["score"] for episode in episodes]
    summary: dict[str, Any] = {
        "mean": fmean(scores),
        "interval": confidence_interval(scores),
        "scores": scores,
        "lengths": [episode["length"] for episode in episodes],
    }
    if (wrapped := mean_wrapped_return(episodes)) is not None:
        summary["wrapped_return"] = wrapped
    if set(scores) <= {0, 1} and any(scores) and not find_rom(env_name):  # a game's points are no successes
        summary["success_interval"] = wilson_interval(fmean(scores), len(scores))
    summary |= {name: [episode[name] for episode in episodes] for name in areas_of(episodes[0])}
    if by_agent := scores_by_agent(episodes):
        summary["agents"] = {
            name: {"mean": fmean(own), "interval": confidence_interval(own), "scores": own}
            for name, own in by_agent.items()
        }
    if means := info_means(episodes):
        summary["info"] = means
    if counts := info_counts(episodes, means):
        summary["info_episodes"] = counts
    return summary


def wilson_interval(rate: float, count: int) -> list[float]:
    """Wilson's 95% interval for a success rate. It stays within [0, 1], and is never a point."""
    spread = NormalDist().inv_cdf(0.975) ** 2 / count
    margin = math.sqrt(spread * rate * (1 - rate) + spread**2 / 4)
    low, high = ((rate + spread / 2 + side * margin) / (1 + spread) for side in (-1, 1))
    return [max(0.0, min(low, rate)), min(1.0, max(high, rate))]


def confidence_interval(values: Sequence[float]) -> list[float] | None:
    """Student's 95% interval for the mean. One value has none."""
    if len(values) < 2:
        return None
    from scipy.special import stdtrit  # late: it takes a while, and most runs never evaluate

    margin = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return [fmean(values) - margin, fmean(values) + margin]
