"""What every later release must keep. Add to these tests; do not change what they expect."""

import inspect
import json
import re
import shutil
from pathlib import Path

import pytest
import torch

import rnd
from rnd.training.commands.arguments import make_parser
from rnd.training.runs.identity import default_folder
from rnd.training.runs.status import Status
from rnd.training.settings import PRESETS
from rnd.util.config.layers import ALIASES
from rnd.util.config.schema import Config, key_of
from tests.runs import DATA, GAME, TOY, lines, load, newest, train, train_by_file, updates
from tests.runs import rnd as command
from tests.training.test_bonus_wrapper import play, wanderers

SURFACE = json.loads((DATA / "public-surface.json").read_text())


def test_every_key_keeps_its_name_and_its_default():
    assert {key_of(name): value for name, value in Config()} == SURFACE["defaults"]
    assert ALIASES.items() >= SURFACE["aliases"].items()
    assert PRESETS.keys() >= {"montezuma", "paper", "montezuma-cpu", "vector", "minigrid"}


def test_names_presets_bonuses_and_flags_stay(capsys):
    assert all(name in rnd.__all__ and getattr(rnd, name) for name in SURFACE["names"])
    assert PRESETS.keys() >= set(SURFACE["presets"])
    assert [Config(bonus=name).bonus for name in SURFACE["bonuses"]] == SURFACE["bonuses"]
    assert [Config(encoder=name).encoder for name in SURFACE["encoders"]] == SURFACE["encoders"]
    assert set(Status._fields) >= set(SURFACE["status"])
    for name, flags in SURFACE["flags"].items():
        with pytest.raises(SystemExit):
            make_parser().parse_args([name, "--help"])
        assert set(re.findall(r"(?m)^  (--[\w-]+)", capsys.readouterr().out)) >= set(flags)


def test_the_same_settings_find_the_same_folder():
    folder = default_folder(Config(env_name="ALE/Pong-v5", seed=3, learning_rate=2.5e-4, recurrent=True))
    assert folder == Path.cwd() / SURFACE["folder"]


@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        (rnd.train, ["config", "on_update", "overrides"]),
        (rnd.sweep, ["config", "out", "vary", "jobs", "index"]),
        (rnd.evaluate, ["run_or_checkpoint", "best", "episodes", "frames", "seed", "env_name", "env_kwargs"]),
        (rnd.report, ["runs", "out", "metric", "target", "baseline", "labels", "normalize", "title"]),
        (rnd.RNDBonus, ["observation_shape", "features", "discount", "scale_memory", "outputs"]),
        (rnd.load_policy, ["run_or_checkpoint", "best"]),
        (rnd.Bonus.rewards, ["self", "transitions"]),
        (rnd.Bonus.losses, ["self", "batch"]),
        (rnd.Encoder.forward, ["self", "stacks"]),
        (rnd.RNDBonus.forward, ["self", "observations"]),
        (rnd.RNDBonus.update_statistics, ["self", "observations"]),
        (rnd.RNDBonus.loss, ["self", "observations", "targets"]),
        (rnd.RNDBonus.score, ["self", "observations"]),
        (rnd.RNDBonus.scale, ["self", "bonuses"]),
    ],
)
def test_python_names(function, parameters):
    assert list(inspect.signature(function).parameters)[: len(parameters)] == parameters


def test_the_run_folder_keeps_its_files_and_fields():
    folder = train(GAME)
    assert {each.name for each in folder.iterdir()} >= set(SURFACE["files"])
    assert lines(folder)[-1].keys() >= set(SURFACE["metrics"])
    assert lines(folder, "episodes.jsonl")[-1].keys() >= set(SURFACE["episodes"])
    assert load(newest(folder))["release"] == rnd.__version__


