"""An encoder for images. Try: rnd train --preset montezuma-cpu --encoder examples.small_encoder:SmallCNN"""

from collections.abc import Mapping

import torch
from torch import nn

import rnd


class SmallCNN(rnd.Encoder):
    """The two convolutions of A3C (Mnih et al., 2016)."""

    def __init__(self, spec: rnd.Spec, channels: int = 16) -> None:
        super().__init__()
        planes, height, width = spec.frame_stack * spec.shapes["image"][0], *spec.shapes["image"][1:]
        self.preprocessor = rnd.Preprocessor(spec)
        self.layers = nn.Sequential(
            nn.Conv2d(planes, channels, 8, stride=4),
            nn.ReLU(),
            nn.Conv2d(channels, 2 * channels, 4, stride=2),
            nn.ReLU(),
            nn.Flatten(),
        )
        self.features = self.layers(torch.zeros(1, planes, height, width)).shape[1]

    def forward(self, stacks: Mapping[str, torch.Tensor]) -> torch.Tensor:
        images = self.preprocessor(stacks)["image"]  # [B, stack, C, H, W], now float32
        return self.layers(images.flatten(1, 2))
