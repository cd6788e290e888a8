"""A run's environment as a `gymnasium.Env`, for a user's own loop."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from rnd.environments.atari_env import AtariEnv
from rnd.environments.atari_ids import find_rom
from rnd.environments.contract import EnvSettings
from rnd.environments.making import make_gymnasium


def make_as_trained(settings: EnvSettings, render_mode: str | None = None) -> gymnasium.Env:
    """The environment with the run's time limit."""
    if rom := find_rom(settings.env_name):
        env: gymnasium.Env = Atari(AtariEnv(rom, settings), render_mode)
    else:
        env = make_gymnasium(settings, render_mode)
    return gymnasium.wrappers.TimeLimit(env, settings.max_steps_per_episode)


class Atari(gymnasium.Env):
    """An observation is one gray frame, [H, W] uint8. Frame skip and sticky actions are the run's."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 15}  # type: ignore[misc]

    def __init__(self, game: AtariEnv, render_mode: str | None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"an Atari game's render_mode is rgb_array or None, not {render_mode!r}")
        self._game, self.render_mode = game, render_mode
        self.observation_space = spaces.Box(0, 255, game.spec.shapes["image"][1:], np.uint8)
        self.action_space = spaces.Discrete(game.spec.actions)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self._game.reset(int(self.np_random.integers(2**31)))["image"][0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if action not in self.action_space:
            raise ValueError(f"the action {action!r} is not in {self.action_space}")
        step = self._game.step(int(action))
        info = {"room": step.position.area} if step.position else {}
        return step.frame["image"][0], float(step.reward), step.terminated, False, info

    def render(self) -> Any:
        return self._game.render() if self.render_mode else None
