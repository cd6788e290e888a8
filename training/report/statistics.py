"""Statistics over seeds, as in Agarwal et al. (2021), "Deep RL at the Edge of the Statistical Precipice".

A stratum is the runs of one group in one environment. The bootstrap resamples within each stratum.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

Curve = tuple[np.ndarray, np.ndarray]  # steps or time, rising, and one run's metric there
POINTS = 300  # of a band, at most
_RESAMPLES, _BAND_RESAMPLES = 10_000, 2_000


class Estimate(NamedTuple):
    """With its 95% percentile interval, which is NaN if a stratum has only one run."""

    value: Any
    low: Any
    high: Any


class Band(NamedTuple):
    """Each is [points]. `low` and `high` are the IQM's interval."""

    x: np.ndarray
    mean: np.ndarray
    iqm: np.ndarray
    low: np.ndarray
    high: np.ndarray


def iqm(strata: Sequence[np.ndarray], resamples: int = _RESAMPLES) -> Estimate:
    """The mean of all runs but the lowest and the highest quarter, rounded down. A stratum is [..., runs]."""

    def trimmed_mean(*samples: np.ndarray) -> np.ndarray:
        return stats.trim_mean(np.concatenate(samples, axis=-1), 0.25, axis=-1)

    return _bootstrap(trimmed_mean, strata, resamples)


def optimality_gap(strata: Sequence[np.ndarray]) -> Estimate:
    """How far the runs fall short of 1, on average over the environments. A run above it counts as 1."""

    def shortfall(*samples: np.ndarray) -> np.ndarray:
        return 1 - np.mean([np.minimum(sample, 1).mean(axis=-1) for sample in samples], axis=0)

    return _bootstrap(shortfall, strata, _RESAMPLES)


def performance_profile(strata: Sequence[np.ndarray], thresholds: np.ndarray) -> Estimate:
    """The fraction of runs above each of the thresholds, on average over the environments."""

    def fraction(*samples: np.ndarray) -> np.ndarray:
        return np.mean([sample.mean(axis=-1) for sample in samples], axis=0)

    return _bootstrap(fraction, [1.0 * (each > thresholds[:, None]) for each in strata], _BAND_RESAMPLES)


def improvement(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> Estimate:
    """P(a run of ours is above one of theirs), with ties as half, averaged over the environments."""

    def probability(*samples: np.ndarray) -> np.ndarray:
        pairs = zip(samples[: len(ours)], samples[len(ours) :], strict=True)
        signs = [np.sign(x[..., :, None] - y[..., None, :]).mean(axis=(-2, -1)) for x, y in pairs]
        return (1 + np.mean(signs, axis=0)) / 2

    return _bootstrap(probability, [*ours, *theirs], _RESAMPLES)


def band(strata: Sequence[Sequence[Curve]]) -> Band:
    """Over the span that all the curves share: an average of changing members would jump."""
    spans = [xs for curves in strata for xs, _ in curves]
    first, last = max(xs[0] for xs in spans), min(xs[-1] for xs in spans)
    x = np.unique(np.concatenate([xs[(first <= xs) & (xs <= last)] for xs in spans]))
    if not len(x):
        return Band(x, x, x, x, x)
    x = np.linspace(first, last, POINTS) if len(x) > POINTS else x
    values = [np.column_stack([np.interp(x, *curve) for curve in curves]) for curves in strata]
    return Band(x, np.concatenate(values, axis=-1).mean(axis=-1), *iqm(values, _BAND_RESAMPLES))


def _bootstrap(statistic: Callable[..., Any], samples: Sequence[np.ndarray], resamples: int) -> Estimate:
    value = statistic(*samples)
    if any(sample.shape[-1] < 2 for sample in samples):
        return Estimate(value, value * np.nan, value * np.nan)
    result = stats.bootstrap(
        samples,
        lambda *resampled, axis: statistic(*resampled),
        n_resamples=resamples,
        batch=500,
        axis=-1,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return Estimate(value, *result.confidence_interval)
