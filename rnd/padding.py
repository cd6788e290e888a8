"""Which of a rollout's [T, N] steps were played. Absent agents and resets leave columns of unlike length.

Whatever averages over a rollout, or carries state along it, asks the rollout's Padding.
"""

import torch
from torch import Tensor


class Padding:
    """None: every step was played, and each method is the identity."""

    def drop(self, block: Tensor) -> Tensor:
        """The K played steps of `block`: [T, N, ...] -> [1, K, ...], or the block itself if that is all."""
        return block

    def drop_at(self, samples: Tensor, block: Tensor) -> Tensor:
        """As `drop`, for a block, [L, B, ...], that was gathered at the indices `samples`, [L, B]."""
        return block

    def count(self, samples: Tensor) -> int:
        """How many of these indices t N + n were played."""
        return samples.numel()

    def hold(self, step: int, new: Tensor, old: Tensor) -> Tensor:
        """Each column's state, [N], after `step`: the `new` one only where that step was played."""
        return new

    def cut(self, trace_decay: float) -> Tensor | float:
        """GAE's lambda, which is 0 at each column's last step, so that nothing later reaches back."""
        return trace_decay

    def columns(self, samples: Tensor, whole_sequences: bool) -> Tensor:
        """The indices `samples`, [T, N], as columns to draw minibatches from: sequences or single steps."""
        return samples if whole_sequences else samples.view(1, -1)


NO_PADDING = Padding()


class TrailingPadding(Padding):
    """Column n has `lengths[n]` played steps. The state after them is still real, to bootstrap from."""

    def __init__(self, lengths: Tensor, steps: int) -> None:
        self.lengths = lengths
        self._played = torch.arange(steps).unsqueeze(1) < lengths

    def drop(self, block: Tensor) -> Tensor:
        return block[self._played[: len(block)].to(block.device)].unsqueeze(0)

    def drop_at(self, samples: Tensor, block: Tensor) -> Tensor:
        played = self._played.flatten().to(samples.device)[samples]
        return block if len(samples) == 1 and played.all() else block[played].unsqueeze(0)

    def count(self, samples: Tensor) -> int:
        return self.drop_at(samples, samples).numel()

    def hold(self, step: int, new: Tensor, old: Tensor) -> Tensor:
        return new.where(self._played[step], old)

    def cut(self, trace_decay: float) -> Tensor:
        return trace_decay * (torch.arange(1, len(self._played) + 1).unsqueeze(1) < self.lengths)

    def columns(self, samples: Tensor, whole_sequences: bool) -> Tensor:
        return samples[:, self.lengths > 0] if whole_sequences else self.drop(samples)
