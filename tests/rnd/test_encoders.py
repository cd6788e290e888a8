import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import rnd
from rnd.networks.encoders import GridEncoder, ImpalaEncoder, MLPEncoder
from rnd.networks.foreground import ForegroundEncoder
from rnd.spec import Grid


def test_impala_has_the_papers_layers():
    encoder = ImpalaEncoder(rnd.Spec({"image": (1, 84, 84)}, 18, frame_stack=4))
    images = torch.randint(256, (3, 4, 1, 84, 84), dtype=torch.uint8)
    convolutions = iter(layer for layer in encoder.modules() if isinstance(layer, torch.nn.Conv2d))
    hidden = images[:, :, 0] / 255
    for _ in range(3):
        hidden = functional.max_pool2d(next(convolutions)(hidden), 3, 2, padding=1)
        for _ in range(2):
            first, second = next(convolutions), next(convolutions)
            hidden = hidden + second(first(hidden.relu()).relu())
    assert (hidden.shape, encoder.features) == ((3, 32, 11, 11), 3872)
    assert_close(encoder({"image": images}), hidden.relu().flatten(1))


def test_the_grid_sums_its_symbols_embeddings_and_appends_the_other_numbers():
    spec = rnd.Spec({"vector": (1 + 24 + 2,)}, 3, frame_stack=2, grids=(Grid(1, (3, 4, 2)),))
    encoder, vectors = GridEncoder(spec, channels=5, symbols=7), torch.randint(4, (1, 2, 27)).float()
    torch.nn.init.zeros_(encoder.second.weight)
    torch.nn.init.zeros_(encoder.second.bias)
    vectors[0, 1, 1 + 2 * (1 * 4 + 2) + 1] = (
        200  # past the symbols: the newer frame, row 1, column 2, channel 1
    )
    symbols = vectors[0, :, 1:25].view(2, 3, 4, 2)[:, 1, 2].flatten().long().tolist()
    rows = [symbols[0], 7 + symbols[1], 14 + symbols[2], 21 + 6]
    features = encoder({"vector": vectors})[0]
    assert len(features) == encoder.features == 5 * 12 + 2 * 3
    assert_close(features[:60].view(5, 3, 4)[:, 1, 2], encoder.embedding.weight[rows].sum(0))
    assert_close(features[60:], torch.cat([vectors[0, :, 0], vectors[0, :, 25:].flatten()]))


def test_the_mlp_passes_on_scaled_pixels_and_standardized_numbers():
    encoder = MLPEncoder(rnd.Spec({"image": (1, 1, 2), "vector": (1,)}, 3))
    encoder.preprocessor.update_statistics({"vector": torch.tensor([[1.0], [5.0]])})
    stacks = {
        "image": torch.tensor([51, 255], dtype=torch.uint8).view(1, 1, 1, 1, 2),
        "vector": torch.tensor([[[7.0]]]),
    }
    assert_close(encoder(stacks), torch.tensor([[0.2, 1, 2]]))


def test_the_foreground_is_what_differs_from_the_first_frame_of_the_nearest_scene():
    encoder = ForegroundEncoder(rnd.Spec({"image": (1, 4, 5), "vector": (1,)}, 3, frame_stack=2), scenes=2)
    images = torch.tensor([50, 50, 200, 110], dtype=torch.uint8).view(4, 1, 1, 1).repeat(1, 1, 4, 5)
    images[1, 0, 0, 3] = 65  # one pixel in twenty: the same scene. The last image finds no place
    encoder.scenes.update_statistics({"image": images, "vector": torch.tensor([[1.0], [5.0]] * 2)})
    stacks = {"image": images[torch.tensor([[2, 1], [3, 2]])], "vector": torch.full((2, 2, 1), 7.0)}
    expected = torch.zeros(2, encoder.features)
    expected[0, 20 + 3], expected[1, :20] = 15 / 10, 2.5
    expected[:, 40:] = torch.tensor([[8, 0, 2, 2], [0, 8, 2, 2]])
    assert_close(encoder(stacks), expected)


def test_each_environment_may_bring_a_scene_and_bfloat16_finds_the_same_ones():
    encoder = ForegroundEncoder(rnd.Spec({"image": (1, 42, 42)}, 3), scenes=15)
    rooms = (200 + torch.arange(15, dtype=torch.uint8)).view(15, 1, 1, 1).repeat(1, 1, 42, 42)
    encoder.scenes.update_statistics({"image": rooms.repeat(64, 1, 1, 1)})
    with torch.autocast("cpu", torch.bfloat16):
        features = encoder({"image": rooms.unsqueeze(1)})
    assert not features[:, :-15].any()


def test_by_scene_damps_busy_pixels_and_gives_each_scene_its_own_inputs():
    spec = rnd.Spec({"image": (1, 10, 10)}, actions=2, frame_stack=3)
    encoder = ForegroundEncoder(spec, scenes=2, by_scene=True)
    rooms = torch.tensor([0, 100], dtype=torch.uint8).view(2, 1, 1, 1).repeat(1, 1, 10, 10)
    flickering = rooms[:1].repeat(60, 1, 1, 1)
    flickering[1::2, 0, 0, 0] = 50
    encoder.scenes.update_statistics({"image": torch.cat([flickering, rooms[1:]])})

    def inputs(room, frame, pixel):
        stack = rooms[room].repeat(1, 3, 1, 1, 1)
        stack[0, frame, 0, 0, pixel] += 50
        features = encoder({"image": stack})[0, :-2]
        return features.nonzero().flatten().tolist(), features.max().item()

    assert encoder.features == 3 * 100 + 2
    assert inputs(0, frame=2, pixel=1)[0] != inputs(1, frame=2, pixel=1)[0]
    assert inputs(0, frame=2, pixel=1)[1] == inputs(1, frame=2, pixel=0)[1] == 2.5
    assert inputs(0, frame=2, pixel=0)[1] == pytest.approx(2.5 * (0.25 / (30 * 2.5**2 / 70)) ** 0.5)


def test_a_panel_gives_the_same_inputs_in_every_scene_and_the_only_ones_of_older_frames():
    spec = rnd.Spec({"image": (1, 12, 10)}, actions=2, frame_stack=2, panel_rows=2)
    encoder = ForegroundEncoder(spec, scenes=2, by_scene=True)
    rooms = torch.tensor([0, 100], dtype=torch.uint8).view(2, 1, 1, 1).repeat(1, 1, 12, 10)
    encoder.scenes.update_statistics({"image": rooms})
    stacks = rooms.unsqueeze(1).repeat(1, 2, 1, 1, 1)
    stacks[:, :, 0, 10:], stacks[:, 0, 0, 11, 3], stacks[:, 0, 0, 4, 4] = 26, 106, 255
    features = encoder({"image": stacks})
    assert features.shape[1] == encoder.features == 100 + 2 + 2 * 20
    assert features.nonzero().tolist() == [[0, 100], [0, 115], [1, 101], [1, 115]]
    assert features[:, 115].tolist() == [0.5, 0.5]
