"""`on_update`, the docs' trackers, and the report, from Python."""

import re
import time
from pathlib import Path

import pytest

import rnd
from rnd.training.runs.status import read_status
from tests.runs import ROOT, SMALL, contents, lines, make_run, saved_update
from tests.runs import rnd as command

CART_POLE = SMALL | {"env_name": "CartPole-v1", "in_process": True}


def test_a_slow_hook_holds_nothing_up_and_misses_no_row():
    rows = []

    def wait_for_the_end(row):
        while read_status(Path("run")).state != "finished":
            time.sleep(0.1)
        rows.append(row)

    folder = rnd.train(CART_POLE, num_epochs=150, on_update=wait_for_the_end)  # more than a pipe would hold
    assert rows == lines(folder)
    assert len(rows) == 150


def test_a_hook_that_raises_saves_and_stops_the_run():
    def prune(row):
        if row["update"] == 3:
            raise LookupError("enough")

    with pytest.raises(LookupError, match="enough"):
        rnd.train(CART_POLE, num_epochs=10**6, on_update=prune)
    assert (read_status(Path("run")).state, saved_update()) == ("stopped", len(lines("run")))
    rows, last = [], saved_update()
    rnd.train(CART_POLE, num_epochs=last + 2, on_update=rows.append)
    assert [row["update"] for row in rows] == [last + 1, last + 2]


def example(library):
    """The docs' own lines, with a smaller budget."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "comparing.md").read_text(), re.DOTALL)
    (code,) = (block for block in blocks if f"import {library}" in block)
    assert len(list(filter(None, code.splitlines()))) < 15
    small = '"vector", in_process=True, num_workers=4, rollout_steps=64, total_steps=5120'
    exec(code.replace('"vector"', small).replace("n_trials=20", "n_trials=2"), names := {})
    return names


def test_wandb_records_the_scores(monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    folder = example("wandb")["folder"]
    (record,) = Path().glob("wandb/offline-run-*/*.wandb")
    stored = record.read_bytes()
    assert b"episode/score" in stored
    assert repr(lines(folder)[-1]["episode/score"]).encode() in stored


def test_mlflow_records_the_scores(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    names = example("mlflow")
    mlflow = names["mlflow"]
    history = mlflow.MlflowClient().get_metric_history(mlflow.last_active_run().info.run_id, "episode/score")
    logged = [
        (row["agent_steps"], row["episode/score"]) for row in lines(names["folder"]) if "episode/score" in row
    ]
    assert [(point.step, point.value) for point in history] == logged


def test_optuna_prunes_a_trial():
    names = example("optuna")
    optuna, first = names["optuna"], names["study"].trials[0]
    assert first.intermediate_values[5120] == lines("runs/trial-0")[-1]["episode/score"]
    assert first.value > 8
    Path("runs").rename("earlier")
    strict = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(lower=1000))
    strict.optimize(names["objective"], n_trials=1)
    assert (strict.trials[0].state.name, len(strict.trials[0].intermediate_values)) == ("PRUNED", 1)


def test_a_report_of_a_folder_is_the_same_from_python_and_pools_its_tasks():
    for number in range(8):
        settings = {"EnvName": "ab"[number % 2], "Bonus": ["rnd", "none"][number // 4], "Seed": number}
        make_run(f"runs/sweep/{number}", [0, number / 10], **settings)
    assert command("report", "runs", "--out", "shell").returncode == 0
    assert rnd.report("runs", "python") == Path("python").absolute()
    shell, python = (
        {path.name: text for path, text in contents(each).items() if path.suffix != ".pdf"}
        for each in ("shell", "python")
    )
    assert shell == python
    assert "all-environments-profile.png" in shell
    assert re.search(rb"all environments,Bonus: none,.*,0\.4(5|499)", shell["summary.csv"])
