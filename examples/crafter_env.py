"""Crafter (Hafner, 2022) as a Gymnasium environment. After `pip install crafter numba`:

    rnd train --preset pixels --env-name examples.crafter_env:Crafter

Each achievement's mean in the logs, `info/achievements/<name>`, is then its success rate.
"""

from typing import Any

import crafter
import gymnasium
import numpy as np

# It draws creatures from sets, whose order would follow memory addresses, and not the seed.
crafter.objects.Object.__hash__ = lambda self: 0


class Crafter(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (64, 64, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(len(crafter.constants.actions))

    def __init__(self) -> None:
        self._game = crafter.Env()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        # Its reset takes no seed, and makes the world from these two.
        self._game._seed, self._game._episode = int(self.np_random.integers(2**31)), 0
        return self._game.reset(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        image, reward, done, info = self._game.step(action)
        has_died = info["discount"] == 0
        achievements = {name: count > 0 for name, count in info["achievements"].items()}
        return image, reward, has_died, done and not has_died, {"achievements": achievements}
