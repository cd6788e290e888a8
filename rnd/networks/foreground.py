"""`Encoder: foreground`: background subtraction, for games whose screens stand still.

Across several rooms, nearly all of an image's variance is the room's. A dense layer then learns the rooms
quickly and unsteadily, and the player's few pixels slowly. Without the background, those are all it sees.
"""

import math
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rnd.networks.encoders import Encoder, Preprocessor, Stacks
from rnd.spec import ExtensionError, Spec, check_option

SCENE_TOLERANCE = 0.07  # the fraction of pixels that may differ within a scene
TILES = 21  # a side, of the grid in which the search and the bonus count features
SHADE_BOUNDS = (-20, -2, 2, 20)  # gray levels from the background, between a tile's five shades
UNCHANGED = 2  # the middle shade, which is no feature
_CANDIDATES = 64  # of a rollout's frames, about so many may begin a scene
_CONTRAST, _LIMIT = 10.0, 2.5  # gray levels to one unit, and the most units
_QUIET_ENERGY, _PRIOR_FRAMES = 0.25, 10.0  # a pixel with a higher mean square is damped down to it
_SCENE_UNITS = 8.0  # the code of the scene weighs about as much as a sprite
_DIM, _BRIGHT, _PANEL_UNIT = 26, 128, 160  # gray levels of the panel: 0, the most that counts, and 1


class Scenes(Preprocessor):
    """The background of a scene is its first frame, less the panel of a Closeup or a Clock.

    Once all places are taken, the nearest has to do.
    """

    backgrounds: Tensor
    count: Tensor
    # Where it `damps`, for each scene: the frames seen, each pixel's sum of squares in them, and its gain.
    seen: Tensor
    energy: Tensor
    gains: Tensor

    def __init__(self, spec: Spec, places: int, damps: bool) -> None:
        if "image" not in spec.shapes:
            raise ExtensionError("it needs an image, and this environment's observations have none")
        check_option("scenes", places, 1, 1024)
        super().__init__(replace(spec, normalize_images=False))
        channels, height, width = spec.shapes["image"]
        self.rows = height - spec.panel_rows
        self.register_buffer("backgrounds", torch.zeros(places, channels * self.rows * width))
        self.register_buffer("count", torch.zeros(()))
        self.damps = damps
        if damps:
            self.register_buffer("seen", torch.full((places, 1), _PRIOR_FRAMES))
            self.register_buffer("energy", torch.zeros_like(self.backgrounds))
            self.register_buffer("gains", torch.ones_like(self.backgrounds))

    def nearest(self, pixels: Tensor) -> Tensor:
        """[..., pixels] float32 -> [...] int64, by Euclidean distance."""
        device = pixels.device  # the two sums nearly cancel, which bfloat16 would not survive
        with nullcontext() if pixels.is_meta else torch.autocast(device.type, enabled=False):
            closeness = 2 * pixels @ self.backgrounds.T - self.backgrounds.square().sum(1)
        is_free = torch.arange(len(self.backgrounds), device=device) >= self.count
        return closeness.masked_fill(is_free, -math.inf).argmax(-1)

    def foreground(self, pixels: Tensor, nearest: Tensor) -> Tensor:
        return (pixels - self.backgrounds[nearest]).div_(_CONTRAST).clamp_(-_LIMIT, _LIMIT)

    def update_statistics(self, frames: Stacks) -> None:
        super().update_statistics(frames)
        images = frames["image"][:, :, : self.rows].flatten(1)
        stride = max(1, len(images) // _CANDIDATES)
        while math.gcd(stride, len(images)) > 1:  # or it would meet only some of the environments
            stride += 1
        backgrounds, count = self.backgrounds.cpu().clone(), int(self.count.cpu())
        candidates = self.peers.join(images[::stride].cpu().unsqueeze(0))[0]
        for image in candidates:
            is_known = ((backgrounds[:count] != image).sum(1) <= SCENE_TOLERANCE * len(image)).any()
            if not is_known and count < len(backgrounds):
                backgrounds[count], count = image, count + 1
        self.backgrounds.copy_(backgrounds)
        self.count.copy_(torch.tensor(float(count)))
        if self.damps:
            nearest = self.nearest(pixels := candidates.float().to(self.count.device))
            members = (torch.arange(len(self.seen), device=nearest.device).unsqueeze(1) == nearest).float()
            self.seen += members.sum(1, keepdim=True)
            self.energy += members @ self.foreground(pixels, nearest).square()
            self.gains.copy_((self.energy / self.seen / _QUIET_ENERGY).clamp(min=1).rsqrt())


class ForegroundEncoder(Encoder):
    """Each image less the background of its scene, a one-hot code of the newest scene, and any vector.

    The panel of a Closeup or a Clock is taken as it is, from every frame of a stack. A close-up shows what
    moves, so the screen is then taken from the newest frame alone.

    Args:
        scenes: the most that are told apart.
        by_scene: each scene has its own order of the pixels, since the player's usual places are alike in
            rooms that need opposite actions. Its busy pixels, such as flickering lava, are damped.
    """

    remembers_frames = True
    orders: Tensor

    def __init__(self, spec: Spec, scenes: int = 32, by_scene: bool = False) -> None:
        super().__init__()
        self.scenes = Scenes(spec, scenes, damps=by_scene)
        channels, _, width = spec.shapes["image"]
        self._frames = 1 if spec.panel_rows > 1 else spec.frame_stack  # a clock alone is one row
        pixels, random = self.scenes.backgrounds.shape[1], np.random.RandomState(0)  # whose stream is frozen
        if by_scene:
            orders = np.array([random.permutation(pixels) for _ in range(scenes)])
            self.register_buffer("orders", torch.from_numpy(orders), persistent=False)
        others = channels * spec.panel_rows * width + spec.shapes.get("vector", (0,))[0]
        self.features = self._frames * pixels + scenes + spec.frame_stack * others

    def forward(self, stacks: Stacks) -> Tensor:
        parts, rows = self.scenes.standardize(stacks), self.scenes.rows
        pixels = parts["image"][:, -self._frames :, :, :rows].flatten(2).float()
        nearest = self.scenes.nearest(pixels)
        foreground, newest = self.scenes.foreground(pixels, nearest), nearest[:, -1:]
        if self.scenes.damps:
            foreground *= self.scenes.gains[nearest]
            foreground = foreground.gather(2, self.orders[newest].expand_as(foreground))
        code = _SCENE_UNITS * (newest == torch.arange(len(self.scenes.backgrounds), device=newest.device))
        panel = parts["image"][..., rows:, :].flatten(1).clamp(max=_BRIGHT).float()
        vector = [parts["vector"].flatten(1)] if "vector" in parts else []
        return torch.cat([foreground.flatten(1), code, panel.sub_(_DIM).div_(_PANEL_UNIT), *vector], dim=1)
