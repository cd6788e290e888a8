"""The advantage actor-critic: one gradient step on each rollout. A2C and each worker of A3C take it."""

import torch

from rnd import losses
from rnd.agents.actor_critic import ActorCriticSettings, Dataset, Minibatch, two_stream_gae
from rnd.agents.extrinsic import ExtrinsicRewards
from rnd.agents.imitation import Imitation
from rnd.agents.train_state import Schedule, TrainState
from rnd.agents.trajectory_buffer import TrajectoryBuffer
from rnd.bonus import Bonus
from rnd.bonus.intrinsic import IntrinsicRewards
from rnd.execution.device_rollout import DeviceRollout
from rnd.execution.executor import Executor, Loss
from rnd.networks.policy import Policy
from rnd.rollout import Rollout
from rnd.weights import copy_weights


def a2c_loss(policy: Policy, batch: Minibatch, settings: ActorCriticSettings) -> Loss:
    """-E[A log pi(a|s)] + c_v (E[(V_ext - R_ext)^2] + E[(V_int - R_int)^2]) / 2 - c_H E[entropy]."""
    pi, values = batch.predict(policy)
    policy_gradient = -(policy.distribution.log_prob(pi, batch.actions) * batch.advantages).mean()
    value_ext, value_int = losses.value_error(values, batch.returns).mean((0, 1)).unbind()
    entropy = policy.distribution.entropy(pi).mean()
    value_loss = settings.ext_value_coeff * value_ext + settings.int_value_coeff * value_int
    terms = {"loss/policy": policy_gradient, "loss/value_ext": value_ext, "loss/value_int": value_int}
    total = policy_gradient + value_loss - settings.ppo_entropy_coeff * entropy
    return Loss(total, terms | {"policy/entropy": entropy})


class A2CAgent:
    """Trains a policy, and the bonus when there is one.

    Args:
        trajectories: the buffer of self-imitation, whose gradient is never delayed.
        delayed: each rollout is played by the weights of one update ago. As in HTS-RL (Liu, Yeh and Schwing,
            2020), the gradient is then taken at those weights, and applied to the newest.
        summed: descend on the loss's sum over the steps, as A3C does, and not on its mean.
    """

    def __init__(
        self,
        policy: Policy,
        bonus: Bonus | None,
        settings: ActorCriticSettings,
        executor: Executor,
        trajectories: TrajectoryBuffer | None = None,
        delayed: bool = False,
        summed: bool = False,
    ) -> None:
        self.policy, self.settings, self.executor, self._summed = policy, settings, executor, summed
        self.extrinsic = ExtrinsicRewards(settings, executor.peers)
        self.intrinsic = IntrinsicRewards(bonus, settings, executor)
        self.imitation = Imitation(trajectories, settings.self_imitation, self.extrinsic, executor)
        self.state = TrainState(policy, self.extrinsic.modules | self.intrinsic.modules, settings, executor)
        self._played = self.state.add_copy("played") if delayed else policy

    def update(self, rollout: Rollout, schedule: Schedule, generator: torch.Generator) -> dict[str, float]:
        """Learn from one rollout, and return its metrics. `generator` draws the bonus's samples."""
        played, settings, executor = self._played, schedule.applied_to(self.settings), self.executor
        on_device = DeviceRollout(rollout, executor)
        extrinsic, intrinsic = self.extrinsic.rewards(rollout), self.intrinsic.rewards(on_device)
        targets = two_stream_gae(rollout, extrinsic, intrinsic.rewards, settings, executor.peers)
        dataset = Dataset(on_device, rollout.log_probs, targets.advantages, targets.returns)

        padding = rollout.padding
        samples = padding.columns(on_device.samples(), whole_sequences=played.hidden_state_size > 0)
        weight = samples.numel() if self._summed else 1
        bonus_samples = self.intrinsic.draw_samples(padding.drop_at(samples, samples), generator)
        (imitated,) = self.imitation.draw(1, samples.numel(), generator)
        loss = executor.backward(
            lambda part: a2c_loss(played, dataset[part], settings), played, samples, weight, padding=padding
        )
        bonus_losses = self.intrinsic.backward(intrinsic, bonus_samples, weight)
        if played is not self.policy:
            for newest, older in zip(self.policy.parameters(), played.parameters(), strict=True):
                newest.grad, older.grad = older.grad, None
            copy_weights(self.policy, played)  # they are playing the next rollout
        imitation_losses = self.imitation.backward(self.policy, imitated)
        norm = self.state.step(schedule.learning_rate, clip_apart=not settings.int_coeff)
        step = loss.metrics | bonus_losses | imitation_losses | norm
        executor.sync()

        self.policy.update_statistics(on_device.next_frames())  # last: the update saw what the actor saw
        return intrinsic.metrics | targets.metrics | executor.mean([step]) | self.imitation.remember(rollout)
