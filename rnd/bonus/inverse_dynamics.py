"""The embedding that ICM and E3B share. It learns only what the agent's actions change."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from rnd.networks.encoders import MLPEncoder, NatureEncoder
from rnd.networks.layers import linear
from rnd.spec import Spec, check_option


class InverseDynamics(nn.Module):
    """Embeds frames, each part [B, *shape] -> [B, size], and predicts the action between two embeddings.

    The embedding is layer-normalized, so that it can neither collapse nor outgrow E3B's ridge.
    """

    def __init__(self, spec: Spec, size: int, convolutions: bool) -> None:
        super().__init__()
        check_option("size", size, 2, 1024)
        width, one_frame = spec.bonus_size, replace(spec, frame_stack=1, normalize_images=True)
        self.encoder = NatureEncoder(one_frame) if convolutions else MLPEncoder(one_frame)
        self.embedding = dense(self.encoder.features, width, size)
        self.head = dense(2 * size, width, spec.actions)
        self._choices = () if spec.continuous else spec.components or (spec.actions,)

    def forward(self, frames: dict[str, Tensor]) -> Tensor:
        hidden = self.embedding(self.encoder({name: part.unsqueeze(1) for name, part in frames.items()}))
        return functional.layer_norm(hidden, hidden.shape[-1:])

    def error(self, before: Tensor, after: Tensor, actions: Tensor) -> Tensor:
        """[B]: the cross-entropy of the actions, or their mean squared error if they are continuous."""
        outputs, targets = self.head(torch.cat([before, after], dim=-1)), self.as_vectors(actions)
        if not self._choices:
            return (outputs - targets).square().mean(-1)
        log_probs = torch.cat(
            [logits.log_softmax(-1) for logits in outputs.split(list(self._choices), -1)], -1
        )
        return -(log_probs * targets).sum(-1)

    def as_vectors(self, actions: Tensor) -> Tensor:
        """[B, spec.actions] float32: each choice one-hot, or the continuous numbers."""
        if not self._choices:
            return actions
        columns = zip(actions.reshape(len(actions), -1).split(1, dim=1), self._choices, strict=True)
        return torch.cat([own == torch.arange(count, device=own.device) for own, count in columns], 1).float()


def dense(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(linear(inputs, width), nn.ReLU(), linear(width, outputs, gain=1.0))
