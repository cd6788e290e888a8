"""A run's PettingZoo environment, for a user's own loop. Importing this module needs PettingZoo."""

from collections.abc import Callable, Mapping
from typing import Any

from pettingzoo.utils import BaseParallelWrapper


class AsTrained(BaseParallelWrapper):
    """It adds the run's time limit, and its `agents` are those that training counts as present.

    After each reset and step, it gives `on_change` them, the infos, and whether it was a reset.
    """

    def __init__(
        self, env: Any, max_steps: int, on_change: Callable[[list[Any], Mapping, bool], None]
    ) -> None:
        super().__init__(env)
        self._max_steps, self._steps, self._on_change = max_steps, 0, on_change
        self.agents: list[Any] = []

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.env.reset(seed=seed, **{"options": options} if options else {})
        self._steps, self.agents = 0, [agent for agent in self.env.agents if agent in observations]
        self._on_change(self.agents, infos, True)
        return observations, infos

    def step(self, actions: Mapping[Any, Any]) -> Any:
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        self._steps += 1
        if self._steps >= self._max_steps:
            truncations = {**truncations, **dict.fromkeys(self.env.agents, True)}
        self.agents = [
            agent
            for agent in self.env.agents
            if agent in observations and not (terminations.get(agent) or truncations.get(agent))
        ]
        self._on_change(self.agents, infos, False)
        return observations, rewards, terminations, truncations, infos
