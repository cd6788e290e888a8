"""Running statistics: of observations, to standardize them, and of returns, to scale rewards.

The statistics are float64 and stay on the host, wherever the module goes: TPUs have no float64, and
float32 stops counting at 17 million.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rnd.padding import NO_PADDING, Padding
from rnd.peers import Peers

CLIP = 5.0
EPSILON = 1e-8
_ELEMENTS_AT_ONCE = 1 << 18  # 2 MB of float64, which stays in the cache
_ELEMENTS_ON_DEVICE = 1 << 24
_BYTES_IN_INT32 = 1 << 15  # so many squares of 255 still add up to less than 2^31


class Moments:
    """Mean and variance over all samples seen, merged batch by batch (Chan, Golub and LeVeque).

    Where several processes keep the same statistics, `divert` takes each batch's moments in their place.
    """

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        self.count = 0.0
        self.mean = torch.zeros(shape, dtype=torch.float64, device="cpu")
        self.variance = torch.ones(shape, dtype=torch.float64, device="cpu")
        self.divert: Callable[[Moments], None] | None = None

    def update(self, samples: Tensor) -> None:
        """Add `samples`, [B, *shape] of any dtype."""
        if len(samples) == 0:
            return
        into = Moments(self.mean.shape) if self.divert else self
        for moments in (_moments_of_bytes if samples.dtype == torch.uint8 else _moments)(samples.detach()):
            into.merge(*moments)
        if self.divert:
            self.divert(into)

    def merge(self, count: float, mean: Tensor, variance: Tensor) -> None:
        """Add `count` samples of these moments."""
        if count:
            self.count += count
            weight, shift = count / self.count, mean - self.mean
            self.mean = self.mean + weight * shift
            self.variance = (1 - weight) * (self.variance + weight * shift.square()) + weight * variance

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "mean": self.mean, "variance": self.variance}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count, self.mean, self.variance = state["count"], state["mean"].cpu(), state["variance"].cpu()


def _moments(samples: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
    """The count, mean and variance of each block of samples, in float64 on the host."""
    for block in samples.cpu().split(max(1, _ELEMENTS_AT_ONCE // samples[0].numel())):
        centered = block.to(torch.float64, copy=True)
        mean = centered.mean(0)
        yield len(block), mean, centered.sub_(mean).square_().mean(0)


def _moments_of_bytes(samples: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
    """As `_moments`. Sums of bytes and of their squares are exact in integers, on any device."""
    at_once = max(1, (_ELEMENTS_AT_ONCE if samples.is_cpu else _ELEMENTS_ON_DEVICE) // samples[0].numel())
    for block in samples.split(_BYTES_IN_INT32):
        sums = torch.zeros(2, *samples.shape[1:], dtype=torch.int32, device=samples.device)
        for part in block.split(at_once):
            wide = part.int()
            sums += torch.stack([wide.sum(0, dtype=torch.int32), wide.mul_(wide).sum(0, dtype=torch.int32)])
        count, (total, squares) = len(block), sums.cpu().long()
        yield count, total.double() / count, (count * squares - total * total).double() / count**2


def standardize(samples: Tensor, mean: Tensor, inverse_std: Tensor) -> Tensor:
    """clip((x - mean) / std, -5, 5), element by element, in float32."""
    return (samples.float() - mean).mul_(inverse_std).clamp_(-CLIP, CLIP)


class Standardizer(nn.Module):
    """Standardizes by the running statistics of each element."""

    mean: Tensor
    inverse_std: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.moments = Moments(shape)
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("inverse_std", torch.ones(shape))

    def forward(self, samples: Tensor) -> Tensor:
        """[..., *shape] of any dtype -> float32 of the same shape."""
        return standardize(samples, self.mean, self.inverse_std)

    def update(self, samples: Tensor) -> None:
        """Add `samples`, [B, *shape], to the statistics."""
        self.moments.update(samples)
        self.refresh()

    def refresh(self) -> None:
        """Copy the running moments into the float32 buffers that `forward` uses."""
        self.mean.copy_(self.moments.mean.float())
        self.inverse_std.copy_((self.moments.variance + EPSILON).rsqrt().float())

    def get_extra_state(self) -> dict[str, Any]:
        return self.moments.state_dict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.moments.load_state_dict(state)


class RewardScaler(nn.Module):
    """Divides rewards by the standard deviation of their running return, R_t = discount R_(t-1) + r_t.

    Each environment has its own return, which carries over from one block to the next.
    With each block, the weight of all earlier ones in the deviation is multiplied by `decay`.
    """

    def __init__(self, discount: float, decay: float = 1.0) -> None:
        super().__init__()
        self.discount, self.decay = discount, decay
        self.moments = Moments()
        self.returns = torch.zeros(0, dtype=torch.float64, device="cpu")

    def forward(self, rewards: Tensor, ends: Tensor | None = None, padding: Padding = NO_PADDING) -> Tensor:
        """Take in a block of rewards, [T, N], and return it scaled.

        `ends`, [T, N] bool, marks the steps after which a return starts again from zero.
        """
        block = rewards.detach().cpu().to(torch.float64, copy=True)
        if len(self.returns) != block.shape[1]:
            self.returns = torch.zeros_like(block[0])
        for step, row in enumerate(block):
            row += self.discount * self.returns
            carried = row.clone() if ends is None else row * ~ends[step]
            self.returns = padding.hold(step, carried, self.returns)
        self.moments.count *= self.decay
        self.moments.update(padding.drop(block).flatten())
        return self.divide(rewards)

    def divide(self, rewards: Tensor) -> Tensor:
        """Scale `rewards` without updating the running statistics."""
        # Returns that never varied have no scale yet. No epsilon: errors of any size must come out alike.
        return rewards / (self.moments.variance.sqrt().item() or 1.0)

    def get_extra_state(self) -> dict[str, Any]:
        return {**self.moments.state_dict(), "returns": self.returns}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.moments.load_state_dict(state)
        self.returns = state["returns"].cpu()


def pool_statistics(network: nn.Module, peers: Peers) -> None:
    """Have each Standardizer in `network` take in its peers' samples with its own. All bring equally many."""
    for module in network.modules() if peers.count > 1 else ():
        if isinstance(module, Standardizer):
            module.moments.divert = partial(_merge_with_peers, module.moments, peers)


def _merge_with_peers(moments: Moments, peers: Peers, batch: Moments) -> None:
    mean = batch.mean.clone()
    peers.average([mean])
    variance = batch.variance + (batch.mean - mean).square()
    peers.average([variance])
    moments.merge(batch.count * peers.count, mean, variance)
