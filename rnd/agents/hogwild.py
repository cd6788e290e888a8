"""What the workers of A3C have in common: weights that all change without a lock, and statistics."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rnd.agents.optimizer import Optimizer
from rnd.bonus import Bonus
from rnd.normalizers import Moments, RewardScaler, Standardizer
from rnd.weights import flatten, unflatten

Statistics = list[dict[str, Any]]  # the state of each normalizer's Moments


class SharedOptimizer(Optimizer):
    """Applies the gradients of local `parameters` to `weights`, their flat original on the CPU.

    It works in place on that one tensor. So `weights` and `state`, which holds "step" and the `MOMENTS`, may
    lie in memory that other processes change meanwhile.
    """

    def __init__(
        self, parameters: list[Any], weights: Tensor, state: Mapping[str, Tensor], kind: str, epsilon: float
    ) -> None:
        super().__init__([weights], kind, epsilon, fused=True)
        self._local, self.state = parameters, {0: dict(state)}

    def pull(self) -> None:
        """Set the local parameters to the weights as they are now."""
        unflatten(self.parameters[0], self._local)

    def step(self, learning_rate: Tensor | float) -> None:
        gradients = (torch.zeros_like(own) if own.grad is None else own.grad for own in self._local)
        self.parameters[0].grad = flatten(gradients).cpu()
        super().step(learning_rate)
        for own in self._local:
            own.grad = None


class WorkerStatistics:
    """Holds the normalizers of `network` still, and sets aside what they would have learned.

    Warm-up gives rewards no scale, so until the first merge each worker also goes by its own.
    """

    def __init__(self, network: nn.Module) -> None:
        self._normalizers = _normalizers(network)
        self._increments = [Moments(normalizer.moments.mean.shape) for normalizer in self._normalizers]
        for normalizer, increment in zip(self._normalizers, self._increments, strict=True):
            normalizer.moments.divert = partial(_add, [increment])

    def take_increments(self) -> Statistics:
        states = [increment.state_dict() for increment in self._increments]
        for increment in self._increments:
            increment.count = 0.0
        return states

    def load(self, statistics: Statistics) -> None:
        for normalizer, increment, state in zip(self._normalizers, self._increments, statistics, strict=True):
            normalizer.moments.load_state_dict(state)
            if isinstance(normalizer, Standardizer):
                normalizer.refresh()
            else:
                own = [] if state["count"] else [normalizer.moments]
                normalizer.moments.divert = partial(_add, [increment, *own])


def merge_increments(network: nn.Module, increments: Sequence[Statistics]) -> None:
    """Teach the normalizers of `network` what each of the workers has set aside."""
    for normalizer, states in zip(_normalizers(network), zip(*increments, strict=True), strict=True):
        if isinstance(normalizer, RewardScaler):
            normalizer.moments.count *= normalizer.decay
        for state in states:
            normalizer.moments.merge(**state)
        if isinstance(normalizer, Standardizer):
            normalizer.refresh()


def statistics_of(network: nn.Module) -> Statistics:
    return [normalizer.moments.state_dict() for normalizer in _normalizers(network)]


def private_state(bonus: Bonus) -> dict[str, Any]:
    """What may change in a worker's own bonus: its state_dict, less trained parameters and normalizers."""
    if bonus.stateless_rewards and bonus.independent_losses:
        return {}
    modules, state = bonus.named_modules(), bonus.state_dict()
    shared = tuple(f"{name}." for name, module in modules if isinstance(module, Standardizer | RewardScaler))
    trained = {
        name for name, weight in bonus.named_parameters(remove_duplicate=False) if weight.requires_grad
    }
    return {key: state[key] for key in state if key not in trained and not key.startswith(shared)}


def _normalizers(network: nn.Module) -> list[Standardizer | RewardScaler]:
    return [module for module in network.modules() if isinstance(module, Standardizer | RewardScaler)]


def _add(totals: list[Moments], batch: Moments) -> None:
    for total in totals:
        total.merge(batch.count, batch.mean, batch.variance)
