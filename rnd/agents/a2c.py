"""The advantage actor-critic: one gradient step on each rollout. A2C and each worker of A3C take it."""

import torch
from torch import Tensor

from rnd import losses
from rnd.agents.core import Core, Schedule
from rnd.agents.streams import LOSS_TERMS, ActorCriticSettings, Streams
from rnd.device_rollout import DeviceRollout
from rnd.networks.policy import Policy, log_probs_of
from rnd.rollout import Rollout
from rnd.weights import copy_weights

_STEP_METRICS = (*LOSS_TERMS, "loss/predictor", "gradient_norm")


class A2CAgent:
    """Trains a policy, and the bonus's predictor when there is one.

    Args:
        delayed: each rollout is played by the weights of one update ago. As in HTS-RL (Liu, Yeh and Schwing,
            2020), the gradient is then taken at those weights, and applied to the newest.
        summed: descend on the loss's sum over the steps, as A3C does, and not on its mean.
    """

    def __init__(
        self, core: Core[Policy], settings: ActorCriticSettings, delayed: bool = False, summed: bool = False
    ) -> None:
        self.core, self.streams, self._summed = core, Streams(core, settings), summed
        self._played = core.add_copy("played") if delayed else core.policy
        self._term_weights = torch.tensor(self.streams.loss_weights).to(core.engine.device)

    def update(self, rollout: Rollout, schedule: Schedule, generator: torch.Generator) -> dict[str, float]:
        """Learn from one rollout, and return its metrics. `generator` draws the predictor's share."""
        core, engine = self.core, self.core.engine
        on_device = DeviceRollout(rollout, engine)
        bonuses, features, metrics = core.novelty(rollout, on_device)
        *estimates, explained = self.streams.estimate(rollout, rollout.values, bonuses, schedule.int_coeff)
        actions, advantages, returns = (
            each.flatten(0, 1).to(engine.device) for each in (rollout.actions, *estimates)
        )
        samples = torch.arange(len(actions)).view(len(rollout.actions) if core.policy.memory_size else 1, -1)

        def policy_terms(piece: Tensor) -> Tensor:
            log_probs, values, _ = on_device.predict(self._played, piece)
            terms = [
                -log_probs_of(actions[piece], log_probs) * advantages[piece],
                *losses.value_error(values, returns[piece]).unbind(-1),
                losses.entropy(log_probs),
            ]
            return torch.stack(terms).sum((1, 2)) / samples.numel()

        weight, share = samples.numel() if self._summed else 1, core.predictor_share(samples, generator)
        terms = engine.set_gradients(self._played, policy_terms, weight * self._term_weights, samples)
        error = core.set_predictor_gradients(on_device.next_frames, features, share, weight)
        if self._played is not core.policy:
            for newest, played in zip(core.policy.parameters(), self._played.parameters(), strict=True):
                newest.grad = played.grad
            copy_weights(core.policy, self._played)  # they are playing the next rollout
        norm = core.step(schedule.learning_rate)
        engine.after_piece()
        metrics |= explained | core.report(_STEP_METRICS, torch.cat([terms, torch.stack([error, norm])]))

        # Last, so that the update saw the observations as the actor did.
        core.policy.update_statistics(rollout.next_frames())
        return core.without_unused(metrics)
