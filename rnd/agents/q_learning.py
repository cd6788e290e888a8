"""Double Q-learning on windows from a replay buffer: single transitions for DQN, and sequences for R2D2."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass

import torch
from torch import Tensor

from rnd import losses
from rnd.agents.cloning import Cloning
from rnd.agents.extrinsic import ExtrinsicRewards, ExtrinsicSettings
from rnd.agents.train_state import OptimizerSettings, Schedule, TrainState
from rnd.bonus import Bonus
from rnd.bonus.intrinsic import IntrinsicRewards, IntrinsicSettings, Scored
from rnd.execution.device_rollout import DeviceRollout
from rnd.execution.executor import Executor, Loss
from rnd.networks.q_network import QNetwork, QValues, values_of
from rnd.q_targets import Returns, n_step_reach, n_step_returns, unrescale
from rnd.rollout import Batch, Rollout
from rnd.weights import copy_weights

# An expert shows where to begin. Its weight fades over this share of the budget, as it would bias the values.
EXPERT_WEIGHT, EXPERT_FADE = 0.01, 0.1


@dataclass(frozen=True)
class QSettings(OptimizerSettings, ExtrinsicSettings, IntrinsicSettings):
    """The settings of the same names in docs/settings.md. Without a bonus, `int_coeff` is 0."""

    ext_coeff: float
    int_coeff: float
    burn_in_steps: int
    sequence_steps: int
    return_steps: int
    huber_limit: float | None
    exploration: str
    target_every_steps: int | None


class QAgent:
    """Trains a Q-network, and the bonus when there is one."""

    def __init__(
        self, policy: QNetwork, bonus: Bonus | None, settings: QSettings, executor: Executor
    ) -> None:
        self.policy, self.settings, self.executor = policy, settings, executor
        self.extrinsic = ExtrinsicRewards(settings, executor.peers)
        self.intrinsic = IntrinsicRewards(bonus, settings, executor)
        self.state = TrainState(policy, self.extrinsic.modules | self.intrinsic.modules, settings, executor)
        self.target = self.state.add_copy("target") if settings.target_every_steps else policy
        self.cloning = Cloning(executor)

    def update_target(self) -> None:
        copy_weights(self.policy, self.target)

    def observe(self, rollout: Rollout, taken: Tensor, schedule: Schedule) -> tuple[Tensor, Scored]:
        """Update the statistics from a fresh rollout. Returns its absolute TD errors, [T, N], and its bonus.

        The errors are of the actor's Q-values: `taken`, [T, N, 2], and the rollout's, of the greedy actions.
        """
        (steps, envs), ahead = rollout.actions.shape, self.settings.return_steps
        intrinsic = self.intrinsic.rewards(on_device := DeviceRollout(rollout, self.executor))
        rewards = torch.stack([self.extrinsic.rewards(rollout), intrinsic.rewards], dim=-1)
        self.policy.update_statistics(on_device.next_frames())
        # The last steps look ahead only as far as the rollout goes. A truncation passes for a termination.
        blocks = (
            rewards,
            _discounts(rollout.ends, schedule.applied_to(self.settings)),
            torch.ones_like(rollout.ends),
        )
        rewards, discounts, is_step = (
            torch.cat([block, block.new_zeros(ahead - 1, *block.shape[1:])]) for block in blocks
        )
        returns = n_step_returns(rewards, discounts, is_step, ahead)
        reached = rollout.values[torch.arange(steps).unsqueeze(1) + returns.reach, torch.arange(envs)]
        errors = returns.targets(reached, self.policy.rescaled) - taken
        return (errors * self.policy.stream_weights.cpu()).sum(-1).abs(), intrinsic

    def learn(
        self,
        batch: Batch,
        schedule: Schedule,
        generator: torch.Generator,
        ahead: Sequence["Future[QValues]"] = (),
    ) -> tuple[dict[str, float], Tensor]:
        """One gradient step. Returns its metrics, and the absolute TD errors, [length, B], on the host.

        `ahead` is `look_ahead` of the online and of the target network, if other threads are running those.
        """
        settings, executor = schedule.applied_to(self.settings), self.executor
        first = settings.burn_in_steps
        on_device = DeviceRollout(batch, executor)
        intrinsic = self.intrinsic.replayed_rewards(on_device, first, batch.intrinsic)
        extrinsic = self.extrinsic.scale(self.extrinsic.clip(batch.rewards[first:]))
        rewards = torch.stack([extrinsic, intrinsic.rewards], dim=-1)
        discounts = _discounts(batch.terminated[first:], settings)
        returns = n_step_returns(rewards, discounts, batch.is_step[first:], self.settings.return_steps)
        windows = _Windows(batch, on_device, returns, ahead)

        states = torch.arange(batch.ages.numel()).view(batch.ages.shape)
        loss = executor.backward(lambda part: self._q_loss(windows, part, settings), self.policy, states)
        bonus_samples = self.intrinsic.draw_samples(states[first:][: self.settings.sequence_steps], generator)
        metrics = loss.metrics | self.intrinsic.backward(intrinsic, bonus_samples)
        if schedule.spent < EXPERT_FADE and (shown := self.cloning.draw(1, generator)[0]) is not None:
            weight = executor.upload(torch.tensor([EXPERT_WEIGHT * (1 - schedule.spent / EXPERT_FADE)]))[0]
            metrics |= self.cloning.backward(self.policy, shown, weight)
        metrics |= self.state.step(schedule.learning_rate, clip_apart=not settings.int_coeff)
        assert loss.per_sample is not None
        results = torch.cat([torch.stack(list(metrics.values())), loss.per_sample.flatten()])
        executor.sync()
        means, errors = executor.download(results).split([len(metrics), loss.per_sample.numel()])
        return dict(zip(metrics, means.tolist(), strict=True)), errors.view(loss.per_sample.shape)

    @torch.no_grad()
    def look_ahead(self, network: QNetwork, batch: Batch) -> QValues:
        """A feedforward network's values of the states that the batch's n-step returns reach."""
        first, on_device = self.settings.burn_in_steps, DeviceRollout(batch, self.executor)
        reach = n_step_reach(batch.is_step[first:], self.settings.return_steps)
        reached = on_device.samples(first)[: len(reach)] + reach * on_device.envs
        return network(*on_device.inputs(reached), batch.previous.flatten(0, 1)[reached])

    def _q_loss(self, windows: "_Windows", states: Tensor, settings: QSettings) -> Loss:
        """Each stream's Huber loss on its n-step TD error, for the windows in the columns of `states`."""
        policy = self.policy
        steps = states[settings.burn_in_steps :][: settings.sequence_steps]
        returns = Returns._make(block[states[: settings.sequence_steps]] for block in windows.returns)
        online, next_values = self._predict(windows, states, returns.reach)
        actions, weights = windows.on_device.actions[steps], windows.weights[steps]

        values = values_of(actions, online.streams)
        td_errors = returns.targets(next_values, policy.rescaled) - values
        combined = (td_errors.detach() * policy.stream_weights).sum(-1)
        huber = losses.huber(td_errors, settings.huber_limit) * weights.unsqueeze(-1)
        value_ext, value_int = huber.mean((0, 1)).unbind()
        # A stream without weight must not shape the shared layers either.
        total = bool(settings.ext_coeff) * value_ext + bool(settings.int_coeff) * value_int
        metrics = {"loss/value_ext": value_ext, "loss/value_int": value_int}
        if policy.sigma_head is not None:
            sigmas = online.sigmas.gather(-1, actions.unsqueeze(-1)).squeeze(-1)
            sigma_errors = losses.sigma_error(sigmas, combined, squared=settings.exploration == "variance")
            metrics["loss/sigma"] = (sigma_errors * weights).mean()
            total = total + metrics["loss/sigma"]
        plain = unrescale(values.detach()) if policy.rescaled else values.detach()
        metrics["value/mean_ext"], metrics["value/mean_int"] = plain.mean((0, 1)).unbind()
        return Loss(total, metrics, per_sample=combined.abs())

    def _predict(self, windows: "_Windows", states: Tensor, reach: Tensor) -> tuple[QValues, Tensor]:
        """The online values of the steps to learn from, and the target network's at the states they reach."""
        policy, first, length = self.policy, self.settings.burn_in_steps, self.settings.sequence_steps
        stored, learned = windows.on_device.hidden_states[states[0]], states[first : first + length]
        with torch.no_grad():
            burns_in = first and policy.hidden_state_size
            burnt_in = windows.predict(policy, states[:first], stored).hidden_state if burns_in else stored
        online = windows.predict(policy, learned, burnt_in)
        with torch.no_grad():
            if not policy.hidden_state_size:
                reached = learned + reach * windows.on_device.envs
                greedy, target = [future.result() for future in windows.ahead] or [
                    windows.predict(network, reached, stored) for network in (policy, self.target)
                ]
                return online, values_of(greedy.combined.argmax(-1), target.streams)
            onward = windows.predict(policy, states[first + length :], online.hidden_state)
            best = torch.cat([online.combined, onward.combined]).argmax(-1)
            values = values_of(best, windows.predict(self.target, states, stored).streams[first:])
            rows = torch.arange(length, device=reach.device).unsqueeze(1) + reach
            return online, values.gather(0, rows.unsqueeze(-1).expand(-1, -1, 2))


def _discounts(ends: Tensor, settings: QSettings) -> Tensor:
    """[T, B] -> [T, B, 2]. The intrinsic return is non-episodic."""
    intrinsic = torch.full(ends.shape, settings.int_reward_discount)
    return torch.stack([settings.ext_reward_discount * ~ends, intrinsic], dim=-1)


class _Windows:
    """A batch on the device. State t B + b is row t of window b; `returns` begin after the burn-in."""

    def __init__(
        self, batch: Batch, on_device: DeviceRollout, returns: Returns, ahead: Sequence["Future[QValues]"]
    ) -> None:
        self.on_device, self.ahead, upload = on_device, ahead, on_device.executor.upload
        self.weights = upload((batch.is_step * batch.weights).flatten())
        self.returns = [upload(block.flatten(0, 1)) for block in returns]
        self._previous = upload(batch.previous.flatten(0, 1))

    def predict(self, network: QNetwork, states: Tensor, hidden_state: Tensor) -> QValues:
        return network(*self.on_device.stacks_and_starts(states), hidden_state, self._previous[states])
