import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

from rnd.execution.patches import Patchwork, distinct_rows
from rnd.networks.layers import Convolutions, share_patches
from rnd.normalizers import Standardizer


def scenes(shape, batch=40):
    """Two rooms, and a small sprite at a random place in each picture."""
    torch.manual_seed(0)
    images = torch.randint(256, (2, *shape), dtype=torch.uint8).repeat(batch // 2, 1, 1, 1)
    for image in images:
        channel, row, column = (torch.randint(side, ()) for side in shape)
        image[channel, row : row + 3, column : column + 2] = 255
    return images


@given(st.integers(1, 300), st.integers(1, 9), st.sampled_from([1, 2**24]), st.integers(0, 99))
def test_distinct_rows_lose_nothing_even_where_hashes_collide(count, width, unit, seed):
    generator = torch.Generator().manual_seed(seed)
    rows = unit * torch.randint(-2, 2, (count, width), dtype=torch.int32, generator=generator)
    distinct, ids = distinct_rows(rows)
    assert torch.equal(distinct[ids], rows)


def test_distinct_rows_come_in_few_sizes():
    rows = torch.arange(2048, dtype=torch.int32).unsqueeze(1)
    sizes = {len(distinct_rows(rows[:count])[0]) for count in range(1024, 2049)}
    assert sizes == set(range(1024, 2049, 128))


def test_repeated_rows_are_kept_once():
    distinct, ids = distinct_rows(torch.tensor([[1, 2], [2, 1], [1, 2]], dtype=torch.int32).repeat(100, 1))
    assert (distinct.tolist(), ids.tolist()) == ([[1, 2], [2, 1]], [0, 1, 0] * 100)


@pytest.mark.parametrize(
    ("shape", "dtype", "slope", "frames"),
    [
        ((4, 84, 84), torch.uint8, 0.0, 0),
        ((3, 37, 50), torch.uint8, 0.0, 0),
        ((1, 47, 61), torch.float32, 0.2, 0),
        ((6, 37, 50), torch.uint8, 0.0, 2),
    ],
)
def test_shared_patches_give_the_plain_outputs_and_gradients(monkeypatch, shape, dtype, slope, frames):
    """With `frames`, so many are stacked, and they are standardized."""

    def outputs_and_gradients(network, *inputs):
        outputs = network(*inputs)
        return outputs, torch.autograd.grad(outputs, list(network.parameters()), upstream)

    images, plain = scenes(shape).to(dtype), Convolutions(shape, slope, input_scale=1 / 255)
    for layer in plain.layers:
        torch.nn.init.normal_(layer.bias, std=0.1)
    upstream, shared = torch.randn(len(images), plain.features) / len(images), copy.deepcopy(plain)
    standardizer, standardized = None, images
    if frames:
        standardizer = Standardizer((shape[0] // frames, *shape[1:]))
        standardizer.update(255 * torch.rand(3, *standardizer.mean.shape))
        standardized = standardizer(images.unflatten(1, (frames, -1))).flatten(1, 2)
    expected = outputs_and_gradients(plain, standardized)
    assert_close(outputs_and_gradients(plain, images, standardizer), expected)
    share_patches(shared)
    monkeypatch.setattr(functional, "conv2d", lambda *_: pytest.fail("took the plain way"))
    assert_close(outputs_and_gradients(shared, images, standardizer), expected, atol=2e-5, rtol=1e-4)


def test_pictures_that_share_little_take_the_plain_way(monkeypatch):
    network, noise = Convolutions((1, 36, 44)), torch.rand(40, 1, 36, 44)
    expected = network(noise)
    share_patches(network)
    monkeypatch.setattr(Patchwork, "convolve", lambda *_: pytest.fail("took the slower way"))
    assert torch.equal(network(noise), expected)
