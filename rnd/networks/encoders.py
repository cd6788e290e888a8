"""Encoders turn frame stacks into features. `Encoder` is the base class, for ours and a researcher's."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from rnd.networks.layers import Convolutions
from rnd.normalizers import Standardizer
from rnd.peers import Peers
from rnd.spec import ExtensionError, Spec

_STANDARDIZED_SCALE = 0.5  # a sprite's pixels are rare, so they all stand at the clip of 5
Stacks = Mapping[str, Tensor]


class Encoder(nn.Module):
    """The first layers of a policy or Q-network. A dense layer, the RNN and the heads follow it.

    A subclass is built as `Class(spec, **EncoderOptions)`, calls `super().__init__()`, and sets `features`.
    A sample's output may depend only on that sample and the weights, which rules out dropout and BatchNorm.
    """

    features: int
    # Its Preprocessor keeps frames. So it needs a warm-up, and several processes' statistics do not merge.
    remembers_frames = False

    def forward(self, stacks: Stacks) -> Tensor:
        """{"image": [B, stack, C, H, W] uint8, "vector": [B, stack, D] float32} -> [B, features]."""
        raise NotImplementedError


class Preprocessor(nn.Module):
    """Scales frame stacks as the default encoder does. The trainer keeps its running statistics.

    Images are divided by 255, or with NormalizeImages standardized per pixel. Vectors are standardized.
    """

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        scaled = {"image": spec.normalize_images, "vector": True}
        self.standardizers = nn.ModuleDict(
            {name: Standardizer(shape) for name, shape in spec.shapes.items() if scaled[name]}
        )
        self.image_scale = _STANDARDIZED_SCALE if spec.normalize_images else 1 / 255
        self.peers = Peers()  # whose frames count too

    def forward(self, stacks: Stacks) -> dict[str, Tensor]:
        """The same parts and shapes, as float32."""
        parts = self.standardize(stacks)
        return parts | {"image": parts["image"] * self.image_scale} if "image" in parts else parts

    def standardize(self, stacks: Stacks) -> dict[str, Tensor]:
        """As `forward`, but without `image_scale`, which a first layer can fold into its weights."""
        return {**stacks, **{name: module(stacks[name]) for name, module in self.standardizers.items()}}

    def update_statistics(self, frames: Stacks) -> None:
        """Add `frames`, each part [B, *shape], to the running statistics."""
        for name, standardizer in self.standardizers.items():
            assert isinstance(standardizer, Standardizer)
            standardizer.update(frames[name])


class NatureEncoder(Encoder):
    """`Encoder: auto`: the three convolutions of DQN and the RND paper, with any vector appended."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.preprocessor, self.convolutions = Preprocessor(spec), None
        self.features = _vector_size(spec)
        if "image" in spec.shapes:
            channels, height, width = spec.shapes["image"]
            shape = (spec.frame_stack * channels, height, width)
            self.convolutions = Convolutions(shape, input_scale=self.preprocessor.image_scale)
            self.features += self.convolutions.features

    def forward(self, stacks: Stacks) -> Tensor:
        parts, standardizers = dict(stacks), dict(self.preprocessor.standardizers.items())
        if self.convolutions is not None:  # they standardize each distinct patch only once
            parts["image"] = self.convolutions(parts["image"].flatten(1, 2), standardizers.get("image"))
        if "vector" in standardizers:
            parts["vector"] = standardizers["vector"](parts["vector"])
        return _concatenate(parts)


class MLPEncoder(Encoder):
    """`Encoder: mlp`: no convolutions, so the dense layer that follows has its own weights for each pixel."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.preprocessor = Preprocessor(spec)
        self.features = spec.frame_stack * sum(math.prod(shape) for shape in spec.shapes.values())

    def forward(self, stacks: Stacks) -> Tensor:
        return _concatenate(self.preprocessor(stacks))


class ImpalaEncoder(Encoder):
    """`Encoder: impala`: the residual network of Espeholt et al. (2018), with any vector appended.

    Each entry of `channels` is a convolution, a max pool that halves the sides, and two residual blocks.
    """

    def __init__(self, spec: Spec, channels: Sequence[int] = (16, 32, 32)) -> None:
        super().__init__()
        if "image" not in spec.shapes:
            raise ExtensionError("it needs an image, and this environment's observations have none")
        self.preprocessor, self.layers = Preprocessor(spec), nn.Sequential()
        inputs, height, width = spec.frame_stack * spec.shapes["image"][0], *spec.shapes["image"][1:]
        for outputs in channels:
            self.layers.extend([nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)])
            self.layers.extend([_ResidualBlock(outputs), _ResidualBlock(outputs)])
            inputs, height, width = outputs, (height + 1) // 2, (width + 1) // 2
        self.features = inputs * height * width + _vector_size(spec)

    def forward(self, stacks: Stacks) -> Tensor:
        parts = self.preprocessor(stacks)
        return _concatenate(parts | {"image": self.layers(parts["image"].flatten(1, 2)).relu()})


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.second(self.first(hidden.relu()).relu())


class GridEncoder(Encoder):
    """`Encoder: grid`: for a small grid of symbols, such as MiniGrid's view.

    Each cell is the sum of its symbols' embeddings, so that no symbol counts as larger than another. Two
    3 x 3 convolutions follow, and the vector's other numbers are appended. Symbols from `symbols` on share
    one embedding.
    """

    def __init__(self, spec: Spec, channels: int = 16, symbols: int = 256) -> None:
        super().__init__()
        if len(spec.grids) != 1 or "image" in spec.shapes:
            raise ExtensionError(
                "it needs one small integer Box of shape (H, W) or (H, W, C) and no image, and this "
                f"environment has {len(spec.grids)} such Boxes and the parts {list(spec.shapes)}"
            )
        (self._start, shape), self._symbols = spec.grids[0], symbols
        self._shape, self._end = shape[:2], self._start + math.prod(shape)
        planes = spec.frame_stack * math.prod(shape[2:])
        self.preprocessor, self.embedding = Preprocessor(spec), nn.Embedding(planes * symbols, channels)
        nn.init.normal_(self.embedding.weight, std=planes**-0.5)
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        other_numbers = _vector_size(spec) - spec.frame_stack * math.prod(shape)
        self.features = channels * math.prod(self._shape) + other_numbers

    def forward(self, stacks: Stacks) -> Tensor:
        grids = stacks["vector"][..., self._start : self._end].unflatten(-1, (*self._shape, -1))
        symbols = (
            grids.permute(0, 2, 3, 1, 4).flatten(3).long().clamp(0, self._symbols - 1)
        )  # [B, H, W, planes]
        offsets = self._symbols * torch.arange(symbols.shape[-1], device=symbols.device)
        cells = self.embedding(symbols + offsets).sum(3).permute(0, 3, 1, 2)
        hidden = cells + self.second(self.first(cells).relu())
        vector = self.preprocessor(stacks)["vector"]
        parts = (hidden, vector[..., : self._start], vector[..., self._end :])
        return torch.cat([part.flatten(1) for part in parts], dim=1)


def _vector_size(spec: Spec) -> int:
    return spec.frame_stack * spec.shapes["vector"][0] if "vector" in spec.shapes else 0


def _concatenate(parts: Stacks) -> Tensor:
    flat = [parts[name].flatten(1) for name in ("image", "vector") if name in parts]
    return flat[0] if len(flat) == 1 else torch.cat(flat, dim=1)
