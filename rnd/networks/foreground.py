"""`Encoder: foreground`: background subtraction, for games whose screens stand still.

Across several rooms, nearly all of an image's variance is the room's. A dense layer then learns the rooms
quickly and unsteadily, and the player's few pixels slowly. Without the background, those are all it sees.
"""

import math
from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import Tensor

from rnd.networks.encoders import Encoder, Preprocessor, Stacks
from rnd.spec import ExtensionError, Spec, check_option

SCENE_TOLERANCE = 0.07  # the fraction of pixels that may differ within a scene
_CANDIDATES = 64  # of a rollout's frames, about so many may begin a scene
_CONTRAST, _LIMIT = 10.0, 2.5  # gray levels to one unit, and the most units
_SCENE_UNITS = 8.0  # the code of the scene weighs about as much as a sprite


class Scenes(Preprocessor):
    """The background of a scene is its first frame. Once all places are taken, the nearest has to do."""

    backgrounds: Tensor
    count: Tensor

    def __init__(self, spec: Spec, places: int) -> None:
        super().__init__(replace(spec, normalize_images=False))
        self.register_buffer("backgrounds", torch.zeros(places, *spec.shapes["image"]).flatten(1))
        self.register_buffer("count", torch.zeros(()))

    def nearest(self, pixels: Tensor) -> Tensor:
        """[..., pixels] float32 -> [...] int64, by Euclidean distance."""
        device = pixels.device  # the two sums nearly cancel, which bfloat16 would not survive
        with nullcontext() if pixels.is_meta else torch.autocast(device.type, enabled=False):
            closeness = 2 * pixels @ self.backgrounds.T - self.backgrounds.square().sum(1)
        is_free = torch.arange(len(self.backgrounds), device=device) >= self.count
        return closeness.masked_fill(is_free, -math.inf).argmax(-1)

    def update_statistics(self, frames: Stacks) -> None:
        super().update_statistics(frames)
        images = frames["image"].flatten(1)
        stride = max(1, len(images) // _CANDIDATES)
        while math.gcd(stride, len(images)) > 1:  # or it would meet only some of the environments
            stride += 1
        backgrounds, count = self.backgrounds.cpu().clone(), int(self.count.cpu())
        for image in self.peers.join(images[::stride].cpu().unsqueeze(0))[0]:
            is_known = ((backgrounds[:count] != image).sum(1) <= SCENE_TOLERANCE * len(image)).any()
            if not is_known and count < len(backgrounds):
                backgrounds[count], count = image, count + 1
        self.backgrounds.copy_(backgrounds)
        self.count.copy_(torch.tensor(float(count)))


class ForegroundEncoder(Encoder):
    """Each image less the background of its scene, a one-hot code of the newest scene, and any vector."""

    remembers_frames = True

    def __init__(self, spec: Spec, scenes: int = 32) -> None:
        super().__init__()
        if "image" not in spec.shapes:
            raise ExtensionError("it needs an image, and this environment's observations have none")
        check_option("scenes", scenes, 1, 1024)
        self.scenes = Scenes(spec, scenes)
        numbers = self.scenes.backgrounds.shape[1] + spec.shapes.get("vector", (0,))[0]
        self.features = spec.frame_stack * numbers + scenes

    def forward(self, stacks: Stacks) -> Tensor:
        parts, backgrounds = self.scenes.standardize(stacks), self.scenes.backgrounds
        pixels = parts["image"].flatten(2).float()
        nearest = self.scenes.nearest(pixels)
        foreground = (pixels - backgrounds[nearest]).div_(_CONTRAST).clamp_(-_LIMIT, _LIMIT)
        code = _SCENE_UNITS * (nearest[:, -1:] == torch.arange(len(backgrounds), device=nearest.device))
        vector = [parts["vector"].flatten(1)] if "vector" in parts else []
        return torch.cat([foreground.flatten(1), code, *vector], dim=1)
