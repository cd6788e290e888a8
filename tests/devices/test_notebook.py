"""The notebook's own cells, headless, in a throwaway environment on top of this one's packages."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from rnd.training import colab
from tests.runs import ROOT, copy_of_the_source, train, updates

nbformat = pytest.importorskip("nbformat")
EXECUTE = """
import nbclient, nbformat
notebook = nbformat.read("colab.ipynb", 4)
nbclient.execute(notebook)
for cell in notebook.cells:
    for each in cell.get("outputs", []):
        print(each.get("text") or each["data"], end="")
"""


def run_all(python, **first_cell):
    notebook = nbformat.read(ROOT / "notebooks" / "colab_tpu.ipynb", 4)
    notebook.cells[0].source += "".join(f"\n{name} = {value!r}" for name, value in first_cell.items())
    nbformat.write(notebook, "colab.ipynb")
    environment = dict(os.environ)
    environment["PATH"] = os.pathsep.join(
        [str(python.parent), str(Path(sys.executable).parent), environment["PATH"]]
    )
    result = subprocess.run([python, "-c", EXECUTE], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_run_all_takes_a_first_look_and_the_long_run_resumes_from_drive():
    venv.create("runtime", with_pip=False)
    python = Path.cwd() / "runtime/bin/python"
    site = next(Path("runtime").glob("lib/python*/site-packages"))
    (site / "runtime.pth").write_text(sysconfig.get_path("purelib"))
    source = copy_of_the_source()
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    folder = Path.cwd() / "My Drive" / "run"
    settings = {"num_workers": 2, "rollout_steps": 4, "num_init_steps": 4, "bonus": "none", "ppo_passes": 1}
    settings["max_steps_per_episode"] = 3

    first_cell = {"RUN_DIR": str(folder), "FIRST_LOOK": settings | {"num_epochs": 1, "batch_size": 8}}
    first = run_all(python, SOURCE=source.as_uri(), SETTINGS=settings | {"num_epochs": 1000}, **first_cell)
    assert ("learner on xla" in first) == ("PJRT_DEVICE" in os.environ)
    assert ("no TPU or GPU" in first) == ("learner on cpu" in first.partition("Finished")[0])
    assert all(
        each in first for each in ("tensorboard-frame", "'image/png'", "data:video/mp4", "reach the end")
    )
    assert first.index("This episode scores") < first.index("Run folder")  # the shipped agent's
    assert "The long run is 8,000 steps at" in first
    assert not folder.exists()

    with colab.mirrored(folder, Path("lost runtime")):
        settings |= {"hidden_size": 8}
        train(settings, num_epochs=1, run_dir="lost runtime")
    second = run_all(
        python, SOURCE=str(source), SETTINGS=settings | {"num_epochs": 2}, LONG_RUN=True, **first_cell
    )
    assert "Resuming after update 1" in second
    assert "data:video/mp4" in second
    with colab.mirrored(folder, Path("next runtime")):
        assert updates("next runtime") == [1, 2]
    assert [each.name.partition("-")[0] for each in site.glob("*.dist-info")] == ["rnd_ppo"]
