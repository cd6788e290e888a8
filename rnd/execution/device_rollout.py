"""A rollout on the learner's device, where frame stacks are gathered from frames that are stored once."""

import torch
from torch import Tensor

from rnd.execution.executor import Executor
from rnd.rollout import Steps, gather, stack_indices


class DeviceRollout:
    """The frames are sent once, and stay bytes. Sample t N + n is environment n at step t.

    Samples are picked by index tensors, never by slices, for each of which XLA would compile again.
    A `lasting` one takes the buffers of the last, which is then of no more use.
    """

    def __init__(self, rollout: Steps, executor: Executor, lasting: bool = False) -> None:
        self.host, self.executor, self._lasting = rollout, executor, lasting
        self.steps, self.envs = rollout.rewards.shape
        self.actions = self.place("actions", rollout.actions.flatten(0, 1))
        self.starts = self.place("starts", (rollout.ages == 0).flatten())
        self.hidden_states = self.place("hidden states", rollout.hidden_states.flatten(0, 1))
        self._frames = {name: self.place(name, part) for name, part in rollout.frames.items()}
        self._stacks = self.place("stacks", stack_indices(rollout.ages, rollout.stack).flatten(0, 1))

    def place(self, name: str, block: Tensor) -> Tensor:
        """On the device, for as long as this rollout is."""
        return self.executor.refill(name, block) if self._lasting else self.executor.upload(block)

    def samples(self, first_step: int = 0) -> Tensor:
        """The indices of the steps from `first_step` on, [T - first_step, N], on the host."""
        return torch.arange(first_step * self.envs, self.steps * self.envs).view(-1, self.envs)

    def frames(self, samples: Tensor, ahead: int = 0) -> dict[str, Tensor]:
        """The newest frame, `ahead` steps after each of `samples`: each part [*samples.shape, *shape]."""
        return gather(self._frames, samples + (self.host.stack - 1 + ahead) * self.envs)

    def next_frames(self, steps: int | None = None) -> dict[str, Tensor]:
        """The frame after each played step among the first `steps`: each part [steps N or fewer, *shape]."""
        stack, drop = self.host.stack, self.host.padding.drop
        return {name: drop(part[stack:][:steps]).flatten(0, 1) for name, part in self._frames.items()}

    def inputs(self, samples: Tensor) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """A network's arguments for `samples`, [L, B], whose columns are consecutive steps."""
        return *self.stacks_and_starts(samples), self.hidden_states[samples[0]]

    def stacks_and_starts(self, samples: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        # In one row, or the convolutions of a recurrent policy would not be split over the chips.
        row = self.executor.shard(samples.reshape(1, -1)) if len(samples) > 1 else samples
        return gather(self._frames, self._stacks[row]), self.starts[samples]
