"""Convolving each distinct patch once.

Most of a game's screen is the same in every frame of a batch, and equal patches give equal outputs. So a
batch is held as its distinct cells and a map of where each lies, and a convolution turns one such patchwork
into the next. Outputs and gradients are those of the plain convolution, to rounding.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_COUNT_BITS = 4  # significant ones in a number of distinct rows: oneDNN keeps a kernel for each shape


class Patchwork(NamedTuple):
    """A batch of images on the CPU, cut into square cells."""

    cells: Tensor  # [U, C side side]: the distinct ones
    ids: Tensor  # [B, H / side, W / side] int32: the cell at each place
    side: int = 1

    @classmethod
    def of(cls, images: Tensor, side: int) -> "Patchwork":
        """Cut up `images`, [B, C, H, W], less any remainder. A cell's row must fill whole 32-bit words."""
        batch, channels, height, width = images.shape
        rows, columns = height // side, width // side
        words = images[:, :, : rows * side, : columns * side].contiguous().view(torch.int32)
        cells = _places(words).view(channels, rows, side, columns, -1).permute(1, 3, 0, 2, 4)
        distinct, ids = distinct_rows(_pick(words, cells).view(batch * rows * columns, -1))
        return cls(distinct.view(images.dtype), ids.view(batch, rows, columns), side)

    @property
    def distinct_share(self) -> float:
        return len(self.cells) / self.ids.numel()

    def map_pixels(self, function: Callable[..., Tensor], *images: Tensor) -> "Patchwork":
        """As `function(batch, *images)`, which must work pixel by pixel. Each of `images` is [C, H, W]."""
        (_, rows, columns), side = self.ids.shape, self.side
        places = _places(self.ids).int().expand_as(self.ids)
        pairs, ids = distinct_rows(torch.stack([self.ids, places], dim=-1).view(-1, 2))
        cut = (image.unfold(1, side, side).unfold(2, side, side).movedim(0, 2) for image in images)
        others = (cells.reshape(rows * columns, -1).index_select(0, pairs[:, 1]) for cells in cut)
        return Patchwork(
            function(self.cells.index_select(0, pairs[:, 0]), *others), ids.view_as(self.ids), side
        )

    def convolve(self, weight: Tensor, bias: Tensor | None, stride: int) -> "Patchwork":
        """Apply `weight`, [O, C, K, K]. K and `stride` are in pixels, and multiples of `side`."""
        outputs, channels, kernel, _ = weight.shape
        span, step = kernel // self.side, stride // self.side
        windows = _places(self.ids).unfold(0, span, step).unfold(1, span, step)
        distinct, ids = distinct_rows(_pick(self.ids, windows).view(-1, span * span))
        by_cell = weight.view(outputs, channels, span, self.side, span, self.side)
        if len(self.cells) < len(distinct):  # then it is less work to weigh each cell once, for every offset
            by_offset = by_cell.permute(2, 4, 0, 1, 3, 5).reshape(span * span * outputs, -1)
            terms = functional.linear(self.cells.float(), by_offset).view(-1, outputs)
            cells = _SumRows.apply(terms, distinct * span * span + torch.arange(span * span))
            cells = cells if bias is None else cells.add_(bias)
        else:
            patches = self.cells.index_select(0, distinct.flatten().long()).view(len(distinct), -1).float()
            cells = functional.linear(patches, by_cell.permute(0, 2, 4, 1, 3, 5).flatten(1), bias)
        return Patchwork(cells, ids.view(-1, *windows.shape[:2]))

    def flattened(self) -> Tensor:
        """The whole batch, [B, H W C]."""
        return self.cells.index_select(0, self.ids.flatten().long()).view(len(self.ids), -1)


class _SumRows(torch.autograd.Function):
    """table[picks].sum(1), without that copy. `embedding_bag` would sort `picks` for its own gradient."""

    @staticmethod
    def forward(context: Any, table: Tensor, picks: Tensor) -> Tensor:
        context.picks, context.shape = picks, table.shape
        return functional.embedding_bag(picks, table.detach(), mode="sum")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        table = gradient.new_zeros(context.shape)
        for rows in context.picks.T.contiguous():
            table.index_add_(0, rows, gradient)
        return table, None


def distinct_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """[n, k] int32 -> rows [U, k] and ids [n] int32, such that rows[ids] is the input.

    Unlike `torch.unique` it takes linear time, and may leave a few repeats: each row is compared only with
    the first row that shares its slot in a hash table. More repeats round U up to one of few sizes.
    """
    words: np.ndarray = rows.contiguous().numpy().view(np.uint32 if rows.shape[1] % 2 else np.uint64)
    count, width = words.shape
    bits = count.bit_length()
    slots = (words @ _hash_factors(width) >> (64 - bits)).view(np.int64)
    numbers, table = np.arange(count), np.empty(1 << bits, np.int64)
    table[slots[::-1]] = numbers[::-1]  # the last write stays
    twins = table[slots]
    mistaken = np.flatnonzero(words.take(twins, axis=0) != words) // width
    twins[mistaken] = mistaken
    kept = np.flatnonzero(twins == numbers)
    ids = np.empty(count, np.int32)
    ids[kept] = np.arange(len(kept))
    unit = 1 << max(0, len(kept).bit_length() - _COUNT_BITS)
    kept = np.resize(kept, len(kept) + -len(kept) % unit)
    return rows[kept], torch.from_numpy(ids[twins])


@cache
def _hash_factors(count: int) -> np.ndarray:
    return np.random.default_rng(0).bit_generator.random_raw(count) | 1


def _places(batch: Tensor) -> Tensor:
    """The flat position of each element within a sample."""
    return torch.arange(batch[0].numel()).view(batch.shape[1:])


def _pick(batch: Tensor, places: Tensor) -> Tensor:
    """[B, places]. A gather is several times faster than the copy of a view whose last axis is short."""
    return batch.flatten(1).gather(1, places.flatten().expand(len(batch), -1))
