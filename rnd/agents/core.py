"""What every agent is built on: its networks, their normalisers and their optimiser."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from rnd.bonus import RNDBonus
from rnd.device_rollout import DeviceRollout
from rnd.engine import Engine
from rnd.networks.trunk import Trunk
from rnd.normalisers import RewardScaler, pool_statistics
from rnd.optimisers import build_optimiser
from rnd.rollout import Rollout

SCALED_REWARD_LIMIT = 10.0  # the first reward of a sparse task is many standard deviations large
_BONUS_METRICS = ("loss/predictor", "loss/value_int", "value/explained_variance_int", "value/mean_int")
Network = TypeVar("Network", bound=Trunk)


@dataclass(frozen=True)
class CoreSettings:
    """The settings of the same names in docs/settings.md, with `auto` decided."""

    ext_reward_discount: float
    int_reward_discount: float
    ext_coeff: float
    int_coeff: float
    bonus_limit: float | None
    clip_rewards: bool
    scale_rewards: bool
    bootstrap_time_limit: bool
    optimizer: str
    optimizer_epsilon: float
    clip_grad_norm: float | None
    rnd_update_proportion: float


class Schedule(NamedTuple):
    """What may change from one update to the next."""

    learning_rate: float
    int_coeff: float
    spent: float = 0.0  # the share of the budget

    def metrics(self) -> dict[str, float]:
        return {"learning_rate": self.learning_rate, "int_coeff": self.int_coeff}


class Novelty(NamedTuple):
    """Of the frame after each step of a rollout."""

    bonuses: Tensor  # [T, N] on the host, scaled
    features: Tensor  # [T N, features] on the device: the target network's
    metrics: dict[str, float]


class Core(Generic[Network]):
    def __init__(
        self, policy: Network, bonus: RNDBonus | None, settings: CoreSettings, engine: Engine
    ) -> None:
        self.policy, self.bonus, self.settings, self.engine = policy, bonus, settings, engine
        self.reward_scaler = RewardScaler(settings.ext_reward_discount)
        self.modules = nn.ModuleDict({"policy": policy, "reward_scaler": self.reward_scaler})
        if bonus is not None:
            self.modules["bonus"] = bonus
        self.modules.to(engine.device)
        pool_statistics(self.modules, engine.peers)
        self.parameters = [each for each in self.modules.parameters() if each.requires_grad]
        self.frozen_parameters = [each for each in self.modules.parameters() if not each.requires_grad]
        # A seed's first weights vary with the number of threads.
        engine.peers.follow(list(self.modules.parameters()))
        self.optimiser = build_optimiser(
            self.parameters, settings.optimizer, settings.optimizer_epsilon, engine.fused_adam
        )
        self._copies: list[str] = []

    @property
    def streams_in_use(self) -> tuple[bool, bool]:
        """Whether the extrinsic and the intrinsic stream count.

        One without weight must not shape the shared layers through its value loss either.
        """
        return bool(self.settings.ext_coeff), bool(self.settings.int_coeff and self.bonus is not None)

    def add_copy(self, name: str) -> Network:
        """A copy of the policy that is saved with the rest, and that the optimiser leaves alone."""
        self.modules[name] = twin = copy.deepcopy(self.policy)
        self._copies.append(name)
        return twin

    def warm_up(self, rollout: Rollout, steps: int) -> None:
        """Learn the observations' statistics from the first `steps` steps of random play."""
        self.policy.update_statistics(rollout.next_frames(steps))
        if self.bonus is not None:
            self.bonus.update_statistics(rollout.next_frames(steps))
        for name in self._copies:
            self.modules[name].load_state_dict(self.policy.state_dict())

    def novelty(self, rollout: Rollout, on_device: DeviceRollout) -> Novelty:
        """Score a fresh rollout, and learn from it the statistics of the bonus's input and of its scale."""
        if self.bonus is None:
            return Novelty(torch.zeros_like(rollout.rewards), torch.zeros(0), {})
        self.bonus.update_statistics(rollout.next_frames())
        raw, features = on_device.score_all(self.bonus)
        raw = self.engine.peers.join(raw)
        limit = self.settings.bonus_limit
        # Past the check of `scale`: a NaN should reach the metrics, where the learner explains it.
        scaled = self.bonus.scaler(raw.clamp(max=limit * raw.median()) if limit else raw)
        metrics = {"bonus/raw": raw.mean().item(), "bonus/scaled": scaled.mean().item()}
        return Novelty(self.engine.peers.own(scaled), features, metrics)

    def game_rewards(self, rollout: Rollout) -> Tensor:
        """A fresh rollout's rewards as they are learned from, [T, N]. Their scale learns from it first."""
        if self.settings.scale_rewards:
            join = self.engine.peers.join
            self.reward_scaler(join(self._clip(rollout.rewards)), join(rollout.ends))
        return self.as_learned(rollout.rewards)

    def as_learned(self, rewards: Tensor) -> Tensor:
        """The game's rewards, clipped and scaled as the settings ask."""
        if not self.settings.scale_rewards:
            return self._clip(rewards)
        return self.reward_scaler.divide(self._clip(rewards)).clamp(-SCALED_REWARD_LIMIT, SCALED_REWARD_LIMIT)

    def predictor_share(self, samples: Tensor, generator: torch.Generator) -> Tensor:
        """The random `RNDUpdateProportion` of `samples` that the predictor trains on, on the device."""
        count = max(1, round(self.settings.rnd_update_proportion * samples.numel()))
        chosen = torch.randperm(samples.numel(), generator=generator)[:count]
        return samples.flatten()[chosen].to(self.engine.device)

    def set_predictor_gradients(
        self,
        frames: Callable[[Tensor], dict[str, Tensor]],
        features: Tensor,
        share: Tensor,
        weight: float = 1,
    ) -> Tensor:
        """Of `weight` times the predictor's mean error on the samples in `share`. Returns that error."""
        if (bonus := self.bonus) is None:
            return torch.zeros((), device=self.engine.device)

        def loss(piece: Tensor) -> Tensor:
            return bonus.loss(frames(piece), features[piece]) * (piece.numel() / share.numel())

        return self.engine.set_gradients(bonus.predictor, loss, weight, share.unsqueeze(0))

    def step(self, learning_rate: float) -> Tensor:
        """Apply the gradients, averaged over the peers. Returns their norm before clipping."""
        gradients = [each.grad for each in self.parameters if each.grad is not None]
        self.engine.peers.average(gradients)
        norm = nn.utils.get_total_norm(gradients)
        if self.settings.clip_grad_norm:
            nn.utils.clip_grads_with_norm_(self.parameters, self.settings.clip_grad_norm, norm)
        self.optimiser.param_groups[0]["lr"] = learning_rate
        self.optimiser.step()
        return norm

    def report(self, names: tuple[str, ...], means: Tensor) -> dict[str, float]:
        """Read `means` back as metrics, averaged over the peers."""
        on_host = means.cpu()
        self.engine.peers.average([on_host])
        return dict(zip(names, on_host.tolist(), strict=True))

    def without_unused(self, metrics: dict[str, float]) -> dict[str, float]:
        """Without a bonus, `metrics` less those of the predictor and the intrinsic stream."""
        unused = () if self.bonus is not None else _BONUS_METRICS
        return {name: value for name, value in metrics.items() if name not in unused}

    def state_dict(self) -> dict[str, Any]:
        # Of the optimiser only the moments: its options depend on the device and the version of torch.
        state = {name: dict(module.state_dict()) for name, module in self.modules.items()}
        return {**state, "optimiser": self.optimiser.state_dict()["state"]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = dict.fromkeys(self._copies, state["policy"]) | state  # a run with other settings had none
        for name, module in self.modules.items():
            module.load_state_dict(state[name])
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state["optimiser"]})

    def _clip(self, rewards: Tensor) -> Tensor:
        return rewards.clamp(-1, 1) if self.settings.clip_rewards else rewards
