"""Adam, AMSGrad and RMSprop, by torch's own functions.

Its Optimizer classes import the compiler, which takes as long as importing torch itself.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

RMSPROP_DECAY, ADAM_BETAS = 0.99, {"beta1": 0.9, "beta2": 0.999}
# What each kind keeps for every weight, beside its count of steps, under torch's names.
MOMENTS = {
    "adam": ("exp_avg", "exp_avg_sq"),
    "amsgrad": ("exp_avg", "exp_avg_sq", "max_exp_avg_sq"),
    "rmsprop": ("square_avg",),
}


class Optimizer:
    """`state` has an entry for the number of each parameter that has had a gradient. It changes in place."""

    def __init__(self, parameters: Sequence[Tensor], kind: str, epsilon: float, fused: bool) -> None:
        self.parameters, self._kind, self.epsilon = parameters, kind, epsilon
        self.is_fused = fused and kind != "rmsprop"
        self.state: dict[int, dict[str, Tensor]] = {}

    @torch.no_grad()
    def step(self, learning_rate: Tensor | float) -> None:
        """Apply the gradients, and clear them."""
        gradients = {
            number: each.grad for number, each in enumerate(self.parameters) if each.grad is not None
        }
        self.state |= {number: self._zeros(number) for number in gradients if number not in self.state}
        weights = [self.parameters[number] for number in gradients]
        steps, *moments = (
            [self.state[number][name] for number in gradients] for name in ("step", *MOMENTS[self._kind])
        )
        options: dict[str, Any] = {
            "lr": learning_rate,
            "eps": self.epsilon,
            "weight_decay": 0,
            "maximize": False,
        }
        options["has_complex"] = any(map(torch.is_complex, weights))
        if self._kind == "rmsprop":
            options |= {"alpha": RMSPROP_DECAY, "momentum": 0, "centered": False}
            rmsprop(weights, list(gradients.values()), moments[0], [], [], steps, **options)
        else:
            first, second, largest, *_ = *moments, []
            options |= ADAM_BETAS | {"amsgrad": self._kind == "amsgrad", "fused": self.is_fused or None}
            adam(weights, list(gradients.values()), first, second, largest, steps, **options)
        for weight in weights:
            weight.grad = None

    def load(self, state: Mapping[int, Mapping[str, Tensor]]) -> None:
        self.state = {
            number: {name: own.copy_(saved[name]) for name, own in self._zeros(number).items()}
            for number, saved in state.items()
        }

    def _zeros(self, number: int) -> dict[str, Tensor]:
        weight = self.parameters[number]
        step = torch.zeros((), device=weight.device if self.is_fused else "cpu")
        return {"step": step} | {name: torch.zeros_like(weight) for name in MOMENTS[self._kind]}
