"""Batched inference on a rollout slot: what every algorithm's actor offers, and what they share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from environments.contract import EnvSpec
from rnd.frames import gather, stack_indices
from rnd.networks.layers import share_patches
from rnd.networks.trunk import Trunk
from rnd.rollout import Rollout
from rnd.weights import unflatten, weights_of
from util.child import Child
from util.config import Config
from util.devices import Device, explaining_out_of_memory
from util.shared import Layout, SharedArrays


class Actor(Protocol):
    """It keeps no state but its weights, and always runs the whole batch, so that shapes never vary."""

    def load(self, weights: Tensor) -> None: ...

    def act(self, slot: int, step: int) -> None:
        """Value state `step`, and unless it is the rollout's last, choose its actions."""

    def value_final_frames(self, slot: int, step: int) -> None:
        """Value the states in which step `step` cut episodes off. Their frames are in the side buffer."""


MakeActor = Callable[[Any, Sequence[SharedArrays], Device, Config, range], Actor]


class Acting(NamedTuple):
    """How an algorithm plays. An actor is made of a policy, slots, a device, settings and environments."""

    build_policy: Callable[[Config, EnvSpec], Trunk]
    layout: Callable[[Config, EnvSpec, int, int], Layout]  # of a slot, by memory size and environments
    actor: MakeActor
    evaluating_actor: MakeActor


class Inference:
    """A policy on its device, run on one state of each environment."""

    def __init__(self, policy: Trunk, device: Device, compiled: bool) -> None:
        self._policy, self._device = policy.to(device.torch), device
        self._forward: Callable[..., Sequence[Tensor]] = policy
        if compiled:  # on a GPU, this mode replays all the kernels as one CUDA graph
            self._forward = torch.compile(policy, mode="reduce-overhead", fullgraph=True, dynamic=False)
        elif device.is_cpu:
            share_patches(policy)

    def load(self, weights: Tensor) -> None:
        unflatten(weights, weights_of(self._policy))
        self._device.run_pending()

    @explaining_out_of_memory("Lower NumWorkers, or act elsewhere with --run-device cpu")
    def __call__(
        self, stacks: dict[str, Tensor], starts: Tensor, memory: Tensor, *more: Tensor
    ) -> list[Tensor]:
        """The policy's outputs on the host, the memory last. Nothing has an axis of time: all is [N, ...]."""
        device = self._device.torch
        inputs = {name: self._device.upload(part.unsqueeze(0)) for name, part in stacks.items()}
        starts, *rest = (each.unsqueeze(0).to(device) for each in (starts, *more))
        with torch.inference_mode() if self._device.is_cpu else torch.no_grad():  # XLA lacks the cheaper one
            *outputs, memory = self._forward(inputs, starts, memory.to(device), *rest)
        outputs = [*(each[0] for each in outputs), memory]
        if self._device.is_cpu:
            return outputs
        rows = [each.flatten(1) for each in outputs]
        on_host = torch.cat(rows, dim=1).cpu().split([each.shape[1] for each in rows], dim=1)  # one read-back
        return [part.reshape(each.shape) for part, each in zip(on_host, outputs, strict=True)]


class RemoteActor:
    """Stands for the actor in the learner's process, which alone may open an XLA device."""

    def __init__(self, learner: Child) -> None:
        self._learner = learner

    def load(self, weights: Tensor) -> None:
        self._learner.call("actor.load", weights)

    def act(self, slot: int, step: int) -> None:
        self._learner.call("actor.act", slot, step)

    def value_final_frames(self, slot: int, step: int) -> None:
        self._learner.call("actor.value_final_frames", slot, step)


def stacks_at(rollout: Rollout, step: int) -> dict[str, Tensor]:
    """Each part [N, stack, *shape]."""
    if rollout.stack == 1:  # on a small task, gathering would take a fifth of the actor's time
        return {name: part[step].unsqueeze(1) for name, part in rollout.frames.items()}
    return gather(rollout.frames, stack_indices(rollout.ages[step : step + 1], rollout.stack, step)[0])
