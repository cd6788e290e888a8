"""The layers that every policy begins with: from frame stacks to features, through a memory if it has one."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rnd.networks.layers import Convolutions, linear
from rnd.networks.recurrence import unroll
from rnd.normalisers import Standardiser

_STANDARDISED_SCALE = 0.5  # a sprite's pixels are rare, so they all stand at the clip of 5
Shapes = Mapping[
    str, tuple[int, ...]
]  # of one frame: an "image" (C, H, W) of uint8, a "vector" (D,), or both


@dataclass(frozen=True)
class TrunkSettings:
    """The settings of the same names in docs/settings.md."""

    frame_stack: int
    hidden_size: int
    recurrent: bool = False
    recurrent_cell: str = "gru"
    use_bf16: bool = False
    normalize_images: bool = False
    normalize_features: bool = False


class Trunk(nn.Module):
    """A hidden size of 256 gives the RND paper's layers. `width` is the size of the features.

    Without a memory, a second, wider dense layer stands in its place if `widened`.
    """

    def __init__(
        self, shapes: Shapes, settings: TrunkSettings, extra_inputs: int = 0, widened: bool = True
    ) -> None:
        super().__init__()
        stack, hidden = settings.frame_stack, settings.hidden_size
        self.convolutions, self.image_standardiser, self.standardiser, features = None, None, None, 0
        if "image" in shapes:
            channels, height, width = shapes["image"]
            scale = _STANDARDISED_SCALE if settings.normalize_images else 1 / 255
            self.convolutions = Convolutions((stack * channels, height, width), input_scale=scale)
            self.image_standardiser = Standardiser(shapes["image"]) if settings.normalize_images else None
            features += self.convolutions.features
        if "vector" in shapes:
            self.standardiser = Standardiser(shapes["vector"])
            features += stack * shapes["vector"][0]
        self._settings = settings
        self.embedding = linear(features, hidden)
        self.core: nn.Module
        if not settings.recurrent:
            self.width, self.memory_size = hidden * 7 // 4 if widened else hidden, 0
            self.core = linear(hidden, self.width) if widened else nn.Identity()
        elif settings.recurrent_cell == "gru":
            self.width, self.memory_size = hidden, hidden
            self.core = nn.GRUCell(hidden + extra_inputs, hidden)
        else:
            self.width, self.memory_size = hidden, 2 * hidden
            self.core = nn.LSTMCell(hidden + extra_inputs, hidden)

    def features(
        self, stacks: Mapping[str, Tensor], starts: Tensor, memory: Tensor, extra: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Run B sequences of L steps. Returns the features, [L, B, width], and the memory after them.

        Args:
            stacks: each part [L, B, stack, *shape], or [1, L B, stack, *shape].
            starts: [L, B] bool, true at an episode's first state, where the memory is cleared.
            memory: [B, memory_size] float32, from before the first step.
            extra: [L, B, extra_inputs] float32, for the memory's cell.
        """
        # Nearly all the arithmetic is in here. The rest stays float32, as the probability ratio is delicate.
        in_bf16 = self._settings.use_bf16
        with torch.autocast(starts.device.type, torch.bfloat16) if in_bf16 else nullcontext():
            hidden = self.embedding(self._encode(stacks))
        hidden = hidden.float()
        if self._settings.normalize_features:
            hidden = nn.functional.layer_norm(hidden, hidden.shape[-1:])
        hidden = hidden.relu().view(*starts.shape, -1)
        if not self.memory_size:
            return self.core(hidden).relu(), memory
        return unroll(self.core, hidden if extra is None else torch.cat([hidden, extra], -1), starts, memory)

    def update_statistics(self, frames: Mapping[str, Tensor]) -> None:
        """Learn the scale of the parts that are standardised from `frames`, each part [B, *shape]."""
        if self.image_standardiser is not None:
            self.image_standardiser.update(frames["image"])
        if self.standardiser is not None:
            self.standardiser.update(frames["vector"])

    def _encode(self, stacks: Mapping[str, Tensor]) -> Tensor:
        features = []
        if self.convolutions is not None:
            images = self.image_standardiser(stacks["image"]) if self.image_standardiser else stacks["image"]
            features.append(self.convolutions(images.flatten(2, 3).flatten(0, 1)))
        if self.standardiser is not None:
            features.append(self.standardiser(stacks["vector"]).flatten(2).flatten(0, 1))
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)
