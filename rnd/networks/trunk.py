"""The layers that every policy begins with: an encoder, a dense layer, and an RNN if it is recurrent."""

from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rnd.networks.encoders import Encoder, Preprocessor, Stacks
from rnd.networks.layers import linear
from rnd.networks.recurrence import unroll
from rnd.normalizers import pool_statistics
from rnd.peers import Peers


@dataclass(frozen=True)
class TrunkSettings:
    """The settings of the same names in docs/settings.md."""

    hidden_size: int
    recurrent: bool = False
    recurrent_cell: str = "gru"
    use_bf16: bool = False
    normalize_features: bool = False


class Trunk(nn.Module):
    """A hidden size of 256 gives the RND paper's layers. `width` is the size of the features.

    Without an RNN, a second, wider dense layer stands in its place if `widened`.
    """

    def __init__(
        self, encoder: Encoder, settings: TrunkSettings, extra_inputs: int = 0, widened: bool = True
    ) -> None:
        super().__init__()
        self.encoder, self._settings, hidden = encoder, settings, settings.hidden_size
        self.has_extra_inputs = settings.recurrent and extra_inputs > 0
        self.embedding = linear(encoder.features, hidden)
        self.core: nn.Module
        if not settings.recurrent:
            self.width, self.hidden_state_size = hidden * 7 // 4 if widened else hidden, 0
            self.core = linear(hidden, self.width) if widened else nn.Identity()
        elif settings.recurrent_cell == "gru":
            self.width, self.hidden_state_size = hidden, hidden
            self.core = nn.GRUCell(hidden + extra_inputs, hidden)
        else:
            self.width, self.hidden_state_size = hidden, 2 * hidden
            self.core = nn.LSTMCell(hidden + extra_inputs, hidden)

    def features(
        self, stacks: Stacks, starts: Tensor, hidden_state: Tensor, extra: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Run B sequences of L steps. Returns the features, [L, B, width], and the final hidden state.

        Args:
            stacks: each part [L, B, stack, *shape], or [1, L B, stack, *shape].
            starts: [L, B] bool, true at an episode's first state, where the hidden state is reset.
            hidden_state: [B, hidden_state_size] float32, from before the first step.
            extra: [L, B, extra_inputs] float32, more inputs for the RNN.
        """
        # Nearly all the arithmetic is in here. The rest stays float32, as the probability ratio is delicate.
        with torch.autocast(starts.device.type, torch.bfloat16) if self._settings.use_bf16 else nullcontext():
            hidden = self.embedding(self.encoder({name: part.flatten(0, 1) for name, part in stacks.items()}))
        hidden = hidden.float()
        if self._settings.normalize_features:
            hidden = nn.functional.layer_norm(hidden, hidden.shape[-1:])
        hidden = hidden.relu().view(*starts.shape, -1)
        if not self.hidden_state_size:
            return self.core(hidden).relu(), hidden_state
        inputs = hidden if extra is None else torch.cat([hidden, extra], -1)
        return unroll(self.core, inputs, starts, hidden_state)

    def update_statistics(self, frames: Stacks) -> None:
        """Add `frames`, each part [B, *shape], to the statistics of the encoder's Preprocessor."""
        for preprocessor in self._preprocessors():
            preprocessor.update_statistics(frames)

    def pool_statistics(self, peers: Peers) -> None:
        """From now on, those statistics are of all the peers' frames."""
        pool_statistics(self, peers)
        for preprocessor in self._preprocessors():
            preprocessor.peers = peers

    def _preprocessors(self) -> list[Preprocessor]:
        return [module for module in self.encoder.modules() if isinstance(module, Preprocessor)]


def single_steps(stacks: Stacks) -> tuple[Tensor, Tensor]:
    """`starts` and the hidden state, where the network is not recurrent."""
    part = next(iter(stacks.values()))
    return part.new_zeros(part.shape[:2], dtype=torch.bool), part.new_zeros(
        part.shape[1], 0, dtype=torch.float32
    )
