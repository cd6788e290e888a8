"""How an update is run: where, and in what pieces. Nothing here changes the mathematics."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor, nn

from rnd.peers import Peers

_SMALLEST_SHARE = 32  # samples: fewer are not worth a thread
Result = TypeVar("Result")


@dataclass(frozen=True)
class Engine:
    """Runs a batch piece by piece. On a CPU, a thread for each piece beats all threads on one piece."""

    device: torch.device
    piece_size: int  # the most samples in one forward and backward pass
    threads: int = 1  # pieces at a time
    fused_adam: bool = False
    upload: Callable[[Tensor], Tensor] = lambda frames: frames  # takes a rollout's frames to the device
    after_piece: Callable[[], None] = lambda: None  # lets a lazy device run, and the caller give up
    shard: Callable[[Tensor], Tensor] = lambda piece: piece  # spreads a piece's columns over several chips
    download: Callable[[Tensor], Tensor] = Tensor.cpu  # takes results to the host, from all the chips
    peers: Peers = field(default_factory=Peers)

    def map(self, work: Callable[[Tensor], Result], samples: Tensor) -> Iterator[Result]:
        """The results of `work`, in order, on pieces of whole columns of `samples`, [L, B] indices."""
        size = min(self.piece_size, max(_SMALLEST_SHARE, math.ceil(samples.numel() / self.threads)))
        columns = max(1, size // len(samples))
        pieces = [self.shard(piece.to(self.device)) for piece in samples.split(columns, dim=1)]
        side_by_side = self.threads > 1 and len(pieces) > 1
        for result in self._pool.map(work, pieces) if side_by_side else map(work, pieces):
            yield result
            self.after_piece()

    def set_gradients(
        self, network: nn.Module, terms: Callable[[Tensor], Tensor], weights: Tensor | float, samples: Tensor
    ) -> Tensor:
        """Give `network` the gradient of its `terms` times `weights`, summed over the pieces of `samples`.

        Returns the terms' sums. The pieces add up in order, so the threads' timing changes no bit.
        """
        parameters = list(network.parameters())

        def differentiate(piece: Tensor) -> list[Tensor]:
            values = terms(piece)
            return [values.detach(), *_apart(torch.autograd.grad((values * weights).sum(), parameters))]

        totals, *gradients = _add_up(self.map(differentiate, samples))
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()  # fused Adam reads it in the parameter's order
        return totals

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        # Under OpenMP, torch's number of threads belongs to the thread that sets it.
        return ThreadPoolExecutor(self.threads, initializer=torch.set_num_threads, initargs=(1,))


def _apart(gradients: tuple[Tensor, ...]) -> Iterator[Tensor]:
    """Two biases that are added, as in CUDA's LSTM cell, can get one tensor, and clipping works in place."""
    seen = set()
    for each in gradients:
        yield each.clone() if id(each) in seen else each
        seen.add(id(each))


def _add_up(rows: Iterable[list[Tensor]]) -> list[Tensor]:
    rest = iter(rows)
    totals = next(rest)
    for row in rest:
        for total, each in zip(totals, row, strict=True):
            total += each
    return totals
