"""The memory that all the workers of A3C read and write, with no lock."""

from typing import Any

import torch
from torch import Tensor

from rnd.agents.optimizer import MOMENTS
from rnd.agents.train_state import TrainState
from rnd.util.config.schema import Config
from rnd.util.shared import Layout, SharedArrays
from rnd.weights import flatten, unflatten


def shared_layout(config: Config, trained: int, policy: int) -> Layout:
    """For `trained` weights in all, of which `policy` are the policy's."""
    optimizers = 1 if config.share_optimizer else config.num_workers
    return {
        "weights": ((trained,), "float32"),
        "target": ((policy if config.target_every_steps else 0,), "float32"),
        "target_copied_at": ((1,), "int64"),
        # The step counter. Each worker adds to its own part, so that no step is lost.
        "agent_steps": ((config.num_workers,), "int64"),
        "step": ((optimizers,), "float32"),
        **dict.fromkeys(MOMENTS[config.optimizer], ((optimizers, trained), "float32")),
    }


class SharedParameters:
    def __init__(self, config: Config, train_state: TrainState) -> None:
        self._state_names = ("step", *MOMENTS[config.optimizer])
        self._target_steps = config.target_every_steps
        trained = sum(parameter.numel() for parameter in train_state.parameters)
        policy = sum(
            parameter.numel() for parameter in train_state.policy.parameters() if parameter.requires_grad
        )
        self._arrays = SharedArrays(shared_layout(config, trained, policy))

    def __getitem__(self, name: str) -> Tensor:
        return torch.from_numpy(self._arrays[name])

    @property
    def agent_steps(self) -> int:
        return int(self._arrays["agent_steps"].sum())

    def count_steps(self, worker: int, steps: int) -> None:
        """The worker that finds the target due refreshes it. Two may do so at once, to no harm."""
        self._arrays["agent_steps"][worker] += steps
        if self._target_steps and self.agent_steps - self["target_copied_at"].item() >= self._target_steps:
            self._copy_target()

    def optimizer_state(self, worker: int) -> dict[str, Tensor]:
        return {name: self[name][worker % len(self["step"])] for name in self._state_names}

    def start_from(self, train_state: TrainState, agent_steps: int, state: dict[str, Any] | None) -> None:
        """`state` is from `state_dict`. Parts of it that other settings have left unfit begin afresh."""
        self["weights"].copy_(flatten(train_state.parameters))
        self["agent_steps"][0] = agent_steps
        self._copy_target()
        for names in (self._state_names, ("target", "target_copied_at")):
            if state and all(name in state and state[name].shape == self[name].shape for name in names):
                for name in names:
                    self[name].copy_(state[name])

    def write_weights(self, train_state: TrainState) -> None:
        unflatten(self["weights"], train_state.parameters)

    def state_dict(self) -> dict[str, Tensor]:
        """The weights aside, which a TrainState holds. The workers must be idle."""
        return {name: self[name].clone() for name in (*self._state_names, "target", "target_copied_at")}

    def _copy_target(self) -> None:
        self["target_copied_at"][0] = self.agent_steps
        self["target"].copy_(self["weights"][: len(self["target"])])  # the policy's come first
