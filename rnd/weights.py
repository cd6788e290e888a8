"""Moving weights about: between networks, and into and out of one flat tensor."""

import itertools
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn


def weights_of(network: nn.Module) -> list[Tensor]:
    """All that its outputs depend on: its parameters and its buffers."""
    return list(itertools.chain(network.parameters(), network.buffers()))


@torch.no_grad()
def flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([each.flatten() for each in tensors])


@torch.no_grad()
def unflatten(flat: Tensor, tensors: Sequence[Tensor]) -> None:
    """The inverse of `flatten`, in place. It crosses to their device once."""
    pieces = flat.to(tensors[0].device).split([each.numel() for each in tensors])
    for tensor, piece in zip(tensors, pieces, strict=True):
        tensor.copy_(piece.view(tensor.shape))


@torch.no_grad()
def copy_weights(source: nn.Module, destination: nn.Module) -> None:
    for theirs, ours in zip(weights_of(source), weights_of(destination), strict=True):
        ours.copy_(theirs)
