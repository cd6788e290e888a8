"""The executor runs a loss on a device, in microbatches and threads. The gradient is the whole batch's."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from rnd.padding import NO_PADDING, Padding
from rnd.peers import Peers

_SMALLEST_MICROBATCH = 32  # samples: fewer are not worth a thread
_THREAD_NAME = "microbatch"
Result = TypeVar("Result")


class Loss(NamedTuple):
    """`total` and `metrics` are means over the samples."""

    total: Tensor
    metrics: dict[str, Tensor]
    per_sample: Tensor | None = None  # [L, B], such as TD errors


@dataclass(frozen=True)
class Executor:
    """On a CPU, one thread for each microbatch beats all threads on one."""

    device: torch.device
    microbatch_size: int  # the most samples in one forward and backward pass
    threads: int = 1  # microbatches at a time
    fused_adam: bool = False
    upload: Callable[[Tensor], Tensor] = lambda tensor: tensor  # takes it to the device, without waiting
    refill: Callable[[str, Tensor], Tensor] = lambda _, tensor: tensor  # so too, into a buffer of the run
    sync: Callable[[], None] = lambda: None  # lets a lazy device run, and the caller abandon the update
    shard: Callable[[Tensor], Tensor] = lambda indices: indices  # spreads columns over several chips
    download: Callable[[Tensor], Tensor] = Tensor.cpu  # takes results to the host, from all the chips
    peers: Peers = field(default_factory=Peers)

    def map(self, work: Callable[[Tensor], Result], samples: Tensor, split: bool = True) -> Iterator[Result]:
        """The results of `work`, in order, on microbatches of whole columns of `samples`, [L, B] indices."""
        nested = threading.current_thread().name.startswith(_THREAD_NAME)  # it would wait for its own pool
        threads = 1 if nested else self.threads
        # Equal parts for all threads, so that none idles at the end.
        rounds = math.ceil(samples.numel() / (threads * self.microbatch_size))
        size = math.ceil(samples.numel() / (threads * rounds)) if threads > 1 else self.microbatch_size
        size = min(self.microbatch_size, max(_SMALLEST_MICROBATCH, size))
        columns = max(1, size // len(samples)) if split else samples.shape[1]
        microbatches = [self.shard(self.upload(indices)) for indices in samples.split(columns, dim=1)]
        side_by_side = threads > 1 and len(microbatches) > 1
        work = torch.set_grad_enabled(torch.is_grad_enabled())(work)  # each thread has its own mode
        for result in self._pool.map(work, microbatches) if side_by_side else map(work, microbatches):
            yield result
            self.sync()

    def submit(self, work: Callable[..., Result], *arguments: Any) -> "Future[Result]":
        """Start `work` on one of the threads, where it runs unsplit. Jobs begin in the order given."""
        return self._pool.submit(work, *arguments)

    def leaves_threads_idle(self, samples: int) -> bool:
        """Whether there are several threads, and a batch of this size is too small to share among them."""
        return self.threads > 1 and samples < 2 * _SMALLEST_MICROBATCH

    def backward(
        self,
        loss: Callable[[Tensor], Loss],
        network: nn.Module,
        samples: Tensor,
        weight: Tensor | float = 1.0,
        split: bool = True,
        padding: Padding = NO_PADDING,
    ) -> Loss:
        """Add the gradient of `weight` times `loss(samples)` to `network`, and return the loss, detached.

        With `split`, the loss must be a mean over the played steps of independent columns. Microbatches add
        up in order, so the threads' timing changes no bit. As in torch, frozen and unused parameters get no
        gradient.
        """
        parameters = [parameter for parameter in self._parameters_of(network) if parameter.requires_grad]

        def differentiate(indices: Tensor) -> tuple[Loss, tuple[Tensor | None, ...]]:
            total, metrics, per_sample = loss(indices)
            fraction = padding.count(indices) / padding.count(samples)
            gradients: tuple[Tensor | None, ...] = (None,) * len(parameters)
            if total.requires_grad:
                gradients = torch.autograd.grad(
                    _times(total, weight * fraction), parameters, allow_unused=True
                )
            metrics = {name: _times(value.detach(), fraction) for name, value in metrics.items()}
            return Loss(_times(total.detach(), fraction), metrics, per_sample), gradients

        parts = []
        for part, gradients in self.map(differentiate, samples, split):
            parts.append(part)
            _accumulate(parameters, gradients)
        return _join(parts)

    def mean(self, steps: Sequence[Mapping[str, Tensor]]) -> dict[str, float]:
        """Each metric's mean over the gradient steps and the peers, in one read from the device."""
        values = defaultdict(list)
        for metrics in steps:
            for name, value in metrics.items():
                values[name].append(value.float())
        means = torch.stack([torch.stack(series).mean() for series in values.values()]).cpu()
        self.peers.average([means])
        return dict(zip(values, means.tolist(), strict=True))

    @cached_property
    def _parameters_of(self) -> Callable[[nn.Module], list[nn.Parameter]]:
        """Listing them again would take a twentieth of a small network's gradient step."""
        return cache(lambda network: list(network.parameters()))

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        # Under OpenMP, torch's number of threads belongs to the thread that sets it.
        return ThreadPoolExecutor(
            self.threads, _THREAD_NAME, initializer=torch.set_num_threads, initargs=(1,)
        )


def _times(value: Tensor, factor: Tensor | float) -> Tensor:
    """On a small network, each operation that is saved shows in the speed."""
    return value if isinstance(factor, float) and factor == 1 else value * factor


def _accumulate(parameters: list[nn.Parameter], gradients: tuple[Tensor | None, ...]) -> None:
    taken = set()
    for parameter, gradient in zip(parameters, gradients, strict=True):
        if gradient is None:
            continue
        owner = id(gradient if gradient._base is None else gradient._base)
        if parameter.grad is not None:
            parameter.grad += gradient
        elif owner in taken or gradient.stride() != parameter.stride():
            # Two biases that are added can get one tensor, or views of it, and adding up works in place.
            # Fused Adam reads a gradient in its parameter's memory order.
            parameter.grad = torch.empty_like(parameter).copy_(gradient)
        else:
            parameter.grad = gradient
        taken.add(owner)


def _join(parts: list[Loss]) -> Loss:
    first, *rest = parts
    per_sample = [part.per_sample for part in parts if part.per_sample is not None]
    return Loss(
        sum((part.total for part in rest), first.total),
        {name: sum((part.metrics[name] for part in rest), value) for name, value in first.metrics.items()},
        torch.cat(per_sample, dim=1) if per_sample else None,
    )
