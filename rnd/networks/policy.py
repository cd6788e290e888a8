"""The paper's actor-critic, with two value heads."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from rnd.networks.encoders import Encoder
from rnd.networks.layers import linear
from rnd.networks.trunk import Trunk, TrunkSettings


class Prediction(NamedTuple):
    log_probs: Tensor  # [L, B, actions]
    values: Tensor  # [L, B, 2]: extrinsic, intrinsic
    hidden_state: Tensor  # [B, hidden_state_size], after the last of the L steps


class Policy(Trunk):
    """Maps sequences of frame stacks to action probabilities and values."""

    def __init__(self, encoder: Encoder, actions: int, settings: TrunkSettings) -> None:
        super().__init__(encoder, settings)
        self.action_residual = linear(self.width, self.width, gain=0.1)
        self.value_residual = linear(self.width, self.width, gain=0.1)
        self.action_head = linear(self.width, actions, gain=0.01)
        self.value_head = linear(self.width, 2, gain=0.01)

    def forward(self, stacks: Mapping[str, Tensor], starts: Tensor, hidden_state: Tensor) -> Prediction:
        """The arguments are those of `features`."""
        hidden, hidden_state = self.features(stacks, starts, hidden_state)
        logits = self.action_head(hidden + self.action_residual(hidden).relu())
        values = self.value_head(hidden + self.value_residual(hidden).relu())
        return Prediction(logits.log_softmax(-1), values, hidden_state)


def log_probs_of(actions: Tensor, log_probs: Tensor) -> Tensor:
    """[...] int64 and [..., actions] -> [...]."""
    return log_probs.gather(-1, actions.unsqueeze(-1)).squeeze(-1)


def sample_actions(log_probs: Tensor, draws: Tensor) -> Tensor:
    """Invert the cumulative distribution: [N, actions] and uniform draws [N] -> [N] int64.

    The caller brings the randomness, so that a seed means the same on every device.
    """
    return (log_probs[:, :-1].exp().cumsum(-1) <= draws.unsqueeze(-1)).sum(-1)
