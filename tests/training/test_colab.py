"""The notebook's copies on Drive, and how it knows its hardware."""

import time
from pathlib import Path

import pytest

from rnd.training import colab
from rnd.util import xla
from tests.runs import TOY, assert_same_run, train, updates

DRIVE = Path("My Drive")


def train_on_a_new_runtime(name, num_epochs):
    with colab.mirrored(DRIVE, Path(name)):
        found = updates(name)
        train(TOY, run_dir=name, num_epochs=num_epochs)
    return found


def test_two_copies_are_overwritten_in_turn_and_a_torn_one_is_passed_over():
    assert [train_on_a_new_runtime(f"runtime {count}", count) for count in (1, 2)] == [[], [1]]
    files = {path: path.stat().st_ino for path in DRIVE.iterdir()}
    assert train_on_a_new_runtime("third", 3) == [1, 2]
    assert {path: path.stat().st_ino for path in DRIVE.iterdir()} == files
    newest = DRIVE / "run-a.zip"
    newest.write_bytes(newest.read_bytes()[:-100])
    assert train_on_a_new_runtime("fourth", 4) == [1, 2]
    assert_same_run(Path("fourth"), train(TOY))
    for path in files:
        path.write_bytes(b"")
    with pytest.raises(ValueError, match=r"both copies .* are damaged"):
        train_on_a_new_runtime("fifth", 5)


def test_a_checkpoint_is_copied_while_the_training_goes_on_and_after_a_failure(monkeypatch, capsys):
    def fail_once(*_):
        monkeypatch.setattr(colab, "_pack", pack)
        raise OSError("Transport endpoint is not connected")

    pack = colab._pack
    monkeypatch.setattr(colab, "_pack", fail_once)
    monkeypatch.setattr(colab, "_POLL_SECONDS", 0.01)
    with colab.mirrored(DRIVE, Path("run")):
        train(TOY, num_epochs=1)
        deadline = time.monotonic() + 30
        while max(map(colab._update_in, DRIVE.iterdir()), default=-1) < 1:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        train(TOY, num_epochs=2)
    assert sorted(map(colab._update_in, DRIVE.iterdir())) == [1, 2]
    assert "Transport endpoint" in capsys.readouterr().err


def test_a_run_folder_on_drive_is_not_passed_over():
    train(TOY, num_epochs=1, run_dir=DRIVE)
    with pytest.raises(ValueError, match="first copy it"), colab.mirrored(DRIVE, Path("run")):
        pass


@pytest.mark.parametrize(
    ("chip", "named", "found"), [("0x0063", "", True), ("0x0042", "", False), ("0x0042", "v9", True)]
)
def test_a_tpu_is_known_by_the_bus_or_the_runtime_and_not_by_an_installed_package(
    monkeypatch, chip, named, found
):
    Path("bus/0").mkdir(parents=True)
    Path("bus/0/vendor").write_text("0x1ae0\n")  # Google's network card has the same vendor
    Path("bus/0/device").write_text(f"{chip}\n")
    monkeypatch.setattr(xla, "_PCI_DEVICES", Path("bus"))
    monkeypatch.setenv("TPU_ACCELERATOR_TYPE", named)
    monkeypatch.delenv("PJRT_DEVICE", raising=False)
    assert (colab.find_hardware() == "xla") == found
