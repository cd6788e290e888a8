import sys

import psutil
import pytest

from benchmarks import curves, harness, learning, montezuma, restores
from benchmarks.accelerator import wait_or_kill
from benchmarks.crafter_score import crafter_scores
from tests.runs import lines, train

_WITH_A_CHILD = """
import subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"], start_new_session=True)
print(child.pid, flush=True)
child.wait()
"""


def test_a_time_out_leaves_no_process_behind():
    process = psutil.Popen([sys.executable, "-c", _WITH_A_CHILD], stdout=-1)
    child = psutil.Process(int(process.stdout.readline()))
    assert wait_or_kill(process, 0.1) is None
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
    assert wait_or_kill(psutil.Popen([sys.executable, "-c", "raise SystemExit(3)"]), 60) == 3


@pytest.mark.slow
@pytest.mark.parametrize("benchmark", [learning, montezuma, restores], ids=lambda module: module.__name__)
def test_the_kept_curves_give_the_figure_of_the_docs(benchmark, tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    kept = {figure.name for figure in (harness.ROOT / "docs").iterdir()}
    monkeypatch.setattr(harness, "ROOT", tmp_path)
    benchmark._draw(curves.read(benchmark._DATA))
    (figure,) = (tmp_path / "docs").iterdir()
    assert figure.name in kept


def test_crafters_score_is_a_geometric_mean_of_the_success_rates_so_far():
    episodes = [
        {"agent_steps": 1, "info": {"a": True, "b": False}},
        {"agent_steps": 2, "info": {"a": True, "b": True}},
    ]
    assert crafter_scores(episodes)[1] == pytest.approx([101**0.5 - 1, (101 * 51) ** 0.5 - 1])


def test_the_pixels_preset_trains_on_crafter_and_logs_its_achievements():
    pytest.importorskip("crafter")
    settings = {"num_workers": 1, "rollout_steps": 8, "num_init_steps": 0, "max_steps_per_episode": 8}
    folder = train(settings, "pixels", env_name="examples.crafter_env:Crafter", num_epochs=1, run_dir="run")
    (episode,) = lines(folder, "episodes.jsonl")
    assert (len(episode["info"]), episode["terminated"]) == (22, False)
    assert "info/achievements/collect_wood" in lines(folder)[-1]


def test_a_seed_decides_a_game_of_crafter():
    pytest.importorskip("crafter")
    from examples.crafter_env import Crafter

    def creatures():
        (env := Crafter()).reset(seed=0)
        for _ in range(400):
            env.step(0)
        return [(type(each), *each.pos) for each in env._game._world.objects]

    assert creatures() == creatures()
