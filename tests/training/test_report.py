import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from rnd.environments.montezuma import MAP_SHAPE
from rnd.training.positions import PositionMap, tally_positions
from rnd.training.report.command import write_report
from rnd.training.report.curves import draw_curves
from rnd.training.report.groups import group_runs
from rnd.training.report.pyramid import draw_maps
from rnd.training.report.records import read_runs
from rnd.util.errors import BadInput
from tests.runs import GAME, TOY, make_run, rnd, train


def table():
    return list(csv.DictReader(Path("out/results.csv").read_text().splitlines()))


@pytest.mark.slow
def test_a_real_run_gets_a_page_that_needs_no_other_file():
    train(GAME, eval_every_steps=48, eval_episodes=1, run_dir="runs/a")
    result = rnd("report", "runs", "--out", "out")
    assert result.returncode == 0, result.stderr
    names = [
        "curve",
        "interval",
        "score",
        "evaluation",
        "rooms",
        "coverage",
        "learning",
        "first-entries-1",
        "positions-1",
    ]
    files = {f"MontezumaRevenge-{name}.{kind}" for name in names for kind in ("png", "pdf")}
    tables = {"results.csv", "summary.csv", "summary.tex", "curves.csv", "improvement.csv"}
    assert {each.name for each in Path("out").iterdir()} == files | tables | {"index.html"}
    assert re.findall('src="(.{14})', Path("out/index.html").read_text()) == ["data:image/png"] * len(names)
    expected = {"agent_steps": "96", "finished": "True", "rooms_found": "1", "evaluation_score": "0.0"}
    assert table()[0].items() >= expected.items()


def test_runs_are_grouped_by_what_differs_seed_and_machine_aside():
    make_run("a", Seed=1, Threads=3)
    make_run("b", Seed=0, EnvName="ALE/MontezumaRevenge-v5", NumEpochs=9)
    make_run("c", Bonus="none", LearningRate=0.5)
    make_run("d", EnvName="CartPole-v1")
    make_run("e", EnvName="CartPole-v1", DecayLearningRate=True)
    found = group_runs(read_runs([Path(), Path("a")]))
    assert {e: {g.label: [r.folder.name for r in g.runs] for g in gs} for e, gs in found.items()} == {
        "MontezumaRevengeNoFrameskip-v4": {
            "Bonus: rnd, LearningRate: 0.0001": ["b", "a"],
            "Bonus: none, LearningRate: 0.5": ["c"],
        },
        "CartPole-v1": {"DecayLearningRate: false": ["d"], "DecayLearningRate: true, NumEpochs: 2": ["e"]},
    }


def test_options_name_a_group_only_beside_another_with_the_same_class():
    make_run("a", BonusOptions={"convolutions": False})
    make_run("b", Bonus="none")
    make_run("c", Bonus="e3b")
    make_run("d", Bonus="e3b", BonusOptions={"size": 4})
    (groups,) = group_runs(read_runs([Path()])).values()
    assert [group.label for group in groups] == [
        "Bonus: rnd",
        "Bonus: e3b, BonusOptions: {}",
        'Bonus: e3b, BonusOptions: {"size": 4}',
        "Bonus: none",
    ]


@pytest.mark.parametrize(("env_name", "marks"), [("Venture", [1859, 0]), ("Pong", [])])
def test_the_papers_scores_are_marked_for_its_games(env_name, marks):
    ((name, groups),) = group_runs(read_runs([make_run("a", EnvName=env_name)])).items()
    axes = next(draw_curves(name, groups)).figure.axes[0]
    assert [line.get_ydata()[0] for line in axes.lines if line.get_linestyle() == "--"] == marks
    assert [int(each.get_text().split()[-1].replace(",", "")) for each in axes.texts] == marks


def test_unfinished_runs_and_a_cut_last_line_are_fine():
    make_run("runs/just-started", scores=[])
    path = make_run("runs/long", scores=range(20_001), NumEpochs=10**6) / "metrics.jsonl"
    path.write_bytes(path.read_bytes()[:-9])
    write_report([Path("runs")], Path("out"))
    assert [(row["finished"], row["score"]) for row in table()] == [("False", ""), ("False", "19999.0")]
    assert len(read_runs([path.parent])[0].metrics["update"]) < 4003


def test_a_new_report_replaces_the_old_one_whole_and_warns_of_a_repeated_seed(capsys):
    write_report([make_run("a", EnvName="Pong")], Path("out"))
    Path("out/mine.png").touch()
    write_report([make_run("b"), make_run("b-from-1")], Path("out"))
    assert sorted(each.name for each in Path("out").glob("*.png")) == [
        *(f"MontezumaRevenge-{name}.png" for name in ("curve", "interval", "score")),
        "mine.png",
    ]
    for shown in (capsys.readouterr().err, Path("out/index.html").read_text()):
        assert "b, b-from-1 repeat a seed" in shown


def test_names_stay_text():
    names = ["=1+1", "<img src=x onerror=alert(1)>", "@$\\frac$ {{ 7 * 7 }}"]
    write_report([make_run(name, [-1.0], EnvName=f"{names[1]}:$\\x$") for name in names], Path("out"))
    page = Path("out/index.html").read_text()
    assert "<img src=x" not in page
    assert "{{ 7 * 7 }}" in page
    assert [(row["run"][:2], row["score"]) for row in table()] == [(n, "-1.0") for n in ("'=", "<i", "'@")]


