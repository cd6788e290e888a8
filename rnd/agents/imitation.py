"""Imitation, beside the policy gradient: of the agent's own trajectories to rewards, and of an expert's.

The first is self-imitation learning (Oh et al., 2018), and the second behavior cloning.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rnd.agents.extrinsic import ExtrinsicRewards
from rnd.agents.trajectory_buffer import TrajectoryBuffer
from rnd.execution.executor import Executor, Loss
from rnd.networks.policy import Policy
from rnd.rollout import Rollout

LEAST_WEIGHT = 0.5  # a trajectory is still cloned once the value has caught up, so that it is not forgotten
VALUE_WEIGHT = 0.1
FULL_WEIGHT_STEPS = 8000  # fewer steps in the buffer count for less, or the first would be memorized
MOST_SAMPLES = 256  # of the agent's own, in one gradient step
EXPERT_WEIGHT, EXPERT_SAMPLES = 0.2, 64


class Trajectory(NamedTuple):
    """An expert's episodes from their resets, one after the other, on the host."""

    frames: dict[str, Tensor]  # each part [T, *shape], before each action
    actions: Tensor  # [T, *action shape]
    ages: Tensor  # [T]: steps since the episode began
    stack: int
    cloned: Tensor | None = None  # the steps to imitate, unless all are

    def stacks(self, steps: Tensor) -> dict[str, Tensor]:
        """Each part [B, stack, *shape], at `steps`, [B]. A young episode repeats its first frame."""
        rows = steps.unsqueeze(1) + torch.arange(1 - self.stack, 1).maximum(-self.ages[steps].unsqueeze(1))
        return {name: part[rows] for name, part in self.frames.items()}


def imitation_loss(
    policy: Policy, stacks: dict[str, Tensor], actions: Tensor, returns: Tensor | None = None
) -> Loss:
    """-E[clip(R - V_ext, 0.5, 1) log pi(a|s)] + 0.1 E[max(R - V_ext, 0)^2] / 2, on [1, B] steps.

    The weight of log pi carries no gradient. A step whose return is 0 is padding. An expert's steps have no
    returns: they count fully, which leaves -E[log pi(a|s)].
    """
    pi, values = policy.predict_steps(stacks)
    log_probs = policy.distribution.log_prob(pi, actions)
    if returns is None:
        return Loss(cloning := -log_probs.mean(), {"loss/cloning": cloning})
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
        self.expert: Trajectory | None = None
        self._returns = torch.zeros(0)  # of every step, in the values' unit; 0 where it is not to be drawn
        self._fill = 0.0
        self._replayed: list[tuple[Tensor, Tensor]] = []  # steps, and their new values on the device

    def draw(self, batches: int, minibatch_size: int, generator: torch.Generator) -> Tensor:
        """The buffer's steps for each gradient step of an update, [batches, B]: half a minibatch each."""
        if self.buffer is None:
            return torch.zeros(batches, 0, dtype=torch.int64)
        returns = self._extrinsic.scale(torch.from_numpy(self.buffer.arrays["returns"]))
        priorities = torch.from_numpy(self.buffer.priorities(returns.numpy()))
        self._returns, self._replayed = returns.flatten() * (priorities > 0), []
        self._fill = min(1.0, int(priorities.count_nonzero()) / FULL_WEIGHT_STEPS)
        size = max(1, min(minibatch_size // 2, MOST_SAMPLES // self._executor.peers.count))
        bounds = priorities.cumsum(0)
        draws = bounds[-1] * torch.rand(batches, size, generator=generator, dtype=torch.float64)
        return torch.searchsorted(bounds, draws, right=True) % len(bounds)  # padding, from an empty buffer

    def backward(self, policy: Policy, steps: Tensor, generator: torch.Generator) -> dict[str, Tensor]:
        """Backpropagate the loss on a row of what `draw` returned, and on the expert. Returns its terms."""
        metrics: dict[str, Tensor] = {}
        if (buffer := self.buffer) is not None:
            actions = torch.from_numpy(buffer.arrays["actions"]).flatten(0, 1)[steps]
            weight = self._executor.upload(torch.tensor(self._weight * self._fill))  # or XLA compiles again
            loss = self._backward(policy, weight, buffer.stacks(steps.numpy()), actions, self._returns[steps])
            assert loss.per_sample is not None
            self._replayed.append((steps.view(1, -1), loss.per_sample))
            metrics |= loss.metrics
        if (expert := self.expert) is not None:
            cloned = torch.arange(len(expert.actions)) if expert.cloned is None else expert.cloned
            shown = cloned[torch.randint(len(cloned), (EXPERT_SAMPLES,), generator=generator)]
            metrics |= self._backward(
                policy, EXPERT_WEIGHT, expert.stacks(shown), expert.actions[shown]
            ).metrics
        return metrics

    def _backward(
        self, policy: Policy, weight: Tensor | float, stacks: dict[str, Tensor], *columns: Tensor
    ) -> Loss:
        """`columns` are the actions and any returns. All are on the host."""
        upload = self._executor.upload
        stacks, columns = {name: upload(part) for name, part in stacks.items()}, tuple(map(upload, columns))

        def loss(rows: Tensor) -> Loss:
            own = {name: part[rows] for name, part in stacks.items()}
            return imitation_loss(policy, own, *(column[rows] for column in columns))

        return self._executor.backward(loss, policy, torch.arange(len(columns[0])).view(1, -1), weight)

    def remember(self, rollout: Rollout) -> dict[str, float]:
        """End an update: renew the priorities of what was replayed, and add the rollout."""
        if self.buffer is None:
            return {}
        peers, (steps, values) = self._executor.peers, map(torch.cat, zip(*self._replayed, strict=True))
        np.put(self.buffer.arrays["values"], peers.join(steps), peers.join(self._executor.download(values)))
        everyone = peers.join_rollout(rollout)
        self.buffer.add(everyone, self._extrinsic.clip(everyone.rewards))
        return self.buffer.describe()
