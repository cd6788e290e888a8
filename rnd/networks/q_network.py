"""A dueling Q-network with a value for each stream, and how actions are chosen from it."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rnd.networks.distributions import action_mask
from rnd.networks.encoders import Encoder
from rnd.networks.layers import linear
from rnd.networks.trunk import Trunk, TrunkSettings, single_steps
from rnd.q_targets import unrescale

TEMPERATURE = 0.05  # at which Q-values stand for a policy, to clone an expert


class QValues(NamedTuple):
    streams: Tensor  # [L, B, actions, 2]: extrinsic and intrinsic, rescaled if the network is
    combined: Tensor  # [L, B, actions]: their weighted sum, without gradient, or -inf where masked
    sigmas: Tensor  # [L, B, actions], or [L, B, 0] without that head
    hidden_state: Tensor  # [B, hidden_state_size], after the last of the L steps


class QNetwork(Trunk):
    """Its buffers hold the rest of what playing depends on, so that they travel with the weights."""

    stream_weights: Tensor  # [2]: ExtCoeff and IntCoeff
    exploration: Tensor  # [2]: epsilon, and the weight of sigma

    def __init__(
        self,
        encoder: Encoder,
        actions: int,
        settings: TrunkSettings,
        rescaled: bool,
        with_sigma: bool,
        masked: bool = False,
    ) -> None:
        super().__init__(encoder, settings, extra_inputs=actions + 1, widened=False)
        self.actions, self.rescaled, self.masked = actions, rescaled, masked
        self.value_head, self.advantage_head = self._head(2), self._head(2 * actions)
        self.sigma_head = self._head(actions) if with_sigma else None
        self.register_buffer("stream_weights", torch.tensor([1.0, 0.0]))
        self.register_buffer("exploration", torch.tensor([1.0, 0.0]))

    def forward(
        self, stacks: Mapping[str, Tensor], starts: Tensor, hidden_state: Tensor, previous: Tensor
    ) -> QValues:
        """As `features`. An RNN also sees `previous`, [L, B, 2]: the action and reward before a state."""
        extra, mask = None, action_mask(stacks, starts, self.actions) if self.masked else None
        if self.hidden_state_size:
            chosen = previous[..., :1] == torch.arange(self.actions, device=previous.device)
            extra = torch.cat([chosen.float(), previous[..., 1:].tanh()], dim=-1) * ~starts.unsqueeze(-1)
        hidden, hidden_state = self.features(stacks, starts, hidden_state, extra)
        advantages = self.advantage_head(hidden).unflatten(-1, (self.actions, 2))
        streams = self.value_head(hidden).unsqueeze(-2) + advantages - advantages.mean(-2, keepdim=True)
        plain = unrescale(streams.detach()) if self.rescaled else streams.detach()
        sigmas = hidden[..., :0] if self.sigma_head is None else self.sigma_head(hidden)
        combined = (plain * self.stream_weights).sum(-1)
        return QValues(
            streams, combined if mask is None else combined.where(mask, -torch.inf), sigmas, hidden_state
        )

    def log_prob(self, stacks: Mapping[str, Tensor], actions: Tensor) -> Tensor:
        """Under a softmax of the extrinsic values, at single steps, [1, B, stack, *shape], without an RNN."""
        values = self(stacks, *single_steps(stacks), previous=actions)  # which only an RNN reads
        logits = (values.streams[..., 0] / TEMPERATURE).where(values.combined > -torch.inf, -torch.inf)
        return logits.log_softmax(-1).gather(-1, actions.unsqueeze(-1)).squeeze(-1)

    def _head(self, outputs: int) -> nn.Module:
        return nn.Sequential(linear(self.width, self.width), nn.ReLU(), linear(self.width, outputs, gain=0.1))


def values_of(actions: Tensor, streams: Tensor) -> Tensor:
    """[...] int64 and [..., actions, 2] -> [..., 2]."""
    return streams.gather(-2, actions[..., None, None].expand(*actions.shape, 1, 2)).squeeze(-2)


def epsilon_greedy(best: Tensor, epsilons: Tensor, draws: Tensor, allowed: Tensor) -> Tensor:
    """A uniform draw, [N], below epsilon picks any action that is `allowed`, by where it lies below it."""
    counts = allowed.cumsum(-1)
    ranks = (draws / epsilons * counts[:, -1]).long().minimum(counts[:, -1] - 1)
    return torch.where(draws < epsilons, (counts <= ranks.unsqueeze(-1)).sum(-1), best)
