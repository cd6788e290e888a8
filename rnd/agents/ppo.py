"""PPO with two reward streams (Schulman et al., 2017; Burda et al., 2018)."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rnd import losses
from rnd.agents.actor_critic import ActorCriticSettings, Dataset, Minibatch, two_stream_gae
from rnd.agents.extrinsic import ExtrinsicRewards
from rnd.agents.imitation import Drawn, Imitation
from rnd.agents.train_state import Schedule, TrainState
from rnd.agents.trajectory_buffer import TrajectoryBuffer
from rnd.bonus import Bonus
from rnd.bonus.intrinsic import IntrinsicRewards
from rnd.execution.device_rollout import DeviceRollout
from rnd.execution.executor import Executor, Loss
from rnd.networks.policy import Policy
from rnd.rollout import Rollout, shuffled_minibatches

LAG_WEIGHT_LIMIT = 2.0  # keeps a rare action from dominating a minibatch


@dataclass(frozen=True)
class PPOSettings(ActorCriticSettings):
    """The settings of the same names in docs/settings.md."""

    batch_size: int  # over all peers
    ppo_passes: int
    ppo_clip_range: float
    lag_correction: bool


def ppo_loss(policy: Policy, batch: Minibatch, settings: PPOSettings) -> Loss:
    """-E[min(r A, clip(r) A)] + c_v (E[(V_ext - R_ext)^2] + E[(V_int - R_int)^2]) / 2 - c_H E[entropy]."""
    pi, values = batch.predict(policy)
    log_ratios = policy.distribution.log_prob(pi, batch.actions) - batch.old_log_probs

    surrogate = losses.clipped_surrogate(log_ratios, batch.advantages, settings.ppo_clip_range).mean()
    value_ext, value_int = losses.value_error(values, batch.returns).mean((0, 1)).unbind()
    entropy = policy.distribution.entropy(pi).mean()
    total = (
        surrogate
        + settings.ext_value_coeff * value_ext
        + settings.int_value_coeff * value_int
        - settings.ppo_entropy_coeff * entropy
    )
    metrics = {
        "loss/policy": surrogate,
        "loss/value_ext": value_ext,
        "loss/value_int": value_int,
        "policy/entropy": entropy,
        "policy/kl": losses.approximate_kl(log_ratios.detach()).mean(),
        "policy/clip_fraction": losses.clipped(log_ratios.detach(), settings.ppo_clip_range).mean(),
    }
    return Loss(total, metrics)


class PPOAgent:
    """Trains a policy and any bonus. It may imitate its own `trajectories`, and an expert's."""

    def __init__(
        self,
        policy: Policy,
        bonus: Bonus | None,
        settings: PPOSettings,
        executor: Executor,
        trajectories: TrajectoryBuffer | None = None,
    ) -> None:
        self.policy, self.settings, self.executor = policy, settings, executor
        self.extrinsic = ExtrinsicRewards(settings, executor.peers)
        self.intrinsic = IntrinsicRewards(bonus, settings, executor)
        self.imitation = Imitation(trajectories, settings.self_imitation, self.extrinsic, executor)
        self.state = TrainState(policy, self.extrinsic.modules | self.intrinsic.modules, settings, executor)

    def update(self, rollout: Rollout, schedule: Schedule, generator: torch.Generator) -> dict[str, float]:
        """Learn from one rollout, and return its metrics. `generator` draws the minibatches."""
        policy, settings, executor = self.policy, schedule.applied_to(self.settings), self.executor
        on_device = DeviceRollout(rollout, executor, lasting=True)
        extrinsic, intrinsic = self.extrinsic.rewards(rollout), self.intrinsic.rewards(on_device)
        rollout, lag_weights = self._correct_lag(rollout, on_device)
        targets = two_stream_gae(rollout, extrinsic, intrinsic.rewards, settings, executor.peers)
        dataset = Dataset(on_device, rollout.log_probs, lag_weights * targets.advantages, targets.returns)

        steps, learning_rate = [], self.state.place_learning_rate(schedule.learning_rate)
        for minibatch, bonus_samples, imitated in self._draw_minibatches(rollout, generator):
            loss = executor.backward(
                lambda part: ppo_loss(policy, dataset[part], settings),
                policy,
                minibatch,
                padding=rollout.padding,
            )
            bonus_losses = self.intrinsic.backward(intrinsic, bonus_samples)
            imitation_losses = self.imitation.backward(policy, imitated)
            norm = self.state.step(learning_rate, clip_apart=not settings.int_coeff)
            steps.append(loss.metrics | bonus_losses | imitation_losses | norm)
            executor.sync()

        policy.update_statistics(on_device.next_frames())  # last: the update saw what the actor saw
        return intrinsic.metrics | targets.metrics | executor.mean(steps) | self.imitation.remember(rollout)

    def _draw_minibatches(
        self, rollout: Rollout, generator: torch.Generator
    ) -> list[tuple[Tensor, Tensor, Drawn]]:
        """For each gradient step: its minibatch, [L, B], the bonus's part of it, and steps to imitate."""
        (steps, envs), recurrent = rollout.rewards.shape, self.policy.hidden_state_size > 0
        size, padding = self.settings.batch_size // self.executor.peers.count, rollout.padding
        pairs = [
            (
                self.executor.upload(minibatch.contiguous()),
                self.intrinsic.draw_samples(padding.drop_at(minibatch, minibatch), generator),
            )
            for _ in range(self.settings.ppo_passes)
            for minibatch in shuffled_minibatches(steps, envs, size, recurrent, generator, padding)
        ]
        imitated = self.imitation.draw(len(pairs), size, generator)
        return [(*pair, own) for pair, own in zip(pairs, imitated, strict=True)]

    @torch.no_grad()
    def _correct_lag(self, rollout: Rollout, on_device: DeviceRollout) -> tuple[Rollout, Tensor | float]:
        """The decoupled objective (Hilton et al., 2021), for a rollout that older weights played.

        Returns it with the newest weights' values and log-probabilities, and each sample's importance weight.
        """
        if not self.settings.lag_correction:
            return rollout, 1.0

        def predict(states: Tensor) -> Tensor:
            return torch.cat(self.policy(*on_device.inputs(states))[:2], dim=-1)

        length = len(rollout.ages) if self.policy.hidden_state_size else 1
        outputs = self.executor.map(predict, torch.arange(rollout.ages.numel()).view(length, -1))
        joined = self.executor.download(torch.cat(list(outputs), dim=1)).view(*rollout.ages.shape, -1)
        log_probs = self.policy.distribution.log_prob(joined[:-1, :, :-2], rollout.actions)
        weights = (log_probs - rollout.log_probs).exp().clamp(max=LAG_WEIGHT_LIMIT)
        return replace(rollout, values=joined[..., -2:], log_probs=log_probs), weights
