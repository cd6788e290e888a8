"""`Bonus: foreground`: counts of what stands where, for games whose screens stand still.

A count of whole frames multiplies the places of all that moves, so it pays for dancing with an enemy. Counts
of single features only add them, as the atoms of Iterated Width do (Lipovetzky, Ramirez and Geffner, 2015).
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rnd.bonus.base import Bonus, Transitions
from rnd.networks.foreground import SHADE_BOUNDS, TILES, UNCHANGED, Scenes
from rnd.spec import Spec


class ForegroundBonus(Bonus):
    """r = 1 / N(f), for the rarest feature f of s' that is new to the episode. Without any, r = 0.

    A feature is a tile of a scene, and how much darker or lighter than its background it is. N(f) counts the
    episodes that have shown it. An episode's first frame, which no action led to, counts for nothing.

    Args:
        scenes: the most that are told apart.
    """

    environment_state = ("shown",)

    def __init__(self, spec: Spec, scenes: int = 64) -> None:
        super().__init__()
        self.scenes = Scenes(spec, scenes, damps=False)
        rows, width = self.scenes.rows, spec.shapes["image"][2]
        self._tile = [math.ceil(side / TILES) for side in (rows, width)]
        tiles = math.ceil(rows / self._tile[0]) * math.ceil(width / self._tile[1])
        self.shown = torch.zeros(spec.num_envs, scenes, tiles, dtype=torch.uint8)  # a bit for each shade
        self.counts = torch.zeros(scenes, tiles, len(SHADE_BOUNDS) + 1, dtype=torch.int64)

    def rewards(self, transitions: Transitions) -> Tensor:
        codes = transitions.to_host(transitions.map(self._encode, threads=True)).numpy()
        scenes, shades = codes[..., 0].astype(int), codes[..., 1:].astype(np.uint8)
        starts = transitions.to_host(transitions.episode_starts).numpy()
        resets = transitions.to_host(transitions.resets).numpy()
        bits = (1 << shades) * ((shades != UNCHANGED) & ~resets[..., None])  # [T, N, tiles], as in `shown`
        shown, counts, rewards = self.shown.numpy(), self.counts.numpy(), np.zeros(starts.shape, np.float32)
        for step, start in enumerate(starts):
            shown[start] = 0
            places = np.arange(len(start)), scenes[step]  # each environment's row of `shown` for its scene
            envs, tiles = np.nonzero(bits[step] & ~shown[places])  # the features that are new to an episode
            shown[places] |= bits[step]
            features = scenes[step, envs], tiles, shades[step, envs, tiles]
            np.add.at(counts, features, 1)
            np.maximum.at(rewards[step], envs, 1 / counts[features])
        return torch.from_numpy(rewards)

    def _encode(self, batch: Transitions) -> Tensor:
        """[B, 1 + tiles] float32: the scene of each next frame, and then each tile's shade."""
        images = batch.next_observations["image"][:, :, : self.scenes.rows].float()
        scenes = self.scenes.nearest(images.flatten(1))
        differences = (images - self.scenes.backgrounds[scenes].view_as(images)).mean(1, keepdim=True)
        tiles = functional.avg_pool2d(differences, self._tile, ceil_mode=True).flatten(1)
        shades = torch.stack([tiles >= bound for bound in SHADE_BOUNDS]).sum(0, dtype=torch.float32)
        return torch.cat([scenes.unsqueeze(1).float(), shades], dim=1)

    def get_extra_state(self) -> Tensor:
        return self.counts

    def set_extra_state(self, state: Tensor) -> None:
        self.counts.copy_(state)
