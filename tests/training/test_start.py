"""Where a run starts, and what becomes of a folder that was moved, copied, synced late or edited."""

import errno
import json
import os
import random
import shutil
from pathlib import Path

import ale_py
import pytest
from tensorboardX.proto.event_pb2 import Event

from rnd.environments import atari_env
from rnd.training.runs.source import Source
from rnd.training.runs.start import Found, Start, choose_start
from rnd.util import files
from rnd.util.errors import BadInput, RunFailed
from tests.runs import (
    GAME,
    TOY,
    assert_same_run,
    contents,
    lines,
    load,
    newest,
    rewrite,
    train,
    train_by_file,
    under,
    updates,
)


def saved(run, update, parent=None):
    origin = parent and {"id": parent["id"], "run": parent["run"]}
    return {"id": f"{run}{update}", "run": run, "origin": origin, "progress": {"update": update}}


A2, A4, TWIN = saved("a", 2), saved("a", 4), saved("twin", 9)
BRANCH = saved("b", 3, parent=A2)
FILE, FOLDER = (
    Source(A2, Path(), None, named_by_folder=False),
    Source(A4, Path(), Path(), named_by_folder=True),
)


@pytest.mark.parametrize(
    ("found", "start"),
    [
        (Found(), Start.ZERO),
        (Found(has_history=True), Start.REFUSED),
        (Found(own=A2), Start.FOLDER),
        (Found(own=A2, has_other_settings=True), Start.REFUSED),
        (Found(copy=A2), Start.SAVE_PATH),
        (Found(copy=A2, has_history=True), Start.SAVE_PATH),
        (Found(own=A2, copy=A4), Start.SAVE_PATH),
        (Found(own=A2, copy=A2), Start.FOLDER),
        (Found(own=A4, copy=A2), Start.FOLDER),
        (Found(own=A2, copy=TWIN), Start.FOLDER),
        (Found(source=FILE), Start.SOURCE),
        (Found(source=FILE, copy=TWIN), Start.SOURCE),
        (Found(source=FILE, copy=BRANCH), Start.SAVE_PATH),
        (Found(source=FILE, own=A2), Start.FOLDER),
        (Found(source=FILE, own=BRANCH), Start.FOLDER),
        (Found(source=FOLDER, own=BRANCH), Start.FOLDER),
        (Found(source=FILE, own=A4), Start.ELSEWHERE),
        (Found(source=FILE, own=TWIN), Start.ELSEWHERE),
        (Found(source=FILE, has_history=True), Start.ELSEWHERE),
        (Found(source=FILE, own=A2, has_other_settings=True), Start.ELSEWHERE),
        (Found(source=FILE, own=A2, has_other_settings=True, is_named=True), Start.REFUSED),
    ],
)
def test_where_a_run_starts(found, start):
    assert choose_start(found) is start


def board_steps(folder, tag):
    steps = []
    for path in sorted(Path(folder).glob("tensorboard/*")):
        content = path.read_bytes()
        while content:
            end = 12 + int.from_bytes(content[:8], "little")
            event, content = Event.FromString(content[12:end]), content[end + 4 :]
            steps += [event.step for value in event.summary.value if value.tag == tag]
    return steps


def test_a_branch_with_no_budget_left_is_refused_and_a_real_one_has_its_history():
    train(TOY, num_epochs=2)
    with pytest.raises(BadInput, match=r"would train nothing.*--total-steps 96"):
        train({"state_dict": "run", "learning_rate": 5e-5})
    assert [path.name for path in Path().iterdir()] == ["run"]
    branch = train({"state_dict": "run", "learning_rate": 5e-5, "total_steps": 96})
    assert board_steps(branch, "learning_rate") == [24, 48, 72, 96]
    assert (
        load(newest(branch))["origin"].items() >= {"path": str(Path.cwd() / "run"), "agent_steps": 48}.items()
    )


def test_no_best_checkpoint_is_lost_when_evaluation_is_switched_on_and_off():
    best = train(TOY, num_epochs=1) / "checkpoints/best.pt"
    by_training = best.read_bytes()
    train(TOY, num_epochs=2, eval_every_steps=24, eval_episodes=1)
    evaluated = best.read_bytes()
    assert load(best)["evaluation"] == 3
    train(TOY, num_epochs=3)
    assert (best.read_bytes(), best.with_name("best.pt.kept-1").read_bytes()) == (evaluated, by_training)


