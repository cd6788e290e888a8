"""Evaluation, video, the report and `load_policy`, for several agents."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

import rnd
from rnd.training.commands.evaluate import describe
from rnd.training.evaluation import agents_video
from rnd.training.report.command import write_report
from rnd.training.report.curves import draw_curves
from rnd.training.report.groups import group_runs
from rnd.training.report.options import ReportOptions
from rnd.training.report.records import read_runs
from rnd.util.errors import BadInput
from tests.runs import lines, train
from tests.training.test_agents import RELAY, game
from tests.training.test_evaluation import evaluate

HOSTILE = ["../a.b", "=1+$\\x$<script>", "new\nline\x1b[2J"]


def test_evaluations_give_each_agents_scores():
    folder = train(RELAY, num_epochs=1, eval_every_steps=1, eval_episodes=2)
    expected = {
        name: {"mean": score, "interval": [score, score], "scores": [score, score]}
        for name, score in {"stayer": 7, "leaver": 4, "joiner": 2}.items()
    }
    result = evaluate(folder, best=True, eval_episodes=2)
    assert result["agents"] == lines(folder, "evaluations.jsonl")[0]["agents"] == expected
    assert result["scores"] == [13, 13]
    assert "Agents: stayer 7, leaver 4, joiner 2" in describe(result)
    assert read_runs([folder])[0].evaluations["evaluation/scores/leaver"].tolist() == [4]
    with pytest.raises(BadInput, match=r"does not fit .*\(a, b: vector 3, 3 actions\).*\(stayer, leaver,"):
        evaluate(folder, env_kwargs={"names": ["a", "b"]})


def test_a_video_shows_the_first_episode_with_each_agents_own_episodic_bonus(monkeypatch):
    found, score = [], agents_video.intrinsic_reward

    def spy(bonus, shot, age):
        score(bonus, shot, age)
        found.append((age, bonus.lengths.item()))
        return 1.0

    monkeypatch.setattr(agents_video, "intrinsic_reward", spy)
    folder = train(RELAY, num_epochs=1, share_policy=True, bonus="count")
    evaluate(folder, video="a.gif", eval_episodes=2)
    frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(Image.open("a.gif"))]
    assert [frame[0, 0, 0] for frame in frames] == pytest.approx(range(30, 240, 30), abs=3)
    assert len(found) == 13
    assert all(states == age + 2 for age, states in found)


def test_a_loaded_policy_acts_for_those_present_and_begins_anew_for_one_that_returns():
    settings = game("Relay", fault="masked") | {"use_action_masks": True, "max_steps_per_episode": 6}
    policy = rnd.load_policy(train(settings, recurrent=True, num_epochs=1))
    env, acted, twin = policy.make_env(), [], rnd.load_policy("run").agents["leaver"]
    observations, infos = env.reset(seed=0)
    while env.agents:
        if len(acted) == 5:
            assert policy.values(observations)["leaver"] == twin.values(
                observations["leaver"], info=infos["leaver"]
            )
        acted.append(policy.act(observations))
        observations, _, _, truncations, infos = env.step(acted[-1])
    assert ["".join(name[0] for name in actions) for actions in acted] == ["sl", "sl", "s", "sj", "sj", "sl"]
    assert truncations == {"stayer": True, "leaver": True}
    assert policy.agents["stayer"].network is not policy.agents["leaver"].network
    with pytest.raises(ValueError, match="a dict of observations by the agents"):
        policy.act({"intruder": observations["stayer"]})


@pytest.mark.slow
def test_agents_names_stay_text(tmp_path, capsys):
    folder = train(game("Relay", names=HOSTILE), num_epochs=2)
    assert list(lines(folder, "episodes.jsonl")[0]["scores"]) == HOSTILE
    assert "\x1b" not in capsys.readouterr().out + describe(evaluate(folder, video="a.gif", eval_episodes=1))
    assert list(rnd.load_policy(folder).agents) == HOSTILE
    (groups,) = group_runs(read_runs([folder])).values()
    assert len(next(each for each in draw_curves("", groups) if each.name == "agents").figure.axes) == 3
    write_report([folder], Path("out"), ReportOptions(metric=f"scores/{HOSTILE[1]}"))
    assert "<script>" not in Path("out/index.html").read_text()
    (row,) = csv.DictReader(Path("out/summary.csv").read_text().splitlines())
    assert float(row["mean"]) == 4
    assert not any(cell.startswith("=") for cell in row.values())
    assert {path.name for path in tmp_path.iterdir()} == {"run", "out", "a.gif"}
