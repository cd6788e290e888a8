"""Double Q-learning on windows from a replay. DQN's are single transitions, and R2D2's are sequences."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rnd import losses
from rnd.agents.core import Core
from rnd.device_rollout import DeviceRollout
from rnd.networks.q_network import QNetwork, QValues, values_of
from rnd.q_targets import Returns, n_step_returns, unrescale
from rnd.rollout import Batch, Rollout
from rnd.weights import copy_weights

_TERMS = ("loss/value_ext", "loss/value_int", "loss/sigma", "value/mean_ext", "value/mean_int")
STEP_METRICS = (*_TERMS, "loss/predictor", "gradient_norm")


@dataclass(frozen=True)
class QSettings:
    """The settings of the same names in docs/settings.md."""

    burn_in_steps: int
    sequence_steps: int
    return_steps: int
    huber_limit: float | None
    exploration: str
    target_every_steps: int | None


class QAgent:
    """Trains a Q-network, and the bonus's predictor when there is one."""

    def __init__(self, core: Core[QNetwork], settings: QSettings) -> None:
        self.core, self.settings = core, settings
        self.target = core.add_copy("target") if settings.target_every_steps else core.policy
        self._term_weights = torch.tensor([*core.streams_in_use, 1.0, 0.0, 0.0]).to(core.engine.device)

    def refresh_target(self) -> None:
        copy_weights(self.core.policy, self.target)

    def take_in(self, rollout: Rollout, taken: Tensor) -> tuple[Tensor, dict[str, float]]:
        """Learn the statistics of a fresh rollout. Returns its absolute errors, [T, N], and its metrics.

        The errors are of the actor's Q-values: `taken`, [T, N, 2], and the rollout's, of the best actions.
        """
        core, (steps, envs), ahead = self.core, rollout.actions.shape, self.settings.return_steps
        bonuses, _, metrics = core.novelty(rollout, DeviceRollout(rollout, core.engine))
        rewards = torch.stack([core.game_rewards(rollout), bonuses], dim=-1)
        core.policy.update_statistics(rollout.next_frames())
        # The last steps look ahead only as far as the rollout goes. A time limit passes for a game over.
        blocks = (rewards, _discounts(core, rollout.ends), torch.ones_like(rollout.ends))
        rewards, discounts, is_step = (
            torch.cat([each, each.new_zeros(ahead - 1, *each.shape[1:])]) for each in blocks
        )
        returns = n_step_returns(rewards, discounts, is_step, ahead)
        reached = rollout.values[torch.arange(steps).unsqueeze(1) + returns.reach, torch.arange(envs)]
        errors = returns.targets(reached, core.policy.rescaled) - taken
        return (errors * core.policy.stream_weights.cpu()).sum(-1).abs(), metrics

    def learn(self, batch: Batch, learning_rate: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """One gradient step. Returns its STEP_METRICS, and the absolute errors, [length, B], on the host."""
        core, engine = self.core, self.core.engine
        window = _Window(batch, core, self.settings)
        states = torch.arange(batch.ages.numel()).view(batch.ages.shape)
        errors = torch.zeros(self.settings.sequence_steps * len(batch.weights)).to(engine.device)

        def terms_and_errors(piece: Tensor) -> Tensor:
            terms, own = self._terms(window, piece)
            return torch.cat([terms, errors.index_add(0, piece[: len(own)].flatten(), own.flatten())])

        weights = torch.cat([self._term_weights, errors])
        terms, errors = engine.set_gradients(core.policy, terms_and_errors, weights, states).split(
            [len(_TERMS), len(errors)]
        )
        share = core.predictor_share(states[: self.settings.sequence_steps], generator)
        predictor_error = core.set_predictor_gradients(window.next_frames, window.features, share)
        results = torch.cat([terms, torch.stack([predictor_error, core.step(learning_rate)]), errors])
        engine.after_piece()
        metrics, errors = engine.download(results).split([len(STEP_METRICS), len(errors)])
        return metrics, errors.view(self.settings.sequence_steps, -1)

    def _terms(self, window: "_Window", states: Tensor) -> tuple[Tensor, Tensor]:
        """Of the windows that are the columns of `states`: their part of `_TERMS`, and their errors."""
        policy, settings = self.core.policy, self.settings
        steps = states[: settings.sequence_steps]  # as the window's rows count them, from the burn-in's end
        returns = Returns._make(each[steps] for each in window.returns)
        online, best_values = self._predict(window, states, returns.reach)
        actions, weights = window.actions[steps], window.weights[steps]

        values = values_of(actions, online.streams)
        errors = returns.targets(best_values, policy.rescaled) - values
        combined = (errors.detach() * policy.stream_weights).sum(-1)
        sigma_loss = torch.zeros_like(combined)
        if policy.sigma_head is not None:
            sigmas = online.sigmas.gather(-1, actions.unsqueeze(-1)).squeeze(-1)
            sigma_loss = losses.sigma_error(sigmas, combined, squared=settings.exploration == "variance")
        fitted = torch.stack([*losses.huber(errors, settings.huber_limit).unbind(-1), sigma_loss])
        plain = unrescale(values.detach()) if policy.rescaled else values.detach()
        terms = torch.cat([fitted * weights, plain.movedim(-1, 0)]).sum((1, 2))
        return terms / len(window.weights), combined.abs()

    def _predict(self, window: "_Window", states: Tensor, reach: Tensor) -> tuple[QValues, Tensor]:
        """The values of the steps to learn from, and the target's of the best action where each reaches."""
        policy, first, length = self.core.policy, self.settings.burn_in_steps, self.settings.sequence_steps
        memory, learned = window.on_device.memory_at(states[0]), states[first : first + length]
        with torch.no_grad():
            burnt_in = (
                window.predict(policy, states[:first], memory).memory if first and memory.numel() else memory
            )
        online = window.predict(policy, learned, burnt_in)
        with torch.no_grad():
            if not policy.memory_size:
                reached = learned + reach * window.size
                best = window.predict(policy, reached, memory).combined.argmax(-1)
                return online, values_of(best, window.predict(self.target, reached, memory).streams)
            onward = window.predict(policy, states[first + length :], online.memory)
            best = torch.cat([online.combined, onward.combined]).argmax(-1)
            values = values_of(best, window.predict(self.target, states, memory).streams[first:])
            rows = torch.arange(length, device=reach.device).unsqueeze(1) + reach
            return online, values.gather(0, rows.unsqueeze(-1).expand(-1, -1, 2))


class _Window:
    """A batch on the device, with the bonus as it is now. State t B + b is row t of window b.

    Steps are numbered alike, but from the end of the burn-in.
    """

    def __init__(self, batch: Batch, core: Core[QNetwork], settings: QSettings) -> None:
        device, first, length = core.engine.device, settings.burn_in_steps, settings.sequence_steps
        self.on_device, self.size = DeviceRollout(batch, core.engine), len(batch.weights)
        self._burn_in_samples = first * self.size
        self._previous = batch.previous.flatten(0, 1).to(device)
        self.actions = batch.actions[first : first + length].flatten().to(device)
        self.weights = (batch.is_step[first : first + length] * batch.weights).flatten().to(device)

        rewards = core.as_learned(batch.rewards[first:])
        bonuses, self.features = torch.zeros_like(rewards), torch.zeros(0)
        if core.bonus is not None:
            raw, self.features = self.on_device.score_all(core.bonus, first)
            bonuses = core.bonus.scaler.divide(raw)
        returns = n_step_returns(
            torch.stack([rewards, bonuses], dim=-1),
            _discounts(core, batch.terminated[first:]),
            batch.is_step[first:],
            settings.return_steps,
        )
        self.returns = [each.flatten(0, 1).to(device) for each in returns]

    def predict(self, network: QNetwork, states: Tensor, memory: Tensor) -> QValues:
        return network(*self.on_device.inputs(states), memory, self._previous[states])

    def next_frames(self, steps: Tensor) -> dict[str, Tensor]:
        return self.on_device.next_frames(steps + self._burn_in_samples)


def _discounts(core: Core, ends: Tensor) -> Tensor:
    """[T, B] -> [T, B, 2]. The intrinsic stream runs on through the end of a game."""
    intrinsic = torch.full(ends.shape, core.settings.int_reward_discount)
    return torch.stack([core.settings.ext_reward_discount * ~ends, intrinsic], dim=-1)
