"""`Bonus: e3b`: the elliptical episodic bonus (Henaff et al., 2022), a count for states that never repeat."""

import numpy as np
import torch
from torch import Tensor

from rnd.bonus.base import Bonus, Transitions
from rnd.bonus.inverse_dynamics import InverseDynamics
from rnd.spec import Spec, check_option


class E3BBonus(Bonus):
    """r = f' C^-1 f, where f embeds s' in `size` numbers, and C = ridge I + the sum of f f' over the episode.

    The sum includes the episode's first state. C^-1 is float64, which long episodes need to keep it positive.
    """

    independent_losses = True
    environment_state = ("inverses",)

    def __init__(self, spec: Spec, size: int = 32, ridge: float = 0.1, convolutions: bool = True) -> None:
        super().__init__()
        check_option("ridge", ridge, 1e-4, 1e4)
        self.embed = InverseDynamics(spec, size, convolutions)
        self._empty = np.eye(size) / ridge
        self.inverses = torch.from_numpy(np.tile(self._empty, (spec.num_envs, 1, 1)))

    def rewards(self, transitions: Transitions) -> Tensor:
        both = transitions.to_host(torch.stack(transitions.map_observations(self.embed)))
        (before, after), inverses = both.double().numpy(), self.inverses.numpy()
        rewards = np.zeros(transitions.shape, np.float32)
        for step, starts in enumerate(transitions.to_host(transitions.episode_starts).numpy()):
            for env in np.flatnonzero(starts):
                inverses[env] = self._empty
                _add(inverses[env], before[step, env])
            rewards[step] = _add(inverses, after[step])
        return torch.from_numpy(rewards) * ~transitions.to_host(transitions.resets)

    def losses(self, batch: Transitions) -> dict[str, Tensor]:
        before, after = self.embed(batch.observations), self.embed(batch.next_observations)
        return {"inverse": (self.embed.error(before, after, batch.actions) * ~batch.resets).mean()}


def _add(inverses: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    """Add f f' to each C by Sherman and Morrison's formula, in place. Returns f' C^-1 f from before."""
    u = inverses @ embeddings[..., None]
    bonuses = embeddings[..., None, :] @ u
    inverses -= u * (u.swapaxes(-1, -2) / (1 + bonuses))
    return bonuses[..., 0, 0]
