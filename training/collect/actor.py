"""Batched inference on a rollout slot: what every algorithm's actor offers, and what they share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from rnd.environments.contract import EnvSpec
from rnd.networks.distributions import Categorical, Distribution, Gaussian, MultiCategorical
from rnd.networks.layers import share_patches
from rnd.training.collect.states import DeviceStacks, States
from rnd.util.config.schema import Config
from rnd.util.devices import Device, explaining_out_of_memory
from rnd.util.shared import SharedArrays
from rnd.weights import unflatten, weights_of

_PATCH_GROUP = 32  # environments: fewer would share too few patches


def build_distribution(spec: EnvSpec) -> Distribution:
    if spec.continuous:
        return Gaussian(spec.actions)
    return (
        MultiCategorical(spec.components, spec.masked)
        if spec.components
        else Categorical(spec.actions, spec.masked)
    )


def random_actions(spec: EnvSpec, draws: Tensor, vectors: Tensor | None = None) -> Tensor:
    """Those of a policy whose outputs are all 0, at uniform `draws`. `vectors` end with the masks, if any."""
    distribution, leading = build_distribution(spec), draws.shape[: draws.dim() - len(spec.action_shape)]
    mask = None if vectors is None else vectors[..., -spec.actions :] > 0
    return distribution.sample(distribution(torch.zeros(*leading, spec.actions), mask).detach(), draws)


class Actor(Protocol):
    """It chooses actions for the environments that are `ready`, [N] bool, each at its own of `steps`, [N].

    Timing decides who is ready, so it must decide no bit of a result. The network therefore always runs on
    the whole batch, where an environment keeps its row, and no row touches another. Shared patches are the
    exception: they run on fixed groups of `group` neighbors, which must be ready together.
    """

    group: int

    def load(self, weights: Tensor) -> None: ...

    def act(self, slot: int, steps: np.ndarray, ready: np.ndarray) -> None:
        """Value the states, and unless they are the rollout's last, choose their actions."""

    def value_final_frames(self, slot: int, steps: np.ndarray, truncated: np.ndarray) -> None:
        """Value the states at which `steps` truncated episodes. Their frames are in the side buffer."""


class LocalActor:
    """An Actor with its network on a device of this process. An algorithm adds `_act`.

    Args:
        envs: which of the run's environments the slots hold.
        evaluating: play as `rnd eval` does, without the exploration that only training needs.
    """

    def __init__(
        self,
        network: Any,
        slots: Sequence[SharedArrays],
        device: Device,
        config: Config,
        envs: range,
        evaluating: bool = False,
    ) -> None:
        self.network, self._device, self._config = network.to(device.torch), device, config
        self._envs, self._evaluating, self.greedy = envs, evaluating, evaluating and config.eval_greedy
        self._slots, self.group = slots, 1
        self._stacks = States.stacks if device.is_cpu else DeviceStacks(device).at
        self._forward: Callable[..., Sequence[Tensor]] = network
        if config.compile_actor:  # on a GPU, this mode replays all the kernels as one CUDA graph
            self._forward = torch.compile(network, mode="reduce-overhead", fullgraph=True, dynamic=False)
        elif device.is_cpu and device.is_ours and share_patches(network):
            self.group = _PATCH_GROUP

    def load(self, weights: Tensor) -> None:
        unflatten(weights, weights_of(self.network))
        self._device.run_pending()

    def act(self, slot: int, steps: np.ndarray, ready: np.ndarray) -> None:
        for states in self._batches(slot, steps, ready):
            self._act(states)

    def value_final_frames(self, slot: int, steps: np.ndarray, truncated: np.ndarray) -> None:
        """Only an actor with a critic values them. A replay buffer keeps them for the learner."""

    def _act(self, states: States) -> None:
        raise NotImplementedError

    def _batches(self, slot: int, steps: np.ndarray, ready: np.ndarray) -> Iterator[States]:
        size = len(steps) if self.group == 1 else self.group
        for first in range(0, len(steps), size):
            if ready[first : first + size].any():
                yield States(self._slots[slot], range(len(steps))[first : first + size], steps, ready)

    @explaining_out_of_memory("Lower NumWorkers, or act elsewhere with --run-device cpu")
    def _infer(
        self, stacks: dict[str, Tensor], starts: Tensor, hidden_state: Tensor, *more: Tensor
    ) -> list[Tensor]:
        """The network's outputs on the host, the hidden state last. All are [N, ...], with no time axis."""
        upload = self._device.upload
        inputs = {name: upload(part).unsqueeze(0) for name, part in stacks.items()}
        starts, *rest = (upload(tensor.unsqueeze(0)) for tensor in (starts, *more))
        with torch.inference_mode() if self._device.is_cpu else torch.no_grad():  # XLA lacks the cheaper one
            *outputs, hidden_state = self._forward(inputs, starts, upload(hidden_state), *rest)
        outputs = [*(output[0] for output in outputs), hidden_state]
        if self._device.is_cpu:
            return outputs
        rows = [output.flatten(1) for output in outputs]
        on_host = torch.cat(rows, dim=1).cpu().split([row.shape[1] for row in rows], dim=1)  # one read-back
        return [part.reshape(output.shape) for part, output in zip(on_host, outputs, strict=True)]
