from pathlib import Path

from tests.runs import rnd


def test_clashes_are_named_and_a_users_util_does_not_stop_the_command():
    Path("mine").mkdir()
    Path("mine/util.py").write_text("raise SystemExit('the wrong util')")
    Path("rnd.py").touch()
    info = Path("site/stranger-1.0.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: stranger\nVersion: 1.0\n")
    (info / "RECORD").write_text("rnd/notes.txt,,\n")
    Path("site/rnd").mkdir()
    Path("site/rnd/notes.txt").touch()

    result = rnd("doctor", path=["mine", "site"])

    assert result.returncode == 0, result.stderr
    assert "rnd.py hides this package" in result.stdout
    assert "stranger also installs rnd\n  remedy:  pip uninstall stranger" in result.stdout


def test_a_broken_torch_is_a_finding_and_a_failure():
    Path("site").mkdir()
    Path("site/torch.py").write_text("raise ImportError('libtorch.so is missing')")
    result = rnd("doctor", path=["site"])
    assert result.returncode == 1
    assert "problem: ImportError: libtorch.so is missing" in result.stdout
    assert "training cannot run" in result.stderr
