"""The terms of the losses, one value per sample: the caller weights and averages them."""

import torch
from torch import Tensor


def clipped_surrogate(log_ratios: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    """PPO's -min(r A, clip(r, 1 - clip_range, 1 + clip_range) A), with r = new over old probability."""
    ratios = log_ratios.exp()
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip_range, 1 + clip_range) * advantages)


def value_error(values: Tensor, targets: Tensor) -> Tensor:
    """Half the squared error."""
    return 0.5 * (values - targets).square()


def approximate_kl(log_ratios: Tensor) -> Tensor:
    """r - 1 - log r: never negative, and its mean over the old policy's actions is KL(old, new)."""
    return log_ratios.exp() - 1 - log_ratios


def clipped(log_ratios: Tensor, clip_range: float) -> Tensor:
    """1.0 where the ratio has left the clip range, else 0.0."""
    return ((log_ratios.exp() - 1).abs() > clip_range).float()


def huber(errors: Tensor, limit: float | None = 1.0) -> Tensor:
    """Half the squared error up to `limit`, and linear beyond it."""
    size = errors.abs()
    squared = size if limit is None else size.clamp(max=limit)
    return squared * (size - 0.5 * squared)


def sigma_error(sigmas: Tensor, td_errors: Tensor, squared: bool) -> Tensor:
    """V-DQN's Huber(sigma^2 - delta^2) if `squared`, else TD-DQN's Huber(sigma - |delta|)."""
    deltas = td_errors.detach()
    return huber(sigmas.square() - deltas.square() if squared else sigmas - deltas.abs())
