"""What N environments did in T steps, and how frame stacks and minibatches are gathered from it.

Frames are stored once. A rollout of T steps with stacks of S keeps S + T rows of frames: the S - 1 before the
rollout, then one for each of its T + 1 states. A frame's age is the number of steps since its episode began.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from rnd.padding import NO_PADDING, Padding, TrailingPadding


@dataclass(frozen=True)
class Steps:
    """Host tensors, time-major. Where step t ends an episode, state t + 1 is the next one's first."""

    frames: dict[str, Tensor]  # each part [stack + T, N, *shape]
    ages: Tensor  # [T + 1, N] int32: steps since the episode began
    hidden_states: Tensor  # [T + 1, N, hidden_state_size] float32: the RNN's, before it sees state t
    actions: Tensor  # [T, N] int64, [T, N, components] int64, or [T, N, actions] float32
    rewards: Tensor  # [T, N] float32, as the environment gave them
    terminated: Tensor  # [T, N] bool: the game is over, or under TerminalOnLifeLoss a life
    padding: Padding = field(default=NO_PADDING, kw_only=True)

    @property
    def stack(self) -> int:
        return len(next(iter(self.frames.values()))) - len(self.actions)

    @property
    def blocks(self) -> dict[str, Any]:
        """Its tensors beside the frames, by name."""
        return {name: block for name, block in vars(self).items() if isinstance(block, Tensor)}


@dataclass(frozen=True)
class Rollout(Steps):
    """Fresh from the environments, with what the actor made of them."""

    values: Tensor  # [T + 1, N, 2] float32: extrinsic, intrinsic
    log_probs: Tensor  # [T, N] float32: of the actions, under the policy that took them
    truncated: Tensor  # [T, N] bool: ended by a time limit, and not terminated
    final_values: Tensor  # [T, N] float32: the extrinsic value of the last state, where truncated

    @property
    def ends(self) -> Tensor:
        return self.terminated | self.truncated


@dataclass(frozen=True)
class Batch(Steps):
    """N windows from a replay buffer. `hidden_states` has only its first row."""

    is_step: Tensor  # [T, N] bool: false at the last state of a truncated episode
    previous: Tensor  # [T + 1, N, 2] float32: the action and the reward before each state
    weights: Tensor  # [N] float32: importance weights, at most 1
    intrinsic: Tensor | None = None  # [T, N] float32: raw rewards as collected, unless scored on replay


def stack_indices(ages: Tensor, stack: int, first_step: int | Tensor = 0) -> Tensor:
    """Where each stack's frames lie, oldest first. A young episode repeats its first frame.

    Args:
        ages: [K, N] integers, of the states from `first_step` on, which may be [1, N, 1].
    Returns:
        [K, N, stack] int64 indices into frames flattened from [S + T, N] to [(S + T) N].
    """
    steps, envs = ages.shape
    newest = torch.arange(steps).view(-1, 1, 1) + (first_step + stack - 1)
    back = torch.minimum(torch.arange(stack - 1, -1, -1), ages.unsqueeze(-1))
    return (newest - back) * envs + torch.arange(envs).view(-1, 1)


def gather(frames: dict[str, Tensor], indices: Tensor) -> dict[str, Tensor]:
    """Pick frames by flat index: each part goes from [S + T, N, *shape] to [*indices.shape, *shape]."""
    flat = indices.flatten()
    return {
        name: part.flatten(0, 1).index_select(0, flat).view(*indices.shape, *part.shape[2:])
        for name, part in frames.items()
    }


def pack(rollout: Rollout, present: Tensor) -> Rollout:
    """The rollout in an agent's own time: each column has the steps where it was `present`, then padding.

    `present` is [K, N] bool, for the first K steps, and not all false. An episode ends before each absence.
    """
    if present.all():
        return rollout
    lengths, columns = present.sum(0), torch.arange(present.shape[1])
    steps, states = packed_rows(present, int(lengths.max()))
    history = rollout.stack - 1
    frames = {
        name: torch.cat([part[:history], part[states + history, columns]])
        for name, part in rollout.frames.items()
    }
    blocks = {
        name: block[states if len(block) == len(rollout.ages) else steps, columns]
        for name, block in rollout.blocks.items()
    }
    return replace(rollout, frames=frames, padding=TrailingPadding(lengths, len(steps)), **blocks)


def packed_rows(present: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """Where each column's played steps lie, [length, N], and its states, [length + 1, N].

    The padding repeats the last step, and the state after it.
    """
    lengths, rows = present.sum(0), torch.arange(length + 1).unsqueeze(1)
    steps = (~present).argsort(dim=0, stable=True).gather(0, rows.minimum(lengths - 1).clamp(min=0))
    return steps[:-1], steps + (rows >= lengths)


def shuffled_minibatches(
    steps: int,
    envs: int,
    size: int,
    whole_sequences: bool,
    generator: torch.Generator,
    padding: Padding = NO_PADDING,
) -> list[Tensor]:
    """One pass over a rollout, as [L, B] indices of the samples t N + n, with L B = size or evenly less.

    A column is an environment's whole sequence (L = T) or a single sample (L = 1).
    """
    samples = padding.columns(torch.arange(steps * envs).view(steps, envs), whole_sequences)
    length, columns = samples.shape
    count = math.ceil(columns / (size // length))
    return list(samples[:, torch.randperm(columns, generator=generator)].tensor_split(count, dim=1))
