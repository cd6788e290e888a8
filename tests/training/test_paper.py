"""The report's comparisons of groups, and its files for a paper."""

import csv
import json
import re
from pathlib import Path

import pytest
from PIL import Image

from rnd.training.commands.cli import main
from rnd.training.report import command, latex
from rnd.training.report.comparison import compare
from rnd.training.report.metric import SCORE
from rnd.training.report.names import name_environments
from rnd.training.report.options import ReportOptions
from rnd.training.report.panels import draw_panels
from rnd.training.report.records import read_runs
from rnd.util.errors import BadInput
from rnd.util.signals import StopFlag
from tests.runs import DATA, contents, make_run


@pytest.fixture
def report(monkeypatch, capsys, _undrawn):
    """`rnd report runs --out out` in this process, without the time of drawing. Returns status and errors."""
    monkeypatch.setattr(StopFlag, "listen", lambda _: None)

    def call(*flags, runs="runs"):
        return main(["report", str(runs), "--out", "out", *flags]), capsys.readouterr().err

    return call


def make_group(finals, env_name="A-v0", bonus="rnd", **settings):
    for seed, final in enumerate(finals):
        name = f"runs/{env_name}-{bonus}-{seed}"
        make_run(name, [0, final], EnvName=env_name, Bonus=bonus, Seed=seed, **settings)


def write_lines(path, lines):
    counted = ({"update": n, "agent_steps": 10 * n, **line} for n, line in enumerate(lines, start=1))
    path.write_text("".join(json.dumps(line) + "\n" for line in counted))


def rows(name, *columns):
    def cell(text):
        return round(float(text), 4) if text[:1].isdigit() else text

    with Path("out", name).open(newline="") as file:
        return [[cell(row[column]) for column in columns] for row in csv.DictReader(file)]


def test_the_tables_by_hand(report):
    make_group([0, 0, 0, 0, 30])
    make_group([0, 10], bonus="none")
    status, errors = report()
    assert status == 0
    assert (
        Path("out/summary.csv").read_text().startswith("env_name,group,runs,agent_steps,mean,iqm,low,high,")
    )
    assert rows("summary.csv", "env_name", "group", "runs", "agent_steps", "mean", "iqm", "low", "high") == [
        ["A-v0", "Bonus: rnd", 5, 20, 6, 0, 0, 20],
        ["A-v0", "Bonus: none", 2, 20, 5, 5, 0, 10],
    ]
    assert rows("curves.csv", "group", "agent_steps", "mean", "iqm", "high")[:2] == [
        ["Bonus: rnd", 10, 0, 0, 0],
        ["Bonus: rnd", 20, 6, 0, 20],
    ]
    assert rows("improvement.csv", "group", "other", "probability") == [["Bonus: rnd", "Bonus: none", 0.4]]
    for shown in (errors, Path("out/index.html").read_text()):
        assert "too few seeds on A-v0" in shown
        assert "but Bonus: none has 2" in shown
    table = Path("out/summary.tex").read_text()
    assert r"Bonus: rnd & 0 & [0, 20] & 6 & 5 & 20 \\" in table
    assert r"Bonus: none$^\dagger$ & 5 & [0, 10] & 5 & 2 & 20 \\" in table


def test_environments_are_pooled_by_their_normalized_scores(report):
    for env_name, low, high in (("A-v0", 0, 10), ("B-v0", -200, -100)):
        make_group([high, high] if low else [low, low], env_name)
        make_group([low, low], env_name, bonus="none")
    make_group([5], bonus="snd")
    assert "are of raw values" in report()[1]
    _, errors = report("--normalize", "A-v0", "0", "10", "--normalize", "B-v0", "-200", "-100")
    assert "raw values" not in errors
    assert "not pooled: Bonus: snd" in errors
    assert rows("summary.csv", "env_name", "group", "runs", "iqm", "low", "high", "metric")[-2:] == [
        ["all environments", "Bonus: rnd", 4, 0.5, 0.5, 0.5, "normalized episode/score"],
        ["all environments", "Bonus: none", 4, 0, 0, 0, "normalized episode/score"],
    ]
    assert rows("improvement.csv", "env_name", "probability")[-1] == ["all environments", 0.75]
    assert rows("summary.csv", "optimality_gap")[-2:] == [[0.5], [1]]
    assert rows("curves.csv", "agent_steps", "iqm")[-3] == [20, 0.5]
    assert "no values for B-v0" in report("--normalize", "A-v0", "0", "10")[1]


