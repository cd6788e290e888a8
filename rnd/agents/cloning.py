"""Behavior cloning: a cross-entropy loss on an expert's actions, beside an agent's own loss."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rnd.execution.executor import Executor, Loss
from rnd.networks.policy import Policy
from rnd.networks.q_network import QNetwork
from rnd.rollout import gather, stack_indices

EXPERT_SAMPLES = 64  # in one gradient step


class Examples(NamedTuple):
    """T steps to imitate. Their frames are stored once, and on the learner's device they stay for the run."""

    frames: dict[str, Tensor]  # each part [chunks, frames, *shape]
    stacks: Tensor  # [T, stack]: where each step's frames lie, once those two axes are flattened
    actions: Tensor  # [T, *action shape]

    def stacks_of(self, steps: Tensor) -> dict[str, Tensor]:
        return gather(self.frames, self.stacks[steps])


def expert_examples(frames: Mapping[str, Tensor], actions: Tensor, ages: Tensor, stack: int) -> Examples:
    """Of episodes from their resets, one after the other, with the frame before each action."""
    stacks = stack_indices(ages.unsqueeze(1), stack, first_step=1 - stack)[:, 0]
    return Examples({name: part.unsqueeze(0) for name, part in frames.items()}, stacks, actions)


class Cloning:
    """Until it has an expert, it does nothing."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._expert: Examples | None = None
        self._steps = torch.zeros(0, dtype=torch.int64)

    def follow(self, expert: Examples, steps: Tensor | None = None) -> None:
        """From now on, imitate these `steps` of the expert's, or all."""
        upload = self._executor.upload
        frames = {name: upload(part) for name, part in expert.frames.items()}
        self._expert = Examples(frames, upload(expert.stacks), upload(expert.actions))
        self._steps = torch.arange(len(expert.actions)) if steps is None else steps

    def draw(self, batches: int, generator: torch.Generator) -> Sequence[Tensor | None]:
        """The steps of so many gradient steps, each [1, B] on the device."""
        if self._expert is None:
            return [None] * batches
        shown = torch.randint(len(self._steps), (batches, 1, EXPERT_SAMPLES), generator=generator)
        return [self._executor.upload(steps) for steps in self._steps[shown]]

    def backward(
        self, network: Policy | QNetwork, steps: Tensor | None, weight: Tensor | float
    ) -> dict[str, Tensor]:
        """Backpropagate `weight` times -E[log pi(a|s)], and return that term."""
        if (expert := self._expert) is None or steps is None:
            return {}

        def loss(part: Tensor) -> Loss:
            cloning = -network.log_prob(expert.stacks_of(part), expert.actions[part]).mean()
            return Loss(cloning, {"loss/cloning": cloning})

        return self._executor.backward(loss, network, steps, weight).metrics
