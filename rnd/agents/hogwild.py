"""What the workers of A3C have in common: weights that all change without a lock, and statistics."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn, optim

from rnd.normalisers import Moments, RewardScaler, Standardiser
from rnd.optimisers import build_optimiser
from rnd.weights import flatten, unflatten

# What each of torch's optimisers keeps for every weight, beside its count of steps.
MOMENTS = {
    "adam": ("exp_avg", "exp_avg_sq"),
    "amsgrad": ("exp_avg", "exp_avg_sq", "max_exp_avg_sq"),
    "rmsprop": ("square_avg",),
}
Statistics = list[dict[str, Any]]  # the state of each normaliser's Moments


class SharedOptimiser(optim.Optimizer):
    """Applies the gradients of local `parameters` to `weights`, their flat original on the CPU.

    It is torch's own optimiser on that one tensor, which works in place. So `weights` and `state`, which
    holds "step" and the `MOMENTS`, may lie in memory that other processes change meanwhile.
    """

    def __init__(
        self, parameters: list[Any], weights: Tensor, state: Mapping[str, Tensor], kind: str, epsilon: float
    ) -> None:
        super().__init__(parameters, {"lr": 0.0})
        self._parameters, self._weights = parameters, weights
        self._optimiser = build_optimiser([weights], kind, epsilon, fused=True)
        self._optimiser.state[weights] = dict(state)

    def pull(self) -> None:
        """Set the local parameters to the weights as they are now."""
        unflatten(self._weights, self._parameters)

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        self._weights.grad = flatten(each.grad for each in self._parameters).cpu()
        self._optimiser.param_groups[0]["lr"] = self.param_groups[0]["lr"]
        self._optimiser.step()


class WorkerStatistics:
    """Holds the normalisers of `network` still, and sets aside what they would have learned.

    Warm-up gives rewards no scale, so until the first merge each worker also goes by its own.
    """

    def __init__(self, network: nn.Module) -> None:
        self._normalisers = _normalisers(network)
        self._increments = [Moments(each.moments.mean.shape) for each in self._normalisers]
        for normaliser, increment in zip(self._normalisers, self._increments, strict=True):
            normaliser.moments.divert = partial(_add, [increment])

    def take_increments(self) -> Statistics:
        states = [each.state_dict() for each in self._increments]
        for each in self._increments:
            each.count = 0.0
        return states

    def load(self, statistics: Statistics) -> None:
        for normaliser, increment, state in zip(self._normalisers, self._increments, statistics, strict=True):
            normaliser.moments.load_state_dict(state)
            if isinstance(normaliser, Standardiser):
                normaliser.refresh()
            else:
                own = [] if state["count"] else [normaliser.moments]
                normaliser.moments.divert = partial(_add, [increment, *own])


def merge_increments(network: nn.Module, increments: Sequence[Statistics]) -> None:
    """Teach the normalisers of `network` what each of the workers has set aside."""
    for normaliser, states in zip(_normalisers(network), zip(*increments, strict=True), strict=True):
        if isinstance(normaliser, RewardScaler):
            normaliser.moments.count *= normaliser.memory
        for state in states:
            normaliser.moments.merge(**state)
        if isinstance(normaliser, Standardiser):
            normaliser.refresh()


def statistics_of(network: nn.Module) -> Statistics:
    return [each.moments.state_dict() for each in _normalisers(network)]


def _normalisers(network: nn.Module) -> list[Standardiser | RewardScaler]:
    return [each for each in network.modules() if isinstance(each, Standardiser | RewardScaler)]


def _add(totals: list[Moments], batch: Moments) -> None:
    for total in totals:
        total.merge(batch.count, batch.mean, batch.variance)
