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
    return torch.cat([tensor.flatten() for tensor in tensors])


@torch.no_grad()
def unflatten(flat: Tensor, tensors: Sequence[Tensor]) -> None:
    """The inverse of `flatten`, in place. It crosses to their device once."""
    parts = flat.to(tensors[0].device).split([tensor.numel() for tensor in tensors])
    for tensor, part in zip(tensors, parts, strict=True):
        tensor.copy_(part.view(tensor.shape))


@torch.no_grad()
def copy_weights(source: nn.Module, destination: nn.Module) -> None:
    for theirs, ours in zip(weights_of(source), weights_of(destination), strict=True):
        ours.copy_(theirs)