def test_a_moved_run_resumes_where_it_lies():
    train(TOY, num_epochs=2, run_dir="old", save_path="old/copy.pt").rename("new")
    assert updates(train_by_file("new/config.yaml", num_epochs=3)) == updates("new") == [1, 2, 3]
    assert not Path("old").exists()
    assert load("new/copy.pt")["progress"]["update"] == 3


def test_a_copy_leaves_its_original_and_that_ones_save_path_alone():
    shutil.copytree(train(TOY, num_epochs=2, run_dir="own/run", save_path="own/a.pt"), "copy")
    before = contents("own")
    assert updates(train_by_file("copy/config.yaml", num_epochs=3)) == [1, 2, 3]
    assert contents("own") == before


def test_a_dollar_in_the_current_folder_is_no_variable(monkeypatch):
    Path("a$x/${y}").mkdir(parents=True)
    monkeypatch.chdir("a$x/${y}")
    monkeypatch.setenv("y", "set")
    shutil.copy(train(TOY, num_epochs=1, save_path="$y/a.pt") / "config.yaml", "mine.yaml")
    assert train_by_file("mine.yaml", num_epochs=2) == Path.cwd() / "run"
    assert load("set/a.pt")["progress"]["update"] == 2


@pytest.mark.parametrize(
    "edit", [lambda text: f"# my best run\n{text}", lambda text: text.replace("Seed: 0", "Seed: 7")]
)
def test_an_edited_config_is_kept(edit):
    path = train(TOY, num_epochs=1) / "config.yaml"
    path.write_text(edited := edit(path.read_text()))
    train(TOY, num_epochs=2)
    train(TOY, num_epochs=3)
    assert [each.read_text() for each in Path("run").glob("config.yaml.*")] == [edited]


@pytest.mark.parametrize(
    ("name", "edit", "kept", "message"),
    [
        ("episodes.jsonl", None, [1, 2, 3], "episodes.jsonl has 0 of the run's 15 lines"),
        ("metrics.jsonl", None, [3], "metrics.jsonl has 0 of the run's 2 lines"),
        ("metrics.jsonl", lambda text: text[: text.index("\n") + 1], [1, 3], "has 1 of the run's 2 lines"),
        ("metrics.jsonl", lambda text: text[:-20], [1, 3], "has 1 of the run's 2 lines"),
        ("metrics.jsonl", lambda text: f"{text}a remark", [1, 2, 3], "kept as metrics.jsonl.kept-1"),
        ("metrics.jsonl", lambda text: "\ufeff" + text.replace("\n", "\r\n").strip(), [1, 2, 3], ""),
    ],
)
def test_what_is_left_of_a_log_is_continued(capsys, name, edit, kept, message):
    path = train(TOY, num_epochs=2) / name
    path.write_bytes(edit(path.read_text()).encode()) if edit else path.unlink()
    assert updates(train(TOY, num_epochs=3)) == kept
    errors = capsys.readouterr().err
    assert message in errors if message else not errors
    assert len(list(Path("run").glob("*.kept-*"))) == ("kept" in message)
    train(TOY)
    assert not capsys.readouterr().err


def test_the_log_of_another_run_is_not_continued():
    shutil.copy(train(TOY, seed=1, run_dir="other") / "metrics.jsonl", train(TOY, num_epochs=2))
    assert updates(train(TOY)) == [3, 4]
    assert lines("run", "metrics.jsonl.kept-1") == lines("other")


def cut_snapshots(checkpoint):
    for each in checkpoint["state"]["runner"]["environments"][1:]:
        each["snapshot"]["emulator"] = each["snapshot"]["emulator"][:-9]


@pytest.mark.parametrize("algorithm", ["ppo", "a3c"])
def test_unreadable_snapshots_restart_the_episodes(capsys, algorithm):
    rewrite(newest(train(under(algorithm, GAME), num_epochs=1)), cut_snapshots)
    assert updates(train(under(algorithm, GAME), num_epochs=2)) == [1, 2]
    assert "cannot read the emulators' snapshots, so episodes in progress restart" in capsys.readouterr().out


