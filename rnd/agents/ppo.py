"""The RND-PPO update: score the rollout, estimate two streams of advantages, and descend."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from rnd import losses
from rnd.agents.core import Core, Schedule
from rnd.agents.streams import LOSS_TERMS, ActorCriticSettings, Streams
from rnd.device_rollout import DeviceRollout
from rnd.networks.policy import Policy, log_probs_of
from rnd.rollout import Rollout, shuffled_minibatches

LAG_WEIGHT_LIMIT = 2.0  # keeps a rare action from dominating a minibatch
_STEP_METRICS = (*LOSS_TERMS, "policy/kl", "policy/clip_fraction", "loss/predictor", "gradient_norm")


@dataclass(frozen=True)
class PPOSettings(ActorCriticSettings):
    """The settings of the same names in docs/settings.md."""

    batch_size: int  # over all peers
    ppo_passes: int
    ppo_clip_range: float
    lag_correction: bool


class _Targets(NamedTuple):
    """What the minibatches are fitted to, on the device, with a row per sample."""

    actions: Tensor
    log_probs: Tensor  # the centre of the clip
    advantages: Tensor
    returns: Tensor  # [T N, 2]
    features: Tensor  # [T N, features]: the bonus's target network's


class RNDPPOAgent:
    """Trains a policy, and the bonus's predictor when there is one."""

    def __init__(self, core: Core[Policy], settings: PPOSettings) -> None:
        self.core, self.settings, self.streams = core, settings, Streams(core, settings)
        self._term_weights = torch.tensor([*self.streams.loss_weights, 0.0, 0.0]).to(core.engine.device)

    def update(self, rollout: Rollout, schedule: Schedule, generator: torch.Generator) -> dict[str, float]:
        """Learn from one rollout, and return its metrics. `generator` draws the minibatches."""
        core, engine = self.core, self.core.engine
        on_device = DeviceRollout(rollout, engine)
        bonuses, features, metrics = core.novelty(rollout, on_device)

        values, log_probs = rollout.values, rollout.log_probs
        if self.settings.lag_correction:
            # The decoupled objective (Hilton et al.): the newest weights give the values and the
            # centre of the clip, and each sample is weighted by how likely they make its action.
            all_log_probs, values = on_device.predict_all(core.policy)
            log_probs = log_probs_of(rollout.actions, all_log_probs[:-1])
        advantages, returns, explained = self.streams.estimate(rollout, values, bonuses, schedule.int_coeff)
        advantages *= (log_probs - rollout.log_probs).exp().clamp(max=LAG_WEIGHT_LIMIT)

        rows = (rollout.actions, log_probs, advantages, returns)
        targets = _Targets._make([*(each.flatten(0, 1).to(engine.device) for each in rows), features])
        plan, totals = self._plan(rollout, generator), torch.zeros(len(_STEP_METRICS)).to(engine.device)
        for minibatch, share in plan:
            totals = totals + self._descend(on_device, targets, minibatch, share, schedule.learning_rate)
            engine.after_piece()
        metrics |= explained | core.report(_STEP_METRICS, totals.cpu() / len(plan))

        # Last, so that the update saw the observations as the actor did.
        core.policy.update_statistics(rollout.next_frames())
        return core.without_unused(metrics)

    def _plan(self, rollout: Rollout, generator: torch.Generator) -> list[tuple[Tensor, Tensor]]:
        """Every minibatch, [L, B], with the predictor's random share of it, sent to the device ahead."""
        core, (steps, envs) = self.core, rollout.actions.shape
        size, recurrent = self.settings.batch_size // core.engine.peers.count, core.policy.memory_size > 0
        return [
            (minibatch.contiguous().to(core.engine.device), core.predictor_share(minibatch, generator))
            for _ in range(self.settings.ppo_passes)
            for minibatch in shuffled_minibatches(steps, envs, size, recurrent, generator)
        ]

    def _descend(
        self, rollout: DeviceRollout, targets: _Targets, minibatch: Tensor, share: Tensor, rate: float
    ) -> Tensor:
        """One gradient step. Returns its `_STEP_METRICS`, without waiting for the device."""

        def policy_terms(piece: Tensor) -> Tensor:
            return self._policy_terms(rollout, targets, piece) / minibatch.numel()

        terms = self.core.engine.set_gradients(self.core.policy, policy_terms, self._term_weights, minibatch)
        error = self.core.set_predictor_gradients(rollout.next_frames, targets.features, share)
        return torch.cat([terms, torch.stack([error, self.core.step(rate)])])

    def _policy_terms(self, rollout: DeviceRollout, targets: _Targets, piece: Tensor) -> Tensor:
        """The first six `_STEP_METRICS`, summed over the samples in `piece`, [L, B]."""
        log_probs, values, _ = rollout.predict(self.core.policy, piece)
        log_ratios = log_probs_of(targets.actions[piece], log_probs) - targets.log_probs[piece]
        terms = [
            losses.clipped_surrogate(log_ratios, targets.advantages[piece], self.settings.ppo_clip_range),
            *losses.value_error(values, targets.returns[piece]).unbind(-1),
            losses.entropy(log_probs),
            losses.approximate_kl(log_ratios.detach()),
            losses.clipped(log_ratios.detach(), self.settings.ppo_clip_range),
        ]
        return torch.stack(terms).sum((1, 2))
