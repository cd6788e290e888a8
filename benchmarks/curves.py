"""Learning curves from a run's episodes, and few enough points of them to keep."""

from collections.abc import Callable
from typing import Any

import numpy as np

Curve = tuple[np.ndarray, np.ndarray]  # agent steps, and a measure's trailing mean there


def trailing_mean(episodes: list[dict[str, Any]], measure: Callable[[Any], float], window: int) -> Curve:
    """A point for each episode from number `window` on."""
    sums = np.convolve([float(measure(episode)) for episode in episodes], np.ones(window), "valid")
    return np.array([episode["agent_steps"] for episode in episodes[window - 1 :]]), sums / window


def thin(curve: Curve, points: int = 40) -> Curve:
    steps, means = curve
    kept = np.unique(np.searchsorted(steps, np.linspace(steps[0], steps[-1], points), side="right") - 1)
    return steps[kept], means[kept]
