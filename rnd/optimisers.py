"""The optimisers that a setting can name."""

from collections.abc import Sequence

from torch import Tensor, optim

RMSPROP_DECAY = 0.99


def build_optimiser(parameters: Sequence[Tensor], kind: str, epsilon: float, fused: bool) -> optim.Optimizer:
    """`kind` is adam, amsgrad or rmsprop. The caller sets the rate before each step."""
    if kind == "rmsprop":
        return optim.RMSprop(parameters, alpha=RMSPROP_DECAY, eps=epsilon)
    return optim.Adam(parameters, eps=epsilon, amsgrad=kind == "amsgrad", fused=fused or None)
