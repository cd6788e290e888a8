"""What PPO and A2C share: GAE on the extrinsic and the intrinsic stream, and minibatches of its results."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from rnd.agents.extrinsic import ExtrinsicSettings
from rnd.agents.train_state import OptimizerSettings
from rnd.bonus.intrinsic import IntrinsicSettings
from rnd.execution.device_rollout import DeviceRollout
from rnd.networks.policy import Policy
from rnd.peers import Peers
from rnd.returns import explained_variance, generalized_advantages
from rnd.rollout import Rollout


@dataclass(frozen=True)
class ActorCriticSettings(OptimizerSettings, ExtrinsicSettings, IntrinsicSettings):
    """The settings of the same names in docs/settings.md. Without a bonus, `int_coeff` is 0."""

    ext_coeff: float
    int_coeff: float
    bootstrap_time_limit: bool
    normalize_advantages: bool
    ppo_adv_lambda: float
    ppo_entropy_coeff: float
    value_coeff: float
    self_imitation: float

    # A stream without weight must not shape the shared layers through its value loss either.
    @property
    def ext_value_coeff(self) -> float:
        return self.value_coeff if self.ext_coeff else 0.0

    @property
    def int_value_coeff(self) -> float:
        return self.value_coeff if self.int_coeff else 0.0


class Targets(NamedTuple):
    advantages: Tensor  # [T, N]: of both streams together
    returns: Tensor  # [T, N, 2]: each stream's value targets
    metrics: dict[str, float]


def two_stream_gae(
    rollout: Rollout, extrinsic: Tensor, intrinsic: Tensor, settings: ActorCriticSettings, peers: Peers
) -> Targets:
    """A = ExtCoeff A_ext + IntCoeff A_int, from each stream's rewards, [T, N], on the host.

    The intrinsic return is non-episodic.
    """
    values, gamma = rollout.values, settings.ext_reward_discount
    gae_lambda = rollout.padding.cut(settings.ppo_adv_lambda)

    def pooled(block: Tensor) -> Tensor:
        return peers.join(rollout.padding.drop(block))

    if settings.bootstrap_time_limit:
        extrinsic = extrinsic + gamma * rollout.final_values.where(rollout.truncated, 0)
    ext_gae = generalized_advantages(extrinsic, values[..., 0], gamma, gae_lambda, rollout.ends)
    int_gae = generalized_advantages(intrinsic, values[..., 1], settings.int_reward_discount, gae_lambda)
    advantages = settings.ext_coeff * ext_gae
    if settings.int_coeff:
        advantages += settings.int_coeff * int_gae
    if settings.normalize_advantages:
        everyone = pooled(advantages)
        advantages = (advantages - everyone.mean()) / (everyone.std(correction=0) + 1e-8)
    returns = torch.stack([ext_gae, int_gae], dim=-1) + values[:-1]
    explained = map(explained_variance, pooled(values[:-1]).unbind(-1), pooled(returns).unbind(-1))
    names = ("value/explained_variance_ext", "value/explained_variance_int")
    return Targets(advantages, returns, dict(zip(names, explained, strict=True)))


class Minibatch(NamedTuple):
    """B sequences of L steps, on the device. L is 1 unless the policy is recurrent.

    Only the inputs hold padding. Where the rollout has some, the rest is [1, played steps, ...].
    """

    inputs: tuple[
        dict[str, Tensor], Tensor, Tensor
    ]  # the policy's: frame stacks, episode starts, hidden state
    actions: Tensor  # [L, B, *action shape]
    old_log_probs: Tensor  # [L, B]
    advantages: Tensor  # [L, B]
    returns: Tensor  # [L, B, 2]: extrinsic, intrinsic
    drop_padding: Callable[[Tensor], Tensor]

    def predict(self, policy: Policy) -> tuple[Tensor, Tensor]:
        """The parameters of the action distribution, and the values, at the played steps."""
        pi, values, _ = policy(*self.inputs)
        return self.drop_padding(pi), self.drop_padding(values)


class Dataset:
    """A rollout and its targets on the device. Indexing it with samples, [L, B], gathers a Minibatch."""

    def __init__(
        self, rollout: DeviceRollout, log_probs: Tensor, advantages: Tensor, returns: Tensor
    ) -> None:
        self._rollout = rollout
        blocks = {"log probs": log_probs, "advantages": advantages, "returns": returns}
        self._columns = [rollout.place(name, block.flatten(0, 1)) for name, block in blocks.items()]

    def __getitem__(self, samples: Tensor) -> Minibatch:
        drop_padding = partial(self._rollout.host.padding.drop_at, samples)
        played = drop_padding(samples)
        actions, log_probs, advantages, returns = (
            column[played] for column in (self._rollout.actions, *self._columns)
        )
        return Minibatch(self._rollout.inputs(samples), actions, log_probs, advantages, returns, drop_padding)
