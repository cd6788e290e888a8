"""What N environments did in T steps, and how it is cut into minibatches."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Steps:
    """Host tensors, time-major. Where step t ends an episode, state t + 1 is the next one's first."""

    frames: dict[str, Tensor]  # each part [stack + T, N, *shape]; see rnd.frames
    ages: Tensor  # [T + 1, N] int32: steps since the episode began
    memory: Tensor  # [T + 1, N, memory_size] float32: the policy's, before it sees state t
    actions: Tensor  # [T, N] int64
    rewards: Tensor  # [T, N] float32, as the environment gave them
    terminated: Tensor  # [T, N] bool: the game is over, or under TerminalOnLifeLoss a life

    @property
    def stack(self) -> int:
        return len(next(iter(self.frames.values()))) - len(self.actions)

    def next_frames(self, steps: int | None = None) -> dict[str, Tensor]:
        """The frame after each of the first `steps` steps: each part [steps N, *shape]."""
        return {name: part[self.stack :][:steps].flatten(0, 1) for name, part in self.frames.items()}


@dataclass(frozen=True)
class Rollout(Steps):
    """Fresh from the environments, with what the actor made of them."""

    values: Tensor  # [T + 1, N, 2] float32: extrinsic, intrinsic
    log_probs: Tensor  # [T, N] float32: of the actions, under the policy that took them
    truncated: Tensor  # [T, N] bool: cut off by a time limit, and not terminated
    final_values: Tensor  # [T, N] float32: the extrinsic value of the last state, where truncated

    @property
    def ends(self) -> Tensor:
        return self.terminated | self.truncated


@dataclass(frozen=True)
class Batch(Steps):
    """N windows from a replay. `memory` has only its first row."""

    is_step: Tensor  # [T, N] bool: false at the last state of an episode that was cut off
    previous: Tensor  # [T + 1, N, 2] float32: the action and the reward before each state
    weights: Tensor  # [N] float32: of importance, at most 1


def shuffled_minibatches(
    steps: int, envs: int, size: int, whole_sequences: bool, generator: torch.Generator
) -> list[Tensor]:
    """One pass over a rollout, as [L, B] indices of the samples t N + n, with L B = size.

    A column is an environment's whole sequence (L = T) or a single sample (L = 1).
    """
    samples = torch.arange(steps * envs).view(steps if whole_sequences else 1, -1)
    length, columns = samples.shape
    return list(samples[:, torch.randperm(columns, generator=generator)].split(size // length, dim=1))