def test_pooling_unlike_groups_is_said(report):
    make_group([1, 1])
    make_group([1, 1, 1], "B-v0", LearningRate=0.5)
    _, errors = report()
    assert "its environments differ in LearningRate" in errors
    assert "has more runs in some environments" in errors


def test_a_run_that_never_told_of_a_success_counts_as_a_rate_of_zero(report):
    make_group([0, 0])
    lines = [{"episode/score": 0}, {"episode/score": 1, "info/is_success": 0.5}]
    write_lines(Path("runs/A-v0-rnd-0/metrics.jsonl"), lines)
    make_group([3], "B-v0")
    assert "B-v0-rnd-0 had no info/is_success" in report("--metric", "is_success")[1]
    assert rows("summary.csv", "runs", "mean", "metric") == [
        [2, 0.25, "info/is_success"],
        [0, "", "info/is_success"],
    ]
    assert rows("curves.csv", "runs", "mean") == [[2, 0], [2, 0.25]]


def test_an_evaluated_metric_is_compared_where_all_runs_have_it(report):
    make_group([0, 0])
    for seed, costs in enumerate([[1, 100], [3]]):
        lines = [{"mean": 0, "info": {"cost": cost}} for cost in costs]
        write_lines(Path(f"runs/A-v0-rnd-{seed}/evaluations.jsonl"), lines)
    assert report("--metric", "evaluation/info/cost", "--target", "3")[0] == 0
    assert rows("summary.csv", "agent_steps", "iqm", "reached") == [[10, 2, 1]]


def test_steps_to_a_target_skip_a_lucky_first_episode_and_count_the_runs_that_never_get_there(report):
    scores = {"rnd": [[9, 0, 5, 0], [0, 0, 0, 6], [0, 0, 0, 4]], "none": [[0, 5, 0, 0], [0] * 4, [0] * 4]}
    for bonus, seeds in scores.items():
        make_group([0, 0, 0], bonus=bonus)
        for seed, own in enumerate(seeds):
            lines = [{"episode/score": score, "episode/count": 1 + 50 * n} for n, score in enumerate(own)]
            write_lines(Path(f"runs/A-v0-{bonus}-{seed}/metrics.jsonl"), lines)
    report("--target", "5")
    assert rows("results.csv", "steps_to_target") == [[30], [40], [""], [20], [""], [""]]
    assert rows("summary.csv", "reached", "steps_to_target") == [[2, 40], [1, ""]]


def test_labels_name_and_order_the_groups_and_stay_text(report):
    for bonus in ("rnd", "snd", "none"):
        make_group([1, 2], bonus=bonus)
    labels = ["--label", "Bonus=none", "=PPO()", "--label", "Bonus: snd", "<i>50%", "--label", "A-v0", "R&D"]
    assert report(*labels, "--baseline", "=PPO()", "--title", "<script>")[0] == 0
    assert rows("summary.csv", "env_name", "group", "settings") == [
        ["A-v0", "'=PPO()", "Bonus: none"],
        ["A-v0", "<i>50%", "Bonus: snd"],
        ["A-v0", "Bonus: rnd", "Bonus: rnd"],
    ]
    assert rows("improvement.csv", "group", "other") == [["<i>50%", "'=PPO()"], ["Bonus: rnd", "'=PPO()"]]
    page, table = (Path("out", name).read_text() for name in ("index.html", "summary.tex"))
    assert ("<i>" in page, "<script>" in page, "R&amp;D: score" in page) == (False, False, True)
    assert (r"\textless{}i\textgreater{}50\%" in table, r"R\&D: score" in table) == (True, True)


