"""Learners that share one experiment, each with an equal slice of its environments."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from rnd.rollout import Steps
from rnd.weights import flatten, unflatten

Kind = TypeVar("Kind", bound=Steps)


@dataclass(frozen=True)
class Peers:
    """Every peer must make the same calls in the same order. For a learner on its own, each is the identity.

    A peer that is gone or silent raises ConnectionError.
    """

    group: "distributed.ProcessGroup | None" = None

    def __deepcopy__(self, _: object) -> "Peers":
        return self  # a copied network keeps its peers

    @property
    def count(self) -> int:
        return self.group.size() if self.group else 1

    @property
    def index(self) -> int:
        return self.group.rank() if self.group else 0

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the peers, in one message. All get the same bits."""
        if self.group:
            flat = flatten(tensors)
            with _in_contact():
                distributed.all_reduce(flat, group=self.group)
            unflatten(flat.div_(self.count), tensors)

    def follow(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by the first peer's."""
        for dtype in dict.fromkeys(tensor.dtype for tensor in tensors) if self.group else ():
            flat = flatten(alike := [tensor for tensor in tensors if tensor.dtype == dtype])
            with _in_contact():
                distributed.broadcast(flat, src=0, group=self.group)
            unflatten(flat, alike)

    def join(self, block: Tensor) -> Tensor:
        """Every peer's environments side by side: [T, N, ...] -> [T, count N, ...]."""
        if not self.group:
            return block
        blocks = [block.new_empty(block.shape) for _ in range(self.count)]
        with _in_contact():
            distributed.all_gather(blocks, block.contiguous(), group=self.group)
        return torch.cat(blocks, dim=1)

    def join_rollout(self, rollout: Kind) -> Kind:
        """Every peer's environments, as one rollout."""
        blocks: dict[str, Any] = {name: self.join(block) for name, block in rollout.blocks.items()}
        frames = {name: self.join(part) for name, part in rollout.frames.items()}
        return replace(rollout, frames=frames, **blocks)

    def own(self, joined: Tensor) -> Tensor:
        """The inverse of `join`."""
        return joined.chunk(self.count, dim=1)[self.index]


@contextmanager
def _in_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError(str(error)) from error
