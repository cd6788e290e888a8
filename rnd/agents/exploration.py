"""How much a Q-learner explores as its run goes on: by epsilon, or by sigma (Xi and Sukthankar, 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor

COEFF_STEP, COEFF_INTERVAL_STEPS = 0.01, 2500  # how far sigma's weight moves, and how often


@dataclass(frozen=True)
class ExplorationSettings:
    """The settings of the same names in docs/settings.md."""

    exploration: str
    replay_start_steps: int
    epsilon_start: float
    epsilon_end: float
    epsilon_steps: int
    sigma_coeff: float
    non_greedy_share: float | None


class Exploration:
    def __init__(self, settings: ExplorationSettings) -> None:
        self._settings = settings
        self._state = {"agent_steps": 0, "coeff": settings.sigma_coeff, "counted": 0, "non_greedy": 0}

    @property
    def agent_steps(self) -> float:
        return self._state["agent_steps"]

    @property
    def epsilon(self) -> float:
        settings, steps = self._settings, self.agent_steps - self._settings.replay_start_steps
        if steps < 0:
            return 1.0
        if settings.exploration != "epsilon":
            return 0.0
        spent = min(1.0, steps / settings.epsilon_steps)
        return (1 - spent) * settings.epsilon_start + spent * settings.epsilon_end

    @property
    def sigma_coeff(self) -> float:
        if self._settings.exploration == "epsilon":
            return 0.0
        return self._state["coeff"] if self._settings.non_greedy_share else self._settings.sigma_coeff

    def count(self, steps: int, non_greedy: int) -> None:
        """Take in a rollout. Sigma's weight moves toward the target fraction of non-greedy actions."""
        state, target, was_random = self._state, self._settings.non_greedy_share, self.epsilon == 1
        state["agent_steps"] += steps
        if not target or was_random:
            return
        state["counted"] += steps
        state["non_greedy"] += non_greedy
        if moves := state["counted"] // COEFF_INTERVAL_STEPS:
            fraction = state["non_greedy"] / state["counted"]
            direction = (fraction < target) - (fraction > target)
            state["coeff"] = max(COEFF_STEP, state["coeff"] + direction * moves * COEFF_STEP)
            state["counted"] %= COEFF_INTERVAL_STEPS
            state["non_greedy"] = fraction * state["counted"]

    def state_dict(self) -> dict[str, float]:
        return dict(self._state)

    def load_state_dict(self, state: dict[str, float]) -> None:
        self._state = dict(state)


def ladder(envs: range, count: int, height: float) -> Tensor:
    """The power of epsilon that each of `envs` explores with: 1 + height i / (count - 1) (Horgan et al.)."""
    return 1 + height * torch.arange(envs.start, envs.stop) / max(1, count - 1)