def test_what_is_no_run_is_refused_and_no_file_of_the_users_is_replaced():
    for name in ("empty", "foreign", "site"):
        Path(name).mkdir()
    Path("foreign/config.yaml").write_text("model: resnet")
    Path("site/index.html").write_text("mine")
    shutil.copytree("foreign", "other-tool")
    Path("other-tool/metrics.jsonl").write_text('{"loss": 1}\n')
    (make_run("damaged") / "metrics.jsonl").write_text("{\n{}\n")
    for path, out, cause in [
        ("nowhere", "out", "does not exist"),
        ("empty", "out", "it is empty"),
        ("foreign", "out", "holds none"),
        ("other-tool", "out", "model is not a setting"),
        ("damaged", "out", "line 1, is damaged"),
        (make_run("run"), "site", "would be overwritten"),
        ("run", "site/index.html", "cannot be made a folder"),
    ]:
        with pytest.raises(BadInput, match=cause):
            write_report([Path(path)], Path(out))
    assert not Path("out").exists()
    assert Path("site/index.html").read_text() == "mine"


def test_the_map_counts_cells_and_the_step_of_each_first_entry():
    places = np.array([[(1, 20, 2), (1, 20, 2)], [(1, 20, 2), (1, 21, 2)], [(1, 52, 39), (5, 0, 0)]])
    frames = np.broadcast_to(places[..., :1, None, None], (3, 2, 1, 36, 44)).astype(np.uint8)
    visits, rooms = (
        tally_positions(MAP_SHAPE, places, frames, np.zeros((3, 2), bool), envs=2),
        PositionMap(MAP_SHAPE, None),
    )
    rooms.add(visits, agent_steps=1000)
    rooms = PositionMap(MAP_SHAPE, rooms.state_dict())
    rooms.add(visits, agent_steps=1006)
    (make_run("run") / "map.npz").write_bytes(rooms.encode())

    (run,) = read_runs([Path("run")])
    counts = {tuple(cell): run.map["visits"][tuple(cell)] for cell in np.argwhere(run.map["visits"])}
    assert counts == {(1, 20, 2): 6, (1, 21, 2): 2, (1, 52, 39): 2, (5, 0, 0): 2}
    assert run.map["first_steps"][:6].tolist() == [-1, 1002, -1, -1, -1, 1006]
    assert run.map["pictures"][:6].max(axis=(1, 2)).tolist() == [0, 1, 0, 0, 0, 5]
    (groups,) = group_runs([run]).values()
    texts = next(draw_maps(groups[0], "")).figure.axes[0].texts
    entered = {each.get_text(): each.get_position() for each in texts if each.get_weight() == "bold"}
    assert entered == {"start": (4.5, 0.56), "1.01k": (4.5, 1.56)}  # room 5 lies under room 1


def group_cells():
    return re.findall(
        "<td>(.*?)</td>", re.search('class="group">(.*?)</tr>', Path("out/index.html").read_text(), re.S)[1]
    )


@pytest.mark.parametrize(
    ("budgets", "third", "cells", "warning"),
    [
        (
            (2, 2, 2),
            [0.0],
            ["20", "", "0.89 ± 0.0141"],
            "runs/2, at 10 steps, is unfinished, and is left out",
        ),
        (
            (9, 9, 9),
            [0.0],
            ["10", "", "0.1 ± 0.1"],
            "runs/0, runs/1 went on further, but the group is compared at 10",
        ),
        ((2, 2, 3), [0.0, 0.92, 5], ["20", "", "0.9 ± 0.02"], "runs/2 went on further"),
    ],
)
@pytest.mark.usefixtures("_undrawn")
def test_a_group_is_compared_at_equal_steps(capsys, budgets, third, cells, warning):
    for seed, scores in enumerate([[0.1, 0.88], [0.2, 0.9], third]):
        make_run(f"runs/{seed}", scores, Seed=seed, NumEpochs=budgets[seed], NumWorkers=1, RolloutSteps=10)
    write_report([Path("runs")], Path("out"))
    assert group_cells() == cells
    assert warning in capsys.readouterr().err
    assert warning in Path("out/index.html").read_text()
    ((name, groups),) = group_runs(read_runs([Path("runs")])).items()
    if budgets == (2, 2, 2):
        mean = next(draw_curves(name, groups)).figure.axes[0].lines[0]
        assert (mean.get_label(), mean.get_ydata()[-1]) == ("Bonus: rnd (2 runs)", 0.89)


@pytest.mark.usefixtures("_undrawn")
def test_evaluations_are_compared_at_a_step_that_all_runs_have():
    for seed, means in enumerate([[1, 100], [3]]):
        lines = (
            json.dumps({"update": n, "agent_steps": 10 * n, "mean": mean}) for n, mean in enumerate(means, 1)
        )
        (make_run(f"runs/{seed}", Seed=seed) / "evaluations.jsonl").write_text("\n".join(lines))
    write_report([Path("runs")], Path("out"))
    assert group_cells()[-1] == "2 ± 1.41"


@pytest.mark.usefixtures("_undrawn")
def test_a_branch_shows_its_parent_and_nothing_is_left_out_or_mislabeled_in_silence(capsys):
    parent = train(TOY, num_epochs=1, run_dir="runs/a")
    branch = train(TOY, num_epochs=2, state_dict=parent, learning_rate=0.5, run_dir="runs/b")
    (parent / "config.yaml").write_text((branch / "config.yaml").read_text())
    make_run("runs/sweep/too/deep")
    (make_run("runs/unnamed") / "config.yaml").unlink()
    write_report([Path("runs")], Path("out"))
    assert [(row["group"], row["parent"], row["fork_steps"]) for row in table()] == [
        ("LearningRate: 0.0005", "", ""),
        ("LearningRate: 0.5", str(parent), "24"),
    ]
    assert f"branch of {parent} at step 24" in Path("out/index.html").read_text()
    errors = capsys.readouterr().err
    for warning in (
        "a/config.yaml was edited",
        "within runs/sweep",
        "runs/unnamed is left out",
        "at different steps",
    ):
        assert warning in errors
