"""Imitation, beside the policy gradient: of the agent's own trajectories to rewards, and of an expert's.

The first is self-imitation learning (Oh et al., 2018), and the second behavior cloning.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rnd.agents.cloning import Cloning, Examples
from rnd.agents.extrinsic import ExtrinsicRewards
from rnd.agents.trajectory_buffer import TRAJECTORY_CHUNKS, TrajectoryBuffer
from rnd.execution.executor import Executor, Loss
from rnd.networks.policy import Policy
from rnd.rollout import Rollout

LEAST_WEIGHT = 0.5  # a trajectory is still cloned once the value has caught up, so that it is not forgotten
VALUE_WEIGHT = 0.1
FULL_WEIGHT_STEPS = 8000  # fewer steps in the buffer count for less, or the first would be memorized
MOST_SAMPLES = 256  # of the agent's own, in one gradient step
EXPERT_WEIGHT = 0.2


class Drawn(NamedTuple):
    """The steps that one gradient step imitates, each [1, B] on the device."""

    own: Tensor | None = None
    expert: Tensor | None = None


def imitation_loss(policy: Policy, stacks: dict[str, Tensor], actions: Tensor, returns: Tensor) -> Loss:
    """-E[clip(R - V_ext, 0.5, 1) log pi(a|s)] + 0.1 E[max(R - V_ext, 0)^2] / 2, on [1, B] steps.

    The weight of log pi carries no gradient. A step whose return is 0 is padding.
    """
    pi, values = policy.predict_steps(stacks)
    log_probs = policy.distribution.log_prob(pi, actions)
    is_step = returns > 0
    advantages = (returns - values[..., 0]).relu() * is_step
    weights = advantages.detach().clamp(LEAST_WEIGHT, 1) * is_step
    cloning, value = -(weights * log_probs).mean(), 0.5 * advantages.square().mean()
    metrics = {"loss/imitation_policy": cloning, "loss/imitation_value": value}
    return Loss(cloning + VALUE_WEIGHT * value, metrics, per_sample=values[..., 0].detach())


class Imitation:
    """With neither a buffer nor an expert it does nothing. All peers hold one buffer, of all environments.

    The buffer changes only in `remember`, so an update that is abandoned leaves it as it was.
    """

    def __init__(
        self,
        buffer: TrajectoryBuffer | None,
        weight: float,
        extrinsic: ExtrinsicRewards,
        executor: Executor,
    ) -> None:
        self.buffer, self._weight, self._extrinsic, self._executor = buffer, weight, extrinsic, executor
        self.cloning = Cloning(executor)
        self._own: Examples | None = None
        self._returns, self._own_weight = torch.zeros(0), torch.zeros(())  # the first in the values' unit
        self._steps = torch.zeros(0, dtype=torch.int64)  # of the buffer, that this update replays
        self._values: list[Tensor] = []  # their new ones, on the device

    def draw(self, batches: int, minibatch_size: int, generator: torch.Generator) -> list[Drawn]:
        """For all gradient steps of an update, so that they need nothing more from the host."""
        own: list[Tensor | None] = [None] * batches
        if self.buffer is not None:
            size = max(1, min(minibatch_size // 2, MOST_SAMPLES // self._executor.peers.count))
            own = [*map(self._executor.upload, self._draw_own(self.buffer, (batches, 1, size), generator))]
        return list(map(Drawn, own, self.cloning.draw(batches, generator)))

    def _draw_own(
        self, buffer: TrajectoryBuffer, shape: tuple[int, ...], generator: torch.Generator
    ) -> Tensor:
        returns = self._extrinsic.scale(torch.from_numpy(buffer.arrays["returns"]))
        priorities = torch.from_numpy(buffer.priorities(returns.numpy()))
        fill = min(1.0, int(priorities.count_nonzero()) / FULL_WEIGHT_STEPS)
        # XLA would compile again for a number, and for a lone 0 or 1.
        self._own_weight = self._executor.refill("imitation weight", torch.tensor([self._weight * fill]))[0]
        self._own = self._on_device(buffer)
        self._returns = self._executor.refill("imitated returns", returns.flatten() * (priorities > 0))
        bounds = priorities.cumsum(0)
        draws = bounds[-1] * torch.rand(shape, generator=generator, dtype=torch.float64)
        steps = torch.searchsorted(bounds, draws, right=True) % len(bounds)  # padding, from an empty buffer
        self._steps, self._values = steps.flatten(0, 1), []
        return steps

    def _on_device(self, buffer: TrajectoryBuffer) -> Examples:
        upload, fresh = self._executor.upload, buffer.take_fresh()
        if self._own is None:
            frames = {name: upload(part) for name, part in buffer.frames.items()}
            stacks = upload(buffer.stacks())
        else:
            frames, stacks = self._own.frames, self._own.stacks
        for name, part in buffer.frames.items():
            if frames[name] is not part:  # on a CPU, there is no copy
                self._renew(frames[name], part, fresh)
        actions = torch.from_numpy(buffer.arrays["actions"]).flatten(0, 1)
        return Examples(frames, stacks, self._executor.refill("imitated actions", actions))

    def _renew(self, copy: Tensor, frames: Tensor, chunks: np.ndarray) -> None:
        """Send these chunks in groups of one size, and at least one, so that XLA compiles this at once."""
        upload = self._executor.upload
        for first in range(0, max(1, len(chunks)), TRAJECTORY_CHUNKS):
            group = torch.from_numpy(np.resize(chunks[first:], TRAJECTORY_CHUNKS))
            copy[upload(group)] = upload(frames[group])
            self._executor.sync()

    def backward(self, policy: Policy, drawn: Drawn) -> dict[str, Tensor]:
        """Backpropagate both losses, and return their terms."""
        metrics: dict[str, Tensor] = {}
        if (own := self._own) is not None and drawn.own is not None:
            loss = self._executor.backward(
                lambda part: imitation_loss(
                    policy, own.stacks_of(part), own.actions[part], self._returns[part]
                ),
                policy,
                drawn.own,
                self._own_weight,
            )
            assert loss.per_sample is not None
            self._values.append(loss.per_sample)
            metrics = loss.metrics
        return metrics | self.cloning.backward(policy, drawn.expert, EXPERT_WEIGHT)

    def remember(self, rollout: Rollout) -> dict[str, float]:
        """End an update: renew the priorities of what was replayed, and add the rollout."""
        if self.buffer is None:
            return {}
        peers, values = self._executor.peers, self._executor.download(torch.cat(self._values))
        np.put(self.buffer.arrays["values"], peers.join(self._steps), peers.join(values))
        everyone = peers.join_rollout(rollout)
        self.buffer.add(everyone, self._extrinsic.clip(everyone.rewards))
        return self.buffer.describe()