def test_the_snapshots_of_an_emulator_with_another_layout_are_not_tried(monkeypatch, capsys):
    assert load(newest(train(GAME, num_epochs=1)))["versions"]["ale-py"] == ale_py.__version__
    first_state = atari_env._first_state
    monkeypatch.setattr(atari_env, "_first_state", lambda rom: first_state(rom) + b"a new field")
    train(GAME, num_epochs=2)
    assert "cannot read the emulators' snapshots, so episodes in progress restart" in capsys.readouterr().out


def test_a_drives_passing_errors_change_nothing_and_a_lasting_one_ends_the_run(monkeypatch):
    whole, open_file, chance = train(TOY, run_dir="whole"), Path.open, random.Random(0)
    failed, lasting = [], False

    def open_on_a_drive(path, mode="r", *arguments, **options):
        file = open_file(path, mode, *arguments, **options)
        if mode in ("ab", "wb") and (lasting or (failed[-1:] != [path] and chance.random() < 0.5)):
            failed.append(path)
            write = file.write

            def write_half(content):
                write(content[: len(content) // 2])
                raise OSError(errno.EIO, os.strerror(errno.EIO))

            file.write = write_half
        return file

    monkeypatch.setattr(files, "RETRY_PAUSES", (0, 0))
    monkeypatch.setattr(Path, "open", open_on_a_drive)
    assert_same_run(train(TOY, checkpoint_seconds=0), whole)
    assert {path.suffix for path in failed} >= {".jsonl", ".partial"}
    assert board_steps("run", "update") == [24, 48, 72, 96]
    lasting = True
    with pytest.raises(RunFailed, match="Input/output error"):
        train(TOY, num_epochs=5)


@pytest.mark.slow
def test_after_any_mishaps_a_start_continues_with_nothing_overwritten_or_is_refused():
    settings = TOY | {"checkpoint_seconds": 0, "num_epochs": 3, "keep_checkpoints": 9, "num_init_steps": 0}
    template, outcomes = train(settings).rename("template"), []
    originals = set(contents(template).values())
    for seed in range(40):
        chance, folder = random.Random(seed), Path.cwd() / "run"
        shutil.copytree(template, folder)
        if (change := chance.choice([None, shutil.move, shutil.copytree])) is not None:
            change(folder, folder := Path.cwd() / "elsewhere")
        for path in sorted(contents(folder)):
            if chance.random() < (0.2 if seed % 4 else 0.7):
                path.unlink() if chance.random() < 0.5 else os.truncate(
                    path, chance.randrange(path.stat().st_size + 1)
                )
        before = contents(Path.cwd())
        intact = {path.name for path, content in contents(folder).items() if content in originals}
        reached = max((n for n in range(4) if f"update-{n:09d}.pt" in intact), default=None)
        by_file = "config.yaml" in intact
        try:
            resumed = (
                train_by_file(folder / "config.yaml", num_epochs=4)
                if by_file
                else train(settings, run_dir=folder, num_epochs=4)
            )
        except BadInput as error:
            resumed = str(error)
        if isinstance(resumed, str):
            assert (reached, f"{folder} cannot be resumed" in resumed) == (None, True), (seed, resumed)
            assert contents(Path.cwd()).items() >= before.items()
        else:
            assert (resumed, reached is not None) == (folder, True), seed
            after = contents(Path.cwd())
            for path, content in before.items():
                if path.is_relative_to(folder) and path.suffix == ".jsonl":
                    whole = content.splitlines(keepends=True)
                    committed = [
                        each
                        for each in whole
                        if each.endswith(b"\n") and json.loads(each)["agent_steps"] <= 24 * reached
                    ]
                    assert after[path].startswith(b"".join(committed)), seed
                elif not path.is_relative_to(folder) or path.name.startswith(("update-", "events")):
                    assert content in after.values(), (seed, path)
            assert updates(folder)[reached - 4 :] == list(range(reached + 1, 5))
            assert updates(folder) == sorted(set(updates(folder)))
        outcomes.append(reached is None)
        for name in ("run", "elsewhere"):
            shutil.rmtree(name, ignore_errors=True)
    assert 0 < sum(outcomes) < 20
