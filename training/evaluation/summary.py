"""What is said of an evaluation's episodes: in `rnd eval --json`, and in evaluations.jsonl."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any


def summarize(episodes: Sequence[dict[str, Any]]) -> dict[str, Any]:
    scores = [episode["score"] for episode in episodes]
    summary = {
        "mean": fmean(scores),
        "interval": confidence_interval(scores),
        "scores": scores,
        "lengths": [episode["length"] for episode in episodes],
    }
    if "rooms" in episodes[0]:
        summary["rooms"] = [episode["rooms"] for episode in episodes]
    return summary


def confidence_interval(values: Sequence[float]) -> list[float] | None:
    """Student's 95% interval for the mean. One value has none."""
    if len(values) < 2:
        return None
    from scipy.special import stdtrit  # late: it takes a while, and most runs never evaluate

    margin = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return [fmean(values) - margin, fmean(values) + margin]
