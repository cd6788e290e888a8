"""A count-based bonus. Try: rnd train --preset vector --bonus examples.count_bonus:CountBonus"""

import math

import torch

import rnd


class CountBonus(rnd.Bonus):
    """1 / sqrt(visits), where states are counted by their SimHash (Tang et al., 2017)."""

    counts: torch.Tensor

    def __init__(self, spec: rnd.Spec, bits: int = 16) -> None:
        super().__init__()
        self.preprocessor = rnd.Preprocessor(spec)
        self.hash = torch.nn.Linear(sum(map(math.prod, spec.shapes.values())), bits).requires_grad_(False)
        self.register_buffer("counts", torch.zeros(2**bits))  # a buffer, so that it is checkpointed

    def rewards(self, transitions: rnd.Transitions) -> torch.Tensor:
        parts = self.preprocessor(transitions.next_observations).values()  # each [T, N, *shape]
        signs = self.hash(torch.cat([part.flatten(2) for part in parts], dim=-1)) > 0
        cells = (signs * 2 ** torch.arange(signs.shape[-1], device=signs.device)).sum(-1)
        self.counts.index_add_(0, cells.flatten(), torch.ones(cells.numel(), device=cells.device))
        return self.counts[cells].rsqrt()
