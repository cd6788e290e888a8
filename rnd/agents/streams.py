"""The extrinsic and the intrinsic stream of an actor-critic: their advantages and their value targets."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from rnd.agents.core import Core
from rnd.returns import explained_variance, generalised_advantages
from rnd.rollout import Rollout

LOSS_TERMS = ("loss/policy", "loss/value_ext", "loss/value_int", "policy/entropy")


@dataclass(frozen=True)
class ActorCriticSettings:
    """The settings of the same names in docs/settings.md."""

    normalize_advantages: bool
    ppo_adv_lambda: float
    ppo_entropy_coeff: float
    value_coeff: float


class Estimates(NamedTuple):
    advantages: Tensor  # [T, N]: of both streams together
    returns: Tensor  # [T, N, 2]: each stream's value targets
    metrics: dict[str, float]


class Streams:
    def __init__(self, core: Core, settings: ActorCriticSettings) -> None:
        self._core, self._settings = core, settings
        values = (settings.value_coeff * counts for counts in core.streams_in_use)
        self.loss_weights = (1.0, *values, -settings.ppo_entropy_coeff)  # of LOSS_TERMS

    def estimate(self, rollout: Rollout, values: Tensor, bonuses: Tensor, int_coeff: float) -> Estimates:
        """From `values`, [T + 1, N, 2], and scaled `bonuses`, [T, N]. Everything is on the host."""
        core, decay, join = self._core, self._settings.ppo_adv_lambda, self._core.engine.peers.join
        ext_discount, int_discount = core.settings.ext_reward_discount, core.settings.int_reward_discount
        rewards = core.game_rewards(rollout)
        if core.settings.bootstrap_time_limit:
            rewards = rewards + ext_discount * rollout.final_values.where(rollout.truncated, 0)
        ext = generalised_advantages(rewards, values[..., 0], ext_discount, decay, rollout.ends)
        intrinsic = generalised_advantages(bonuses, values[..., 1], int_discount, decay)
        combined = core.settings.ext_coeff * ext
        if core.bonus is not None:
            combined += int_coeff * intrinsic
        if self._settings.normalize_advantages:
            everyone = join(combined)
            combined = (combined - everyone.mean()) / (everyone.std(correction=0) + 1e-8)
        returns = torch.stack([ext, intrinsic], dim=-1) + values[:-1]
        explained = map(explained_variance, join(values[:-1]).unbind(-1), join(returns).unbind(-1))
        names = ("value/explained_variance_ext", "value/explained_variance_int")
        return Estimates(combined, returns, dict(zip(names, explained, strict=True)))