@pytest.mark.slow
def test_eval_and_report_keep_their_flags_and_fields_and_open_a_run_of_format_1():
    frozen = str(DATA / "format-1" / "montezuma-torch-2.13-cpu")
    flags = ["--episodes=1", "--seed=1", "--greedy", "--device=cpu", "--video=a.mp4", "--fps=5", "--json"]
    assert json.loads(command("eval", frozen, *flags).stdout).keys() >= set(SURFACE["eval"])
    assert command("report", frozen, "--out=out").returncode == 0
    assert Path("out/results.csv").read_text().startswith(",".join(SURFACE["results.csv"]))
    for name, columns in SURFACE["report tables"].items():
        assert Path("out", name).read_text().startswith(",".join(columns))


@pytest.mark.parametrize("path", sorted(str(each.relative_to(DATA)) for each in DATA.glob("format-*/*/")))
def test_a_frozen_run_resumes_whole(path, capsys):
    """Beside each frozen run lies what its next update logged when it was frozen."""
    frozen, name = DATA / path, Path(path).name
    if (package := name.partition("-")[0]) in ("minigrid", "pettingzoo"):
        pytest.importorskip(package)
    shutil.copytree(frozen, "run")
    last = updates("run")[-1] + 1
    devices = {} if name.endswith("search") else {"optim_device": "cpu", "run_device": "cpu"}
    train({"state_dict": "run", "num_epochs": last} | devices)
    assert updates("run") == list(range(1, last + 1))
    said, saved = capsys.readouterr().out, load(newest(frozen))["state"]
    assert "refill" not in said
    snapshots = saved.get("runner", {}).get("environments", ())
    assert ("not exact" in said.replace("may not be exact", "")) == any(
        snapshot is None or "why_not_restorable" in snapshot for snapshot in snapshots
    )
    for record in ("metrics.jsonl", "episodes.jsonl"):
        assert Path("run", record).read_bytes().startswith((frozen / record).read_bytes())
    before, after = lines("run")[-2:]
    if not name.endswith("restores"):  # whose search and policy take turns
        assert after.keys() >= {key for key in before if "xla" not in key}
    expected = json.loads(frozen.with_name(f"{name}.next.json").read_text())
    if re.match("format-1/.*search", path):  # its particles now draw otherwise, so compare what it had
        expected = {key: expected[key] for key in ("update", "agent_steps", "route/score") if key in expected}
        assert after["search/states"] >= len(saved["archive"]["frames"]["sizes"]) == before["search/states"]
        assert after["bonus/raw"] == pytest.approx(before["bonus/raw"], rel=0.5)
    assert {key: after[key] for key in expected} == pytest.approx(expected, rel=2e-3, abs=1e-5)


@pytest.mark.parametrize("version", [1, 2])
def test_a_saved_bonus_wrapper_goes_on_learning(version):
    frozen = DATA / f"format-{version}" / "bonus-wrapper.pt"
    expected = json.loads(frozen.with_suffix(".next.json").read_text())
    rewards = play(wanderers("rnd", count=32).load(frozen), 19, seed=1)
    assert rewards[-1].tolist() == pytest.approx(expected, rel=2e-3)


def test_evaluations_keep_their_fields():
    folder = train(TOY, num_epochs=1, eval_every_steps=1, eval_episodes=2)
    assert lines(folder, "evaluations.jsonl")[0].keys() >= set(SURFACE["evaluations"])


def test_a_checkpoint_of_format_1_resumes_on_its_own():
    shutil.copy(newest(DATA / "format-1" / "montezuma-torch-2.13-cpu"), "alone.pt")
    folder = train({"state_dict": "alone.pt", "num_epochs": 3, "optim_device": "cpu", "run_device": "cpu"})
    before, after = (load(path)["state"]["learner"]["bonus"] for path in ("alone.pt", newest(folder)))
    assert updates(folder) == [3]
    assert torch.equal(before["target.head.0.weight"], after["target.head.0.weight"])


@pytest.mark.parametrize("name", ["cartpole-ppo", "montezuma-torch-2.13-cpu"])
def test_a_run_of_format_1_goes_on_by_its_own_settings_file_though_the_preset_has_changed(name):
    shutil.copytree(DATA / "format-1" / name, "run")
    last = updates("run")[-1] + 1
    train_by_file("run/config.yaml", num_epochs=last)
    assert updates("run") == list(range(1, last + 1))
