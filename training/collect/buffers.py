"""All the memory that the lockstep loop shares between its processes, allocated once."""

import dataclasses
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rnd.environments.contract import EnvSpec
from rnd.environments.frames import PART_DTYPES
from rnd.padding import TrailingPadding
from rnd.rollout import Rollout, Steps, packed_rows
from rnd.util.config.schema import Config
from rnd.util.shared import Layout, SharedArrays
from rnd.weights import flatten, weights_of

Kind = TypeVar("Kind", bound=Steps)


def slot_layout(config: Config, spec: EnvSpec, hidden_state_size: int, envs: int) -> Layout:
    """The arrays of one rollout. `rnd.rollout.Rollout` explains those that the learner reads."""
    steps = config.rollout_steps
    layout: Layout = {
        # Written by the runner: uniform random numbers that choose the actions.
        "draws": ((steps, envs, *spec.action_shape), "float32"),
        # Written by the actor.
        "actions": ((steps, envs, *spec.action_shape), spec.action_dtype),
        "log_probs": ((steps, envs), "float32"),
        "values": ((steps + 1, envs, 2), "float32"),
        "hidden_states": ((steps + 1, envs, hidden_state_size), "float32"),
        "final_values": ((steps, envs), "float32"),
        # Written by the workers.
        "ages": ((steps + 1, envs), "int32"),
        "rewards": ((steps, envs), "float32"),
        "terminated": ((steps, envs), "bool"),
        "truncated": ((steps, envs), "bool"),
        # Written by the learner: the raw intrinsic rewards.
        "intrinsic": ((steps, envs), "float32"),
    }
    if spec.map_shape or spec.position_keys:  # the Position after each step
        layout["positions"] = ((steps, envs, 3), "int16" if spec.map_shape else "float32")
    if spec.spends_steps_on_resets:
        layout["is_reset"] = ((steps + 1, envs), "bool")  # the step from this state only resets
        layout["lengths"] = ((1, envs), "int64")  # written by the runner, once it has cut those out
    for name, shape in spec.shapes.items():
        layout[name] = ((config.frame_stack + steps, envs, *shape), PART_DTYPES[name])
        # The last frame of an episode that the newest step truncated; the actor values it at once.
        layout[f"final_{name}"] = ((1, envs, *shape), PART_DTYPES[name])
    return layout


def as_tensors(kind: type[Kind], arrays: SharedArrays) -> Kind:
    """A Rollout or a Batch on the arrays' own memory."""
    frames = {name: torch.from_numpy(arrays[name]) for name in PART_DTYPES if name in arrays}
    names = [field.name for field in dataclasses.fields(kind) if field.name in arrays]
    blocks: dict[str, Any] = {name: torch.from_numpy(arrays[name]) for name in names}
    return kind(frames, **blocks)


def as_rollout(slot: SharedArrays) -> Rollout:
    return as_tensors(Rollout, slot)


def played_rollout(slot: SharedArrays) -> Rollout:
    """As `as_rollout`, with the padding of what the slot holds now."""
    if "lengths" not in slot:
        return as_rollout(slot)
    padding = TrailingPadding(torch.tensor(slot["lengths"][0]), len(slot["actions"]))
    return dataclasses.replace(as_rollout(slot), padding=padding)


def cut_out_resets(slot: SharedArrays, length: int) -> None:
    """Of the first `length` steps, move each column's played ones to its top."""
    played, total = ~slot["is_reset"][:length], len(slot["actions"])
    slot["lengths"][0], columns = played.sum(0), np.flatnonzero(~played.all(0))
    steps, states = (rows.numpy() for rows in packed_rows(torch.from_numpy(played[:, columns]), length))
    for array in (slot[name] for name in slot if name != "lengths"):
        if (extra_rows := len(array) - total) >= 0:  # a state's, and before it those of the frame stack
            rows, own = (states, array[extra_rows - 1 :]) if extra_rows else (steps, array)
            own[: len(rows), columns] = own[rows, columns]


class SharedModel:
    """A policy's weights, flat on the CPU.

    The learner writes them between a request and its reply, and the runner reads them outside that window.
    """

    def __init__(self, size: int) -> None:
        self._arrays = SharedArrays({"weights": ((size,), "float32")})

    @classmethod
    def of(cls, policy: nn.Module) -> "SharedModel":
        model = cls(sum(weight.numel() for weight in weights_of(policy)))
        model.publish(policy)
        return model

    @property
    def weights(self) -> Tensor:
        return torch.from_numpy(self._arrays["weights"])

    def publish(self, policy: nn.Module) -> None:
        self.weights.copy_(flatten(weights_of(policy)))
