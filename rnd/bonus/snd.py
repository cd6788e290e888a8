"""`Bonus: snd`: Self-supervised Network Distillation (Pechac et al., 2023), in its variant SND-V.

It is RND with a target that learns to tell frames apart, so that the error does not fade as fast.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from rnd.bonus.base import Bonus, Transitions
from rnd.networks.encoders import Preprocessor
from rnd.networks.layers import convolution, linear
from rnd.spec import Spec

REWARD_WEIGHT, PAIRS = 0.25, 64
NOISE, ERASED_FRACTION, LARGEST_TILE = 0.2, 0.1, 16
_CONVOLUTIONS = ((16, 2), (32, 2), (64, 2), (64, 1))  # channels, stride
Frames = dict[str, Tensor]


class SNDBonus(Bonus):
    """r = min(mean (P(s') - T(s'))^2 / 4, 1). The predictor P learns T's outputs.

    The target T learns a distance of 0 between two augmentations of one frame, and of 1 between two frames.
    Without `convolutions`, images are flattened.
    """

    stateless_rewards = True
    prescaled = True

    def __init__(self, spec: Spec, convolutions: bool = True) -> None:
        super().__init__()
        width, outputs = spec.bonus_size, spec.bonus_outputs or spec.bonus_size
        self.preprocessor = Preprocessor(replace(spec, normalize_images=True))
        self.target = _Network(spec, convolutions, [outputs])
        self.predictor = _Network(spec, convolutions, [width, width, outputs])

    def rewards(self, transitions: Transitions) -> Tensor:
        errors = transitions.map(lambda batch: self._errors(self._inputs(batch)), threads=True)
        return (REWARD_WEIGHT * errors).clamp(max=1)

    def losses(self, batch: Transitions) -> dict[str, Tensor]:
        frames, pairs = self._inputs(batch), min(PAIRS, *batch.shape)
        # The batch is in random order. The first half of the pairs are one frame twice.
        first = torch.arange(pairs, device=batch.actions.device)
        second = first % math.ceil(pairs / 2)
        both = {name: _augment(part[torch.cat([first, second])]) for name, part in frames.items()}
        distances = torch.sub(*self.target(both).chunk(2)).square().mean(1)
        contrast = ((first != second).float() - distances).square()
        return {"predictor": self._errors(frames).mean(), "target": contrast.mean()}

    def _inputs(self, batch: Transitions) -> Frames:
        parts = self.preprocessor.standardize(batch.next_observations)
        return {name: part.clamp(-1, 1) for name, part in parts.items()}

    def _errors(self, frames: Frames) -> Tensor:
        with torch.no_grad():
            targets = self.target(frames)
        return (self.predictor(frames) - targets).square().mean(1)


def _augment(part: Tensor) -> Tensor:
    """Erase tiles of an image, or numbers of a vector, in half of the samples. Then add uniform noise."""
    draws = torch.rand_like(part if part.dim() == 2 else part[:, :1])
    if part.dim() == 4:  # each pixel takes the draw of its tile's corner
        height, width = part.shape[2:]
        sides = 1 + (LARGEST_TILE * torch.rand_like(part[:, :1, :1, :1])).floor()
        rows, columns = (torch.arange(size, device=part.device) for size in (height, width))
        corners = (rows.view(-1, 1) / sides).floor() * width + (columns / sides).floor()
        draws = draws.flatten(1).gather(1, corners.flatten(1).long()).view_as(draws)
    spared = torch.rand(len(part), *[1] * (part.dim() - 1), device=part.device) < 0.5
    return part * (spared | (draws >= ERASED_FRACTION)) + NOISE * (2 * torch.rand_like(part) - 1)


class _Network(nn.Module):
    """Convolutions on an image, or a dense layer on anything else, and then dense layers of `sizes`."""

    def __init__(self, spec: Spec, convolutions: bool, sizes: list[int]) -> None:
        super().__init__()
        self.encoders, self.head, features = nn.ModuleDict(), nn.Sequential(), 0
        for name, shape in spec.shapes.items():
            self.encoders[name] = layers = nn.Sequential()
            if name == "image" and convolutions:
                for channels, stride in _CONVOLUTIONS:
                    layers.extend([convolution(shape[0], channels, 3, stride, padding=1), nn.ELU()])
                    shape = (channels, *(math.ceil(side / stride) for side in shape[1:]))
                layers.append(nn.Flatten())
                features += math.prod(shape)
            else:
                layers.extend([nn.Flatten(), linear(math.prod(shape), spec.bonus_size), nn.ELU()])
                features += spec.bonus_size
        for size in sizes:
            self.head.extend([linear(features, size), nn.ELU()])
            features = size
        del self.head[-1]

    def forward(self, frames: Frames) -> Tensor:
        return self.head(torch.cat([encode(frames[name]) for name, encode in self.encoders.items()], dim=1))