@pytest.mark.parametrize(
    ("name", "run"),
    [
        ("Bonus=none", "runs/c"),
        ("LearningRate=1e-5", "runs/b"),
        ("learning-rate=1e-3,bonus=my:Own", "runs/a"),
        ("Bonus=my@Own,LearningRate=0.001", "runs/a"),
        ("EncoderOptions={size: 11, keys: 1}", "runs/b"),
        ("group 2", "runs/b"),
        ("Bonus=my:Own", None),
        ("EncoderOptions={keys: 1, size: 10}", None),
    ],
)
def test_a_group_is_named_by_any_settings_that_single_it_out_as_a_sweep_spells_them(report, name, run):
    arms = {"a": ("my:Own", 1e-3, 9), "b": ("my:Own", 1e-5, 11), "c": ("none", 1e-3, 9)}
    for folder, (bonus, rate, size) in arms.items():
        make_run(f"runs/{folder}", Bonus=bonus, LearningRate=rate, EncoderOptions={"size": size, "keys": 1})
    status, errors = report("--label", name, "Ours", "--baseline", name)
    if run is None:
        assert (status, "is no single group" in errors) == (2, True)
    else:
        assert rows("results.csv", "group", "run")[0] == ["Ours", run]
        assert rows("improvement.csv", "other") == [["Ours"], ["Ours"]]


@pytest.mark.usefixtures("_undrawn")
def test_a_numbered_group_keeps_its_number_and_the_console_says_what_it_is(capsys):
    for size in (9, 11):
        make_run(f"runs/{size}", BonusOptions={"name": "long " * 10, "size": size})
    command.write_report([Path("runs")], Path("out"))
    assert re.search('^group 1 is BonusOptions: .*"size": 11}$', capsys.readouterr().out, re.MULTILINE)
    assert "group 1 <em>ends above</em> group 2" in Path("out/index.html").read_text()
    assert re.search("group 1: BonusOptions: .*size.*11", Path("out/summary.tex").read_text())


def test_a_path_in_a_groups_name_keeps_its_capitals(report):
    for number, name in enumerate(("Seed=0", "seed=0")):
        make_run(f"runs/{number}", InitFrom=f"/start/{name}")
    report()
    assert rows("summary.csv", "group") == [["InitFrom: /start/Seed=0"], ["InitFrom: /start/seed=0"]]


def test_a_short_name_that_fits_two_metrics_is_refused(report):
    write_lines(make_run("runs/a") / "metrics.jsonl", [{"episode/score": 1, "info/score": 5}])
    assert "may be info/score or episode/score" in report("--metric", "score")[1]
    assert (report("--metric", "info/score")[0], rows("summary.csv", "iqm")) == (0, [[5]])


def test_a_run_whose_score_is_no_number_is_not_left_out_in_silence(report):
    make_run("runs/short", [1], Seed=0, NumEpochs=1, NumWorkers=1, RolloutSteps=10)
    make_run("runs/long", [float("nan"), 2], Seed=1, NumWorkers=1, RolloutSteps=10)
    assert "runs/long had ended no episode at 10 steps" in report()[1]


def test_a_pattern_may_take_a_sweeps_report_with_its_runs(report, capsys):
    make_run("runs/car/a", StateDict=None)
    assert main(["report", "runs/car", "--out", "runs/car/report"]) == 0
    for start in (["report", "--out", "runs/car"], ["status"]):
        assert main([*start, "runs/car/a", "runs/car/report"]) == 0
        assert main([*start, "runs/car/report"]) == 2
    make_run("other", StateDict=None)
    capsys.readouterr()
    assert main(["status", "runs/car", "other"]) == 0  # the first now holds a report as well as runs
    assert "runs/car/a" in capsys.readouterr().out


def test_an_empty_list_of_runs_is_refused():
    with pytest.raises(BadInput, match="list of runs is empty"):
        command.write_report([], Path("out"))


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        (r"\input{a_b}", r"\textbackslash{}input\{a\_b\}"),
        ("[1] *$x^2$ #~", r"{[}1] {*}\$x\textasciicircum{}2\$ \#\textasciitilde{}"),
        ("a\n\nb --- \N{GREEK SMALL LETTER LAMDA}", r"a b -{}-{}- $\lambda$"),
        ("Δ ≥ \N{MINUS SIGN}1", r"$\Delta$ $\geq$ $-$1"),
    ],
)
def test_latex_prints_text_as_it_is(text, escaped):
    assert latex.escape(text) == escaped


