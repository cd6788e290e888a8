"""`Bonus: icm`: the Intrinsic Curiosity Module (Pathak et al., 2017) pays for surprising outcomes."""

import torch
from torch import Tensor

from rnd.bonus.base import Bonus, Transitions
from rnd.bonus.inverse_dynamics import InverseDynamics, dense
from rnd.spec import Spec

FORWARD_WEIGHT = 0.2  # the paper's beta


class ICMBonus(Bonus):
    """r = |F(f(s), a) - f(s')|^2 / 2, the error of a forward model F in an embedding f of `size` numbers.

    Only the inverse model trains f: the forward loss would teach it to be predictable.
    """

    stateless_rewards = True
    independent_losses = True

    def __init__(self, spec: Spec, size: int = 32, convolutions: bool = True) -> None:
        super().__init__()
        self.embed = InverseDynamics(spec, size, convolutions)
        self.forward_model = dense(size + spec.actions, spec.bonus_size, size)

    def rewards(self, transitions: Transitions) -> Tensor:
        before, after = (side.flatten(0, 1) for side in transitions.map_observations(self.embed))
        errors = self._surprise(before, after, transitions.actions.flatten(0, 1))
        return errors.view(transitions.shape) * ~transitions.resets

    def losses(self, batch: Transitions) -> dict[str, Tensor]:
        before, after, actions = (
            self.embed(batch.observations),
            self.embed(batch.next_observations),
            batch.actions,
        )
        inverse = self.embed.error(before, after, actions) * ~batch.resets
        forward = self._surprise(before.detach(), after.detach(), actions) * ~batch.resets
        return {"inverse": (1 - FORWARD_WEIGHT) * inverse.mean(), "forward": FORWARD_WEIGHT * forward.mean()}

    def _surprise(self, before: Tensor, after: Tensor, actions: Tensor) -> Tensor:
        predicted = self.forward_model(torch.cat([before, self.embed.as_vectors(actions)], dim=1))
        return 0.5 * (predicted - after).square().sum(1)
