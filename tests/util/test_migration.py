"""Format 1 to 2. That each frozen run goes on as it did is in tests/test_compatibility.py."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from rnd.util import checkpoints, migration
from rnd.util.config.files import read_file
from rnd.util.config.layers import read_layer
from tests.runs import DATA, load, newest, train_by_file, updates

FROZEN = sorted(DATA.glob("format-1/*/"))


def tensors(tree):
    if isinstance(tree, dict | list):
        return [
            leaf for inner in (tree.values() if isinstance(tree, dict) else tree) for leaf in tensors(inner)
        ]
    return [tree.numpy().tobytes()] if isinstance(tree, torch.Tensor) and tree.dtype != torch.bool else []


@pytest.mark.parametrize("frozen", FROZEN, ids=lambda path: path.name)
def test_no_tensor_is_lost_and_a_second_load_changes_nothing(frozen):
    migrated = checkpoints.load(newest(frozen))
    assert sorted(tensors(migrated)) == sorted(tensors(load(newest(frozen))))
    Path("again.pt").write_bytes(checkpoints.encode(migrated))
    assert repr(checkpoints.load(Path("again.pt"))["state"]) == repr(migrated["state"])


@pytest.mark.parametrize("name", ["cartpole-ppo", "cartpole-snd", "mountain-car-search"])
def test_a_run_goes_on_by_its_own_settings_file_whatever_the_preset_says(name):
    shutil.copytree(DATA / "format-1" / name, "run")
    assert updates(train_by_file("run/config.yaml", "vector", num_epochs=5)) == [1, 2, 3, 4, 5]
    assert load(newest("run"))["version"] == 2
    assert not list(Path("run").glob("*.kept-*"))


def test_a_settings_file_keeps_the_text_in_its_options():
    options = {"face": "\U0001f600", "escape": "\\ud83d\\ude00"}
    text = (DATA / "format-1/cartpole-snd/config.yaml").read_text()
    Path("copy.yaml").write_text(text.replace("EnvKwargs: {}", f"EnvKwargs: {json.dumps(options)}"))
    assert read_layer(read_file(Path("copy.yaml")))["env_kwargs"] == options


def test_the_snapshots_of_another_ale_py_are_not_tried(monkeypatch):
    monkeypatch.setattr(migration.metadata, "version", lambda _: "9.9")
    state = checkpoints.load(newest(DATA / "format-1/montezuma-impala"))["state"]
    assert [list(saved) for saved in state["runner"]["environments"]] == [["why_not_restorable"]] * 3
