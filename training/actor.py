"""Batched inference on a rollout slot: what every algorithm's actor offers, and what they share."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from rnd.networks.layers import share_patches
from rnd.rollout import Rollout, gather, stack_indices
from rnd.weights import unflatten, weights_of
from training.buffers import as_rollout
from util.config.schema import Config
from util.devices import Device, explaining_out_of_memory
from util.shared import SharedArrays


class Actor(Protocol):
    """It keeps no state but its weights, and always runs the whole batch, so that shapes never vary."""

    def load(self, weights: Tensor) -> None: ...

    def act(self, slot: int, step: int) -> None:
        """Value state `step`, and unless it is the rollout's last, choose its actions."""

    def value_final_frames(self, slot: int, step: int) -> None:
        """Value the states at which step `step` truncated episodes. Their frames are in the side buffer."""


class LocalActor:
    """An Actor with its network on a device of this process. An algorithm adds `act`.

    Args:
        envs: which of the run's environments the slots hold.
        evaluating: play as `rnd eval` does, without the exploration that only training needs.
    """

    # The arrays whose last row it needs again as the next rollout's first.
    carried: ClassVar[tuple[str, ...]] = ("hidden_states",)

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
        self._rollouts = [as_rollout(slot) for slot in slots]
        self._slots = [{name: torch.from_numpy(slot[name]) for name in slot} for slot in slots]
        self._forward: Callable[..., Sequence[Tensor]] = network
        if config.compile_actor:  # on a GPU, this mode replays all the kernels as one CUDA graph
            self._forward = torch.compile(network, mode="reduce-overhead", fullgraph=True, dynamic=False)
        elif device.is_cpu and device.is_ours:
            share_patches(network)

    def load(self, weights: Tensor) -> None:
        unflatten(weights, weights_of(self.network))
        self._device.run_pending()

    def act(self, slot: int, step: int) -> None:
        raise NotImplementedError

    def value_final_frames(self, slot: int, step: int) -> None:
        """Only an actor with a critic values them. A replay buffer keeps them for the learner."""

    @explaining_out_of_memory("Lower NumWorkers, or act elsewhere with --run-device cpu")
    def _infer(
        self, stacks: dict[str, Tensor], starts: Tensor, hidden_state: Tensor, *more: Tensor
    ) -> list[Tensor]:
        """The network's outputs on the host, the hidden state last. All are [N, ...], with no time axis."""
        device = self._device.torch
        inputs = {name: self._device.upload(part.unsqueeze(0)) for name, part in stacks.items()}
        starts, *rest = (tensor.unsqueeze(0).to(device) for tensor in (starts, *more))
        with torch.inference_mode() if self._device.is_cpu else torch.no_grad():  # XLA lacks the cheaper one
            *outputs, hidden_state = self._forward(inputs, starts, hidden_state.to(device), *rest)
        outputs = [*(output[0] for output in outputs), hidden_state]
        if self._device.is_cpu:
            return outputs
        rows = [output.flatten(1) for output in outputs]
        on_host = torch.cat(rows, dim=1).cpu().split([row.shape[1] for row in rows], dim=1)  # one read-back
        return [part.reshape(output.shape) for part, output in zip(on_host, outputs, strict=True)]


def stacks_at(rollout: Rollout, step: int) -> dict[str, Tensor]:
    """Each part [N, stack, *shape], as a copy that an encoder may change."""
    if rollout.stack == 1:  # on a small task, gathering would take a fifth of the actor's time
        return {name: part[step].unsqueeze(1).clone() for name, part in rollout.frames.items()}
    return gather(rollout.frames, stack_indices(rollout.ages[step : step + 1], rollout.stack, step)[0])
