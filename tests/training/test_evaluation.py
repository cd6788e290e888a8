import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageSequence

from rnd.training.commands.evaluate import describe
from rnd.training.commands.evaluate import evaluate as evaluate_command
from rnd.training.evaluation import background
from rnd.training.evaluation.summary import confidence_interval, summarize
from rnd.util.errors import BadInput
from rnd.util.video import Video
from tests.runs import (
    GAME,
    TOY,
    lines,
    load,
    newest,
    rnd,
    train,
)

LOTTERY = TOY | {"env_name": "tests.toys:Lottery-v0", "num_epochs": 1}
CARTPOLE = TOY | {"env_name": "CartPole-v1", "learning_rate": 0.01}


def evaluate(path, best=False, video=None, **settings):
    return evaluate_command(
        Path(path), best, video and Video(Path(video), 20), {"in_process": True, **settings}
    )


@pytest.mark.parametrize(("count", "quantile"), [(2, 12.706), (5, 2.776), (31, 2.042), (10**5, 1.960)])
def test_the_interval_is_students(count, quantile):
    values = np.random.default_rng(0).normal(size=count).tolist()
    margin = quantile * np.std(values, ddof=1) / count**0.5
    assert np.subtract(confidence_interval(values), np.mean(values)) == pytest.approx([-margin, margin], 1e-3)


@pytest.mark.parametrize("amount", [{"eval_episodes": 70}, {"eval_frames": 4000}])
def test_short_episodes_are_not_favored(amount):
    """Half of all episodes last one step, and half a hundred. The first 70 to end would all be short."""
    lengths = evaluate(train(LOTTERY), **amount)["lengths"]
    assert set(lengths) == {1, 100}
    assert 0.35 < lengths.count(100) / len(lengths) < 0.65
    assert len(lengths) == 70 if "eval_episodes" in amount else 4000 <= sum(lengths) < 4400


def test_greedy_play_always_takes_the_same_way_and_sampled_play_follows_the_seed():
    def long_scores(**settings):
        result = evaluate(folder, eval_episodes=12, **settings)
        return [score for score, n in zip(result["scores"], result["lengths"], strict=True) if n == 100]

    folder = train(LOTTERY)
    assert len(set(long_scores(eval_greedy=True))) == 1 < len(set(long_scores()))
    assert long_scores(seed=5) == long_scores(seed=5) != long_scores(seed=6)


def test_a_checkpoint_alone_plays_with_the_trainings_environment_settings():
    shutil.move(newest(train(GAME, recurrent=True, num_epochs=1)), "alone.pt")
    shutil.rmtree("run")
    result = evaluate("alone.pt", eval_episodes=2)
    assert (result["lengths"], result["rooms"], result["agent_steps"]) == ([13, 13], [[1], [1]], 24)
    assert "10,360 to 10,680" in describe(result | {"interval": [10360, 10680]})
    assert "Rooms:  1 per episode; entered: 1" in describe(result)


def test_best_plays_the_best_checkpoint():
    folder = train(TOY, checkpoint_seconds=0)
    shutil.copy(folder / "checkpoints/update-000000002.pt", folder / "checkpoints/best.pt")
    assert [evaluate(folder, best)["update"] for best in (False, True)] == [4, 2]


def test_what_cannot_be_played_is_refused():
    Path("empty").mkdir()
    Path("notes.txt").write_text("hello")
    train(TOY, env_name="tests.toys:LongCounter-v0", num_epochs=1)
    for arguments, cause in [
        ({"path": "nowhere"}, "nowhere does not exist"),
        ({"path": "empty"}, "empty holds no checkpoints"),
        ({"path": "notes.txt"}, "not a checkpoint"),
        ({"path": "run", "best": True}, "no best checkpoint yet"),
        ({"path": "run", "run_device": "cuda:63"}, "add --device cpu"),
        ({"path": "run", "video": "a.avi"}, r"\.mp4 or \.gif"),
        ({"path": "run", "video": "a.mp4"}, "render mode rgb_array"),
    ]:
        with pytest.raises(BadInput, match=cause):
            evaluate(**arguments)
    assert sorted(each.name for each in Path().iterdir()) == ["empty", "notes.txt", "run"]
    refused = rnd("eval", "run", "--episodes", "0")
    assert (refused.returncode, refused.stderr.partition(":")[2].split(":")[0]) == (2, " --episodes")