def test_latex_gets_true_minus_signs_and_powers(report):
    make_group([-2.5e-7])
    report("--target", "-200")
    for cell in (r"& $-$2.5${\times}10^{-7}$ &", "& Reached $-$200 &"):
        assert cell in Path("out/summary.tex").read_text()


def test_a_figure_has_one_panel_with_the_chosen_words():
    make_group([0, 0, 0, 0, 30])
    options = ReportOptions(labels={"Bonus=rnd": "_$a$"}, title="T", xlabel="X", ylabel="Y", target=1e6)
    (environment,) = name_environments(read_runs([Path("runs")]), options)
    curve, intervals = (drawing.figure for drawing in draw_panels(compare(environment, SCORE, 1e6), options))
    (axes,), (bars,) = curve.axes, intervals.axes
    assert (curve.get_suptitle(), axes.get_xlabel(), axes.get_ylabel(), bars.get_xlabel()) == (
        "T",
        "X",
        "Y",
        "Y",
    )
    assert [text.get_text() for text in curve.legends[0].texts] == ["\N{ZERO WIDTH SPACE}_\\$a\\$"]
    assert axes.lines[0].get_ydata().tolist() == [0, 0]
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == 20
    assert axes.get_ylim()[1] < 30


@pytest.mark.slow
def test_a_figure_has_the_chosen_size_unless_its_labels_need_more(capsys):
    for bonus in ("rnd", "snd", "none"):
        make_group([1, 2], bonus=bonus)
    command.write_report([Path("runs")], Path("out"), ReportOptions(size="3.3x2.5", title=r"$\frac$"))
    for name in ("curve", "interval"):
        assert Image.open(f"out/A-v0-{name}.png").size == (660, 500)
        assert b"/MediaBox [ 0 0 237.6 180 ]" in Path(f"out/A-v0-{name}.pdf").read_bytes()
    assert "inches high" not in capsys.readouterr().err
    command.write_report([Path("runs")], Path("out"), ReportOptions(size=(2, 1.5)))
    assert "the curve of A-v0 is 2.0 inches high" in capsys.readouterr().err


def test_bad_options_are_refused_and_the_earlier_report_stays(report):
    make_group([1])
    make_group([1], bonus="none")
    report()
    before = contents("out")
    for flags, cause in [
        (
            ["--metric", "reward"],
            "no run has logged the metric reward. These runs have agent_steps, episode/",
        ),
        (["--label", "Bonus=icm", "ICM"], "There are: Bonus: rnd; Bonus: none; A-v0"),
        (["--label", "Bonus=rnd", "Bonus: none"], "two groups of A-v0 would be labeled"),
        (["--label", "Bonus=rnd", " "], "a label is empty"),
        (["--baseline", "PPO"], "'PPO' is no single group to be the baseline"),
        (["--label", "A-v0", "Maze", "--baseline", "Maze"], "'Maze' is no single group"),
        (["--size", "3,3x2"], "decimal point"),
        (["--size", "800x600"], "at most 20"),
        (["--size", "4"], "like 3.3x2.5"),
        (["--target", "nan"], "finite"),
        (["--title", "\x1b[2J"], "control character"),
        (["--normalize", "A-v0", "1", "1"], "must be below"),
        (["--normalize", "A-v0", "0", "1"], "have only one"),
    ]:
        status, errors = report(*flags)
        assert (status, cause in errors) == (2, True), errors
    assert contents("out") == before


def test_a_users_summary_beside_a_released_report_is_kept(report):
    make_group([1])
    Path("out").mkdir()
    Path("out/index.html").write_text('<meta name="generator" content="rnd-ppo 0.1.0"><a href="results.csv">')
    Path("out/results.csv").write_text("old")
    Path("out/summary.csv").write_text("mine")
    assert "out/summary.csv is not of an earlier report" in report()[1]
    Path("out/summary.csv").rename("out/mine.csv")
    assert (report()[0], Path("out/mine.csv").read_text()) == (0, "mine")


def test_the_released_runs_are_summarized(report):
    assert report(runs=DATA / "format-1")[0] == 0
    assert sum(runs for name, runs in rows("summary.csv", "env_name", "runs") if name == "CartPole-v1") == 10
