"""How an update is run, and a rollout as it lies on the device. Nothing here changes the mathematics."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor, nn

from rnd.bonus import RNDBonus
from rnd.frames import gather, stack_indices
from rnd.peers import Peers
from rnd.policy import Policy, Prediction
from rnd.rollout import Steps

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
            return [values.detach(), *torch.autograd.grad((values * weights).sum(), parameters)]

        totals, *gradients = _add_up(self.map(differentiate, samples))
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()  # fused Adam reads it in the parameter's order
        return totals

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        # Under OpenMP, torch's number of threads belongs to the thread that sets it.
        return ThreadPoolExecutor(self.threads, initializer=torch.set_num_threads, initargs=(1,))


def _add_up(rows: Iterable[list[Tensor]]) -> list[Tensor]:
    rest = iter(rows)
    totals = next(rest)
    for row in rest:
        for total, each in zip(totals, row, strict=True):
            total += each
    return totals


class DeviceRollout:
    """A rollout's frames, sent once and still bytes. Sample t N + n is environment n at step t.

    Samples are picked by index tensors, never by slices, for each of which XLA would compile again.
    """

    def __init__(self, rollout: Steps, engine: Engine) -> None:
        self._engine, (self._steps, self._envs) = engine, rollout.actions.shape
        self._frames = {name: engine.upload(part) for name, part in rollout.frames.items()}
        self._stacks = stack_indices(rollout.ages, rollout.stack).flatten(0, 1).to(engine.device)
        self._starts = (rollout.ages == 0).flatten().to(engine.device)
        self._memory = rollout.memory.flatten(0, 1).to(engine.device)
        self._next_frame_offset = rollout.stack * self._envs

    def next_frames(self, samples: Tensor) -> dict[str, Tensor]:
        """The frame that followed each of `samples`: each part [*samples.shape, *shape]."""
        return gather(self._frames, samples + self._next_frame_offset)

    def inputs(self, samples: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The stacks and the episode starts of `samples`, [L, B], as a Trunk takes them."""
        # In one row, or the convolutions of a recurrent policy would not be split over the chips.
        row = self._engine.shard(samples.reshape(1, -1)) if len(samples) > 1 else samples
        return gather(self._frames, self._stacks[row]), self._starts[samples]

    def memory_at(self, samples: Tensor) -> Tensor:
        return self._memory[samples]

    def predict(self, policy: Policy, samples: Tensor) -> Prediction:
        """Run the policy on `samples`, [L, B], whose columns are consecutive steps."""
        return policy(*self.inputs(samples), self.memory_at(samples[0]))

    def predict_all(self, policy: Policy) -> tuple[Tensor, Tensor]:
        """Log-probabilities, [T + 1, N, actions], and values, [T + 1, N, 2], on the host."""

        @torch.no_grad()
        def predict(piece: Tensor) -> Tensor:
            return torch.cat(self.predict(policy, piece)[:2], dim=-1)

        states = torch.arange(len(self._starts)).view(self._steps + 1 if policy.memory_size else 1, -1)
        output = torch.cat(list(self._engine.map(predict, states)), dim=1)
        output = self._engine.download(output).view(self._steps + 1, self._envs, -1)
        return output[..., :-2], output[..., -2:]

    def score_all(self, bonus: RNDBonus, first_step: int = 0) -> tuple[Tensor, Tensor]:
        """From `first_step` on: raw bonuses, [T, N] on the host, and the target's features on the device."""
        samples = torch.arange(first_step * self._envs, self._steps * self._envs).unsqueeze(0)
        scores = self._engine.map(lambda piece: bonus.score(self.next_frames(piece)), samples)
        errors, features = (torch.cat(each, dim=1) for each in zip(*scores, strict=True))
        return self._engine.download(errors).view(-1, self._envs), features[0]
