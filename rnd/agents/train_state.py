"""What an agent trains and checkpoints: its modules and their optimizer."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress, count
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from rnd.agents.optimizer import Optimizer
from rnd.execution.executor import Executor
from rnd.networks.trunk import Trunk
from rnd.weights import weights_of

Network = TypeVar("Network", bound=Trunk)
Settings = TypeVar("Settings", bound=Any)


@dataclass(frozen=True)
class OptimizerSettings:
    """The settings of the same names in docs/settings.md."""

    optimizer: str
    optimizer_epsilon: float
    clip_grad_norm: float | None


class Schedule(NamedTuple):
    """What may change from one update to the next."""

    learning_rate: float
    int_coeff: float
    spent: float = 0.0  # the fraction of the budget
    discount: float | None = None  # of extrinsic rewards, where it anneals

    def applied_to(self, settings: Settings) -> Settings:
        """An agent's settings during this update. Without a bonus, `int_coeff` stays 0."""
        if self.discount is not None:
            settings = replace(settings, ext_reward_discount=self.discount)
        return replace(settings, int_coeff=self.int_coeff) if settings.int_coeff else settings

    def metrics(self) -> dict[str, float]:
        return {"learning_rate": self.learning_rate, "int_coeff": self.int_coeff}


class TrainState(Generic[Network]):
    """One optimizer trains every parameter of the policy and of the `others` that requires a gradient."""

    def __init__(
        self,
        policy: Network,
        others: Mapping[str, nn.Module],
        settings: OptimizerSettings,
        executor: Executor,
    ) -> None:
        self.policy, self._settings, self._peers = policy, settings, executor.peers
        self._executor = executor
        self.modules = nn.ModuleDict({"policy": policy, **others}).to(executor.device)
        policy.pool_statistics(executor.peers)
        executor.peers.follow(weights_of(self.modules))  # a seed's initial weights vary with the threads
        self.parameters = [parameter for parameter in self.modules.parameters() if parameter.requires_grad]
        self._trained = [parameter.requires_grad for parameter in self.modules.parameters()]
        self.optimizer = Optimizer(
            self.parameters, settings.optimizer, settings.optimizer_epsilon, executor.fused_adam
        )
        self._by_module = [own for module in self.modules.values() if (own := list(module.parameters()))]
        self._copies: list[str] = []

    def add_copy(self, name: str) -> Network:
        """A copy of the policy, such as a target network, that is checkpointed and not optimized."""
        self.modules[name] = twin = copy.deepcopy(self.policy)
        self._copies.append(name)
        return twin

    def warm_up(self, frames: Mapping[str, Tensor]) -> None:
        """Start the observation statistics of the policy and its copies from frames of random play."""
        self.policy.update_statistics(frames)
        self.renew_copies()

    def init_from(self, weights: Mapping[str, Any]) -> None:
        """Take those networks and normalizers that `weights` has, and leave the optimizer fresh."""
        for name in weights.keys() & self.modules.keys():
            self.modules[name].load_state_dict(weights[name])
        self.renew_copies()

    def renew_copies(self) -> None:
        for name in self._copies:
            self.modules[name].load_state_dict(self.policy.state_dict())

    def place_learning_rate(self, rate: float) -> Tensor | float:
        """A CUDA graph would freeze a number, so fused Adam reads it from a buffer on the device."""
        if self._executor.device.type == "cpu" or not self.optimizer.is_fused:
            return rate
        return self._executor.refill("learning rate", torch.tensor(rate))

    def step(self, learning_rate: Tensor | float, clip_apart: bool = False) -> dict[str, Tensor]:
        """Average the gradients over the peers, clip them, apply them and clear them. Returns their norm.

        With `clip_apart`, each module is clipped alone, so a bonus without weight cannot slow the policy.
        """
        if self._peers.count > 1:  # a parameter may be unused on some peers only
            for parameter in self.parameters:
                parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        self._peers.average(gradients)
        norm = nn.utils.get_total_norm(gradients)
        if (limit := self._settings.clip_grad_norm) and clip_apart and len(self._by_module) > 1:
            for own in self._by_module:
                nn.utils.clip_grad_norm_(own, limit)
        elif limit:
            nn.utils.clip_grads_with_norm_(self.parameters, limit, norm)
        self.optimizer.step(learning_rate)
        return {"gradient_norm": norm}

    def state_dict(self) -> dict[str, Any]:
        state = {name: dict(module.state_dict()) for name, module in self.modules.items()}
        return {**state, "optimizer": self.optimizer.state, "trained": self._trained}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = dict.fromkeys(self._copies, state["policy"]) | state  # a run with other settings had none
        for name, module in self.modules.items():
            module.load_state_dict(state[name])
        # Moments are numbered among the trained parameters, and a layer may have been frozen since.
        then, now = (list(compress(count(), flags)) for flags in (state["trained"], self._trained))
        moments = {
            now.index(then[number]): own for number, own in state["optimizer"].items() if then[number] in now
        }
        self.optimizer.load(moments)
        self.modules.zero_grad()  # of an update that was abandoned
