"""A policy as one function of tensors, from the environment's observations to its greedy actions.

It repeats in torch what the codec does in NumPy, so that an exported policy needs nothing of this package.
"""

import math
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rnd.environments.actions import MASK, BoxActions
from rnd.environments.codec import Codec
from rnd.environments.observations import Choices, Leaf, Picture, leaves
from rnd.networks.q_network import QNetwork
from rnd.networks.trunk import Trunk


class GreedyPolicy(nn.Module):
    """It takes the tensors of `examples`, and returns those that `outputs` names. Each has a batch axis.

    `state` holds all that it remembers, and is zeros at an episode's start. It has, in this order: a flag
    that the episode has begun, the last action, the RNN's hidden state, and the frames before the newest.
    """

    def __init__(self, network: Trunk, codec: Codec, stack: int) -> None:
        super().__init__()
        self.network, self._codec, self._stack, spec = network, codec, stack, codec.spec
        self._leaves = [*codec.read.pictures, *codec.read.numbers]
        self._sizes = [1, 1, network.hidden_state_size]
        self._sizes += [(stack - 1) * math.prod(shape) for shape in spec.shapes.values()]
        self.examples = {_name("observation", leaf.path): _example(leaf.space) for leaf in self._leaves}
        if codec.masks:
            self.examples[MASK] = torch.ones(2, sum(spec.choices), dtype=torch.bool)
        if network.has_extra_inputs:
            self.examples["reward"] = torch.zeros(2)
        self.outputs = [_name("action", path) for path, _ in leaves(codec.action.space)]
        if sum(self._sizes[2:]):
            self.examples["state"] = torch.zeros(2, sum(self._sizes))
            self.outputs.append("next_state")

    def forward(self, *tensors: Tensor) -> Any:
        given, size = dict(zip(self.examples, tensors, strict=True)), tensors[0].shape[0]
        state = given.get("state", torch.zeros(size, sum(self._sizes)))
        begun, last_action, hidden_state, *older = state.split(self._sizes, dim=1)
        starts, stacks = begun[:, 0] == 0, {}
        for (name, frame), flat in zip(self._frame(tensors, given.get(MASK)).items(), older, strict=True):
            stack = frame.unsqueeze(1)
            if self._stack > 1:
                before = flat.reshape(size, self._stack - 1, *frame.shape[1:])
                stack = torch.cat([stack.where(starts.view(-1, *[1] * frame.dim()), before), stack], dim=1)
            stacks[name] = stack
        seen = {
            name: (stack.byte() if name == "image" else stack).unsqueeze(0) for name, stack in stacks.items()
        }
        if isinstance(self.network, QNetwork):
            previous = torch.stack([last_action[:, 0], given.get("reward", last_action[:, 0])], dim=1)
            values = self.network(seen, starts.unsqueeze(0), hidden_state, previous.unsqueeze(0))
            choices, hidden_state = values.combined[0].argmax(-1), values.hidden_state
            last_action = choices.float().unsqueeze(1)
        else:
            pi, _, hidden_state = self.network(seen, starts.unsqueeze(0), hidden_state)
            distribution: Any = self.network.distribution
            choices = distribution.mode(pi[0])
        results = list(self._actions(choices))
        if "state" in given:
            kept = [stack[:, 1:].flatten(1) for stack in stacks.values() if self._stack > 1]
            results.append(torch.cat([torch.ones_like(begun), last_action, hidden_state, *kept], dim=1))
        return tuple(results) if results[1:] else results[0]

    def _frame(self, tensors: tuple[Tensor, ...], mask: Tensor | None) -> dict[str, Tensor]:
        """Each part [B, *shape], as float32."""
        parts: dict[str, list[Tensor]] = {name: [] for name in self._codec.spec.shapes}
        for leaf, tensor in zip(self._leaves, tensors, strict=False):
            parts["image" if isinstance(leaf, Picture) else "vector"].append(_read(leaf, tensor.float()))
        if mask is not None:
            joint, *others = (
                [mask.float()]
                if self._codec.spec.components
                else mask.float().split(self._codec.spec.choices, 1)
            )
            for other in others:
                joint = (joint.unsqueeze(2) * other.unsqueeze(1)).flatten(1)
            parts["vector"].append(joint)
        return {name: torch.cat(own, dim=1) for name, own in parts.items()}

    def _actions(self, choices: Tensor) -> Iterator[Tensor]:
        writer, counts = self._codec.action, self._codec.spec.choices
        if isinstance(writer, BoxActions):
            choices = torch.tensor(writer.center) + torch.tensor(writer.scale) * choices.double()
        elif not writer.components:
            strides = [math.prod(counts[index + 1 :]) for index in range(len(counts))]
            choices = choices.unsqueeze(1) // torch.tensor(strides) % torch.tensor(counts)
        parts: list[Any] = [space for _, space in leaves(writer.space)]
        for space, own in zip(
            parts, choices.split([math.prod(space.shape) for space in parts], 1), strict=True
        ):
            own = own.reshape(-1, *space.shape)
            if isinstance(space, spaces.Box):
                low, high = (torch.tensor(np.array(bound, float)) for bound in (space.low, space.high))
                own = (own if space.low.dtype.kind == "f" else own.round()).clamp(low, high)
            else:
                own = own + torch.tensor(getattr(space, "start", 0))
            yield own.to(_example(space).dtype)


def _name(root: str, path: tuple) -> str:
    return "/".join([root, *map(str, path)])


def _example(space: spaces.Space) -> Tensor:
    """A batch of two, since torch.export would take a size of one for fixed."""
    return torch.from_numpy(np.zeros((2, *(space.shape or ())), space.dtype))


def _read(leaf: Leaf, values: Tensor) -> Tensor:
    if isinstance(leaf, Picture):
        return _resized(
            leaf, ((values - leaf.low) * (255 / (leaf.high - leaf.low or 1))).round().clamp(0, 255)
        )
    values = values.reshape(values.shape[0], -1)
    if isinstance(leaf, Choices):
        columns = [column for column, count in enumerate(leaf.counts) for _ in range(count)]
        options = [
            start + index
            for start, count in zip(leaf.starts, leaf.counts, strict=True)
            for index in range(count)
        ]
        return (values[:, torch.tensor(columns)] == torch.tensor(options)).float()
    return values


def _resized(picture: Picture, values: Tensor) -> Tensor:
    """[B, C, H, W]. OpenCV's resizing is linear in rows and in columns, so lines reveal its weights."""
    planes = values.movedim(-1, -3) if picture.channels_last else values
    planes = planes.reshape(values.shape[0], picture.channels, *planes.shape[-2:])
    if (shape := tuple(map(int, planes.shape[2:]))) == picture.size[::-1]:
        return planes

    def response(line: np.ndarray) -> np.ndarray:
        return cv2.resize(np.broadcast_to(line, shape).copy(), picture.size, interpolation=cv2.INTER_AREA)

    rows = np.stack([response(line[:, None])[:, 0] for line in np.eye(shape[0], dtype=np.float32)], axis=1)
    columns = np.stack([response(line)[0] for line in np.eye(shape[1], dtype=np.float32)])
    return (torch.tensor(rows) @ planes @ torch.tensor(columns) + 0.5).floor()
