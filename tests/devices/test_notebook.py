"""The notebook's own cells, headless, in a throwaway environment on top of this one's packages."""

import importlib.util
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.runs import ROOT, copy_of_the_source, updates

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


def test_run_all_trains_and_the_second_time_resumes():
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

    first = run_all(
        python, SOURCE=source.as_uri(), RUN_DIR=str(folder), SETTINGS=settings | {"num_epochs": 1}
    )
    second = run_all(python, SOURCE=str(source), RUN_DIR=str(folder), SETTINGS=settings | {"num_epochs": 2})

    assert ("learner on xla" in first) == bool(importlib.util.find_spec("torch_xla"))
    assert "tensorboard-frame" in first
    assert "'image/png'" in first
    assert "data:video/mp4" in first
    assert "Resuming" not in first
    assert "Resuming after update 1" in second
    assert updates(folder) == [1, 2]
    assert [each.name.partition("-")[0] for each in site.glob("*.dist-info")] == ["rnd_ppo"]
