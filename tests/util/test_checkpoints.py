import os
import random
from pathlib import Path

import pytest
import torch

from rnd.util import checkpoints
from rnd.util.errors import BadInput, RunFailed

FIELDS = dict.fromkeys(["id", "run", "origin", "settings", "environment", "progress", "logs"])


def test_damage_anywhere_is_refused_or_harmless():
    state, path = torch.rand(2000), Path("a.pt")
    content, refused = checkpoints.encode(FIELDS | {"state": state}), 0
    for offset in random.Random(0).sample(range(len(content)), 300):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 4]) + content[offset + 1 :])
        try:
            assert torch.equal(checkpoints.load(path)["state"], state)
        except checkpoints.UnreadableCheckpoint:
            refused += 1
    assert refused > 250


def test_what_is_not_finite_is_not_saved():
    with pytest.raises(RunFailed, match="state/layers/1 holds NaN"):
        checkpoints.encode(FIELDS | {"state": {"layers": [torch.ones(1), torch.tensor([0, torch.inf])]}})


def test_pickled_code_is_not_run():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"format": checkpoints.FORMAT, "state": Trap()}, "a.pt")
    with pytest.raises(BadInput, match="pickled code"):
        checkpoints.load(Path("a.pt"))
    assert not Path("ran").exists()


def test_a_later_format_is_not_taken_for_damage():
    Path("checkpoints").mkdir()
    torch.save({"format": checkpoints.FORMAT, "version": 99}, "checkpoints/update-5.pt")
    with pytest.raises(BadInput, match=r"format 99.*upgrade"):
        checkpoints.CheckpointFolder(Path()).load_newest()


def test_a_view_does_not_bring_its_base_along():
    assert checkpoints.copy_to_host([torch.zeros(10**6)[:2]])[0].untyped_storage().nbytes() == 8
