"""Action distributions: all that a policy, its losses and its actor know about the kind of action.

`forward` turns the policy head's outputs into the distribution's parameters, and the other methods read them.
Sampling inverts the cumulative distribution at the caller's uniform draws, so that a seed means the same on
every device.
"""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

_MASKED = -1e9  # a logit whose probability is 0. With -inf, 0 log 0 would be NaN
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_HALF_A_DRAW = 2.0**-25  # draws are multiples of 2^-24, and 0 has no finite quantile


class Distribution(nn.Module):
    """`outputs` is the size of the policy head. With `masked`, the observation ends with an action mask."""

    def __init__(self, outputs: int, masked: bool = False) -> None:
        super().__init__()
        self.outputs, self.masked = outputs, masked

    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> Tensor:
        """[..., outputs] -> the parameters, [..., P]."""
        raise NotImplementedError

    def log_prob(self, parameters: Tensor, actions: Tensor) -> Tensor:
        """[..., P] and [..., *action shape] -> [...]."""
        raise NotImplementedError

    def entropy(self, parameters: Tensor) -> Tensor:
        """In nats: [..., P] -> [...]."""
        raise NotImplementedError

    def sample(self, parameters: Tensor, draws: Tensor) -> Tensor:
        """On the host. `draws` have the shape of the actions, and lie in [0, 1)."""
        raise NotImplementedError

    def mode(self, parameters: Tensor) -> Tensor:
        raise NotImplementedError


class Categorical(Distribution):
    """One choice. The parameters are the log-probabilities."""

    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return _apply(mask, outputs).log_softmax(-1)

    def log_prob(self, parameters: Tensor, actions: Tensor) -> Tensor:
        return parameters.gather(-1, actions.unsqueeze(-1)).squeeze(-1)

    def entropy(self, parameters: Tensor) -> Tensor:
        return -(parameters.exp() * parameters).sum(-1)

    def sample(self, parameters: Tensor, draws: Tensor) -> Tensor:
        choices = _quantile(parameters, draws)
        return choices.minimum(_last_allowed(parameters)) if self.masked else choices

    def mode(self, parameters: Tensor) -> Tensor:
        return parameters.argmax(-1)


class MultiCategorical(Categorical):
    """An independent choice among each of `counts`. The parameters are their rows, padded to one length."""

    _columns: Tensor

    def __init__(self, counts: Sequence[int], masked: bool = False) -> None:
        super().__init__(sum(counts), masked)
        self._shape, sizes, places = (
            (len(counts), max(counts)),
            torch.tensor(counts),
            torch.arange(max(counts)),
        )
        columns = (sizes.cumsum(0) - sizes).unsqueeze(1) + places
        padded = columns.where(places < sizes.unsqueeze(1), self.outputs)
        self.register_buffer("_columns", padded.flatten(), persistent=False)

    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> Tensor:
        logits = functional.pad(_apply(mask, outputs), (0, 1), value=_MASKED).index_select(-1, self._columns)
        return self._rows(logits).log_softmax(-1).flatten(-2)

    def log_prob(self, parameters: Tensor, actions: Tensor) -> Tensor:
        return super().log_prob(self._rows(parameters), actions).sum(-1)

    def sample(self, parameters: Tensor, draws: Tensor) -> Tensor:
        return _quantile(rows := self._rows(parameters), draws).minimum(_last_allowed(rows))

    def mode(self, parameters: Tensor) -> Tensor:
        return self._rows(parameters).argmax(-1)

    def _rows(self, parameters: Tensor) -> Tensor:
        return parameters.unflatten(-1, self._shape)


class Gaussian(Distribution):
    """Diagonal, with a learned standard deviation that is the same in all states, and starts at 1.

    The parameters are the means, then the logarithms of the deviations. The environment clips the actions.
    """

    def __init__(self, outputs: int) -> None:
        super().__init__(outputs)
        self.log_std = nn.Parameter(torch.zeros(outputs))

    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return torch.cat([outputs, self.log_std.expand_as(outputs)], dim=-1)

    def log_prob(self, parameters: Tensor, actions: Tensor) -> Tensor:
        mean, log_std = parameters.chunk(2, dim=-1)
        return -(0.5 * ((actions - mean) / log_std.exp()).square() + log_std + _LOG_SQRT_2PI).sum(-1)

    def entropy(self, parameters: Tensor) -> Tensor:
        return (parameters[..., self.outputs :] + 0.5 + _LOG_SQRT_2PI).sum(-1)

    def sample(self, parameters: Tensor, draws: Tensor) -> Tensor:
        mean, log_std = parameters.chunk(2, dim=-1)
        return mean + log_std.exp() * torch.special.ndtri(draws.double() + _HALF_A_DRAW).float()

    def mode(self, parameters: Tensor) -> Tensor:
        return parameters[..., : self.outputs]


def action_mask(stacks: Mapping[str, Tensor], starts: Tensor, actions: int) -> Tensor:
    """[L, B, actions] bool, from the end of each stack's newest vector. The arguments are a network's."""
    return stacks["vector"][:, :, -1, -actions:].reshape(*starts.shape, actions) > 0


def _apply(mask: Tensor | None, logits: Tensor) -> Tensor:
    return logits if mask is None else logits.where(mask, _MASKED)


def _quantile(log_probs: Tensor, draws: Tensor) -> Tensor:
    return (log_probs[..., :-1].exp().cumsum(-1) <= draws.unsqueeze(-1)).sum(-1)


def _last_allowed(log_probs: Tensor) -> Tensor:
    """Rounded probabilities may add up to less than a draw, which would then fall on a masked choice."""
    return ((log_probs > _MASKED / 2) * torch.arange(log_probs.shape[-1])).amax(-1)
