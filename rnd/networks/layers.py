"""The layers that the policy and the bonus are built from."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from rnd.execution.patches import Patchwork
from rnd.normalizers import Standardizer, standardize

RELU_GAIN = math.sqrt(2)
SMALLEST_IMAGE = 36  # the side that the three convolutions reduce to one pixel
_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # channels, kernel, stride
_MOST_DISTINCT = 0.12  # the share of a batch's cells above which the plain convolutions are faster


def _initialize(layer: nn.Linear | nn.Conv2d, gain: float) -> None:
    assert layer.bias is not None
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)


def linear(inputs: int, outputs: int, gain: float = RELU_GAIN) -> nn.Linear:
    """A linear layer with orthogonal weights and zero biases."""
    layer = nn.Linear(inputs, outputs)
    _initialize(layer, gain)
    return layer


def convolution(inputs: int, outputs: int, kernel: int, stride: int, padding: int = 0) -> nn.Conv2d:
    """With orthogonal weights and zero biases too."""
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding)
    _initialize(layer, RELU_GAIN)
    return layer


class Convolutions(nn.Module):
    """The paper's three convolutions: [B, C, H, W] of any dtype -> [B, features] float32.

    They run channels-last, which is much faster on a CPU, and the features come out in that order.
    """

    def __init__(self, shape: tuple[int, ...], slope: float = 0.0, input_scale: float = 1.0) -> None:
        super().__init__()
        self.slope, self.input_scale = slope, input_scale
        self.shares_patches = False
        self.layers = nn.ModuleList()
        channels, height, width = shape
        for outputs, kernel, stride in _CONVOLUTIONS:
            self.layers.append(convolution(channels, outputs, kernel, stride))
            channels, height, width = outputs, (height - kernel) // stride + 1, (width - kernel) // stride + 1
        self.features = channels * height * width

    def forward(self, images: Tensor, standardizer: Standardizer | None = None) -> Tensor:
        """A `standardizer` is applied first, to each of the frames that are stacked along C."""
        moments = []
        if standardizer is not None:
            frames = images.shape[1] // len(standardizer.mean)
            moments = [each.repeat(frames, 1, 1) for each in (standardizer.mean, standardizer.inverse_std)]
        if self.shares_patches:
            patchwork = Patchwork.of(images, side=_CONVOLUTIONS[0][2])
            if moments and patchwork.distinct_share <= _MOST_DISTINCT:
                patchwork = patchwork.map_pixels(standardize, *moments)
            if patchwork.distinct_share <= _MOST_DISTINCT:
                for weight, bias, stride in self._weights():
                    patchwork = patchwork.convolve(weight, bias, stride)
                    self._activate(patchwork.cells)
                return patchwork.flattened()
        if moments:
            images = standardize(images, *moments)
        # Stacking on the last axis makes that layout while the pixels are still bytes, on every device.
        hidden = torch.stack(images.unbind(1), dim=-1).float().permute(0, 3, 1, 2)
        for weight, bias, stride in self._weights():
            hidden = self._activate(functional.conv2d(hidden, weight, bias, stride))
        return hidden.permute(0, 2, 3, 1).flatten(1)

    def _weights(self) -> Iterator[tuple[Tensor, Tensor | None, int]]:
        for depth, layer in enumerate(self.layers):
            assert isinstance(layer, nn.Conv2d)
            # Scaling the first weights equals scaling the images, and saves a pass over them.
            yield layer.weight * self.input_scale if depth == 0 else layer.weight, layer.bias, layer.stride[0]

    def _activate(self, hidden: Tensor) -> Tensor:
        """In place."""
        return functional.leaky_relu_(hidden, self.slope) if self.slope else hidden.relu_()


def share_patches(network: nn.Module) -> bool:
    """Have `network` convolve equal patches once, if it can. Shapes then follow the data: no compiling."""
    convolutions = [module for module in network.modules() if isinstance(module, Convolutions)]
    for module in convolutions:
        module.shares_patches = True
    return bool(convolutions)