def decode(path):
    if path.endswith(".gif"):
        return [np.asarray(each.convert("RGB")) for each in ImageSequence.Iterator(Image.open(path))]
    video, pictures = cv2.VideoCapture(str(Path(path).absolute())), []
    while (picture := video.read()[1]) is not None:
        pictures.append(picture[..., ::-1])
    return pictures


@pytest.mark.parametrize("name", ["-new folder/a:b.mp4", "100%d.gif"])
def test_a_video_has_a_color_picture_per_step_and_changes_no_score(monkeypatch, name):
    monkeypatch.delenv("DISPLAY", raising=False)
    folder = train(GAME, num_epochs=1, max_steps_per_episode=45)
    assert evaluate(folder, video=name, eval_episodes=2) == evaluate(folder, eval_episodes=2)
    pictures = decode(name)
    assert len(pictures) == 45
    assert pictures[0][330, 12] == pytest.approx([66, 158, 130], abs=10)  # the left wall is green
    trace = [np.count_nonzero(each[-60:, :, 0] > each[-60:, :, 2].astype(int) + 20) for each in pictures]
    assert trace[-1] > trace[20] > trace[2] > 0


@pytest.mark.parametrize("settings", [{"env_name": "tests.toys:ImageCounter-v0", "bonus": "none"}, CARTPOLE])
def test_a_gymnasium_video_shows_its_rendering_or_else_its_image(settings):
    if settings is CARTPOLE:
        pytest.importorskip("pygame")
    result = evaluate(train(TOY | settings, num_epochs=1), video="a.mp4", eval_episodes=40)
    assert len(decode("a.mp4")) == result["lengths"][0]


def test_a_missing_encoder_is_an_error_with_the_remedy(monkeypatch):
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", "/nowhere/ffmpeg")
    with pytest.raises(BadInput, match="pip install"):
        evaluate(train(TOY, num_epochs=1), video="a.mp4")


def test_with_evaluations_the_best_checkpoint_is_the_one_that_played_best(monkeypatch):
    means = iter([3, 9, 5, 4, 8, 10])
    monkeypatch.setattr(background, "summarize", lambda *_: {"mean": next(means)})
    for budget, update, mean in [(4, 2, 9), (5, 2, 9), (6, 6, 10)]:
        best = load(train(TOY, eval_every_steps=24, num_epochs=budget) / "checkpoints/best.pt")
        assert (best["progress"]["update"], best["evaluation"]) == (update, mean)
        assert best["state"]["learner"]["optimizer"][0]["step"] == 3 * update


def test_a_resume_drops_the_evaluations_of_updates_that_it_repeats():
    settings = TOY | {"eval_every_steps": 24, "checkpoint_seconds": 0}
    newest(folder := train(settings)).unlink()
    with (folder / "evaluations.jsonl").open("a") as file:
        file.write('{"update": 5, "ag')
    train(settings, num_epochs=5)
    assert [line["update"] for line in lines(folder, "evaluations.jsonl")] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("scores", "words"),
    [
        ([1] * 19 + [0], "0.764 to 0.991 as a success rate"),
        ([1] * 20, "0.839 to 1 as a success rate"),
        ([100] * 19 + [0], "It reaches past the scores"),
        ([400] * 5, "All scores are equal"),
    ],
)
def test_an_interval_is_true_or_says_why_not(scores, words):
    summary = summarize([{"score": score, "length": 1} for score in scores], "CartPole-v1")
    assert summary["interval"] == confidence_interval(scores)
    text = describe(
        summary | {"env_name": "a", "env_kwargs": {}, "agent_steps": 1, "seed": 0, "greedy": False}
    )
    assert words in " ".join(text.split())
