"""The paper's actor-critic, with two value heads."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from rnd.networks.distributions import Distribution, action_mask
from rnd.networks.encoders import Encoder
from rnd.networks.layers import linear
from rnd.networks.trunk import Trunk, TrunkSettings, single_steps


class Prediction(NamedTuple):
    pi: Tensor  # [L, B, P]: the parameters of the action distribution
    values: Tensor  # [L, B, 2]: extrinsic, intrinsic
    hidden_state: Tensor  # [B, hidden_state_size], after the last of the L steps


class Policy(Trunk):
    """Maps sequences of frame stacks to action distributions and values."""

    def __init__(self, encoder: Encoder, distribution: Distribution, settings: TrunkSettings) -> None:
        super().__init__(encoder, settings)
        self.action_residual = linear(self.width, self.width, gain=0.1)
        self.value_residual = linear(self.width, self.width, gain=0.1)
        self.action_head = linear(self.width, distribution.outputs, gain=0.01)
        self.value_head = linear(self.width, 2, gain=0.01)
        self.distribution = distribution

    def forward(self, stacks: Mapping[str, Tensor], starts: Tensor, hidden_state: Tensor) -> Prediction:
        """The arguments are those of `features`."""
        mask = action_mask(stacks, starts, self.distribution.outputs) if self.distribution.masked else None
        hidden, hidden_state = self.features(stacks, starts, hidden_state)
        outputs = self.action_head(hidden + self.action_residual(hidden).relu())
        values = self.value_head(hidden + self.value_residual(hidden).relu())
        return Prediction(self.distribution(outputs, mask), values, hidden_state)

    def predict_steps(self, stacks: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """`pi` and the values of a policy that is not recurrent, on single steps, [1, B, stack, *shape]."""
        return self(stacks, *single_steps(stacks))[:2]

    def log_prob(self, stacks: Mapping[str, Tensor], actions: Tensor) -> Tensor:
        """Of these actions at such single steps."""
        return self.distribution.log_prob(self.predict_steps(stacks)[0], actions)
