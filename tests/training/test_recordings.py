"""Teaching a policy a user's own episodes."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from rnd.environments.contract import EnvSettings
from rnd.environments.factory import make_environment
from rnd.training.runs.inputs import content_digest
from rnd.training.starts.along_route import RouteStarts
from rnd.training.starts.demonstrations import demonstrate
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput
from tests.runs import GAME, SMALL, assert_same_run, lines, train

TAUGHT = SMALL | {"env_name": "CartPole-v1", "demonstrations": "mine.json", "num_workers": 4}


def record(seed, name="CartPole-v1", actions=(0, 1, 1, 0, 1)):
    env = gymnasium.make(name)
    seen = [env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)]
    return {"seed": seed, "actions": list(actions), "observations": np.array(seen).tolist()}


def write(*episodes, encoding="utf-8"):
    Path("mine.json").write_text(json.dumps({"episodes": episodes}, indent=1), encoding)


def follow(source="mine.json", **settings):
    config = Config(**{"env_name": "CartPole-v1", "in_process": True} | settings)
    return demonstrate(
        config, {"source": source, "path": source, "digest": content_digest(Path(source))}
    ), config


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_episode_is_replayed_from_its_seed_and_restarted_along(encoding):
    episodes = [record(seed) for seed in (3, 4)]
    write(*({key: episode[key] for key in ("seed", "actions")} for episode in episodes), encoding=encoding)
    followed, config = follow()
    seen = [observation for episode in episodes for observation in episode["observations"][:-1]]
    assert (followed.frames["vector"].tolist(), followed.ages) == (seen, [*range(5)] * 2)
    starts = RouteStarts(make_environment(config.section(EnvSettings)), followed.points, followed.rewards, 0)
    assert {seen.index(starts.begin(0)["vector"].tolist()) for _ in range(60)} == set(range(10))


def test_an_episode_that_does_not_replay_is_cloned_as_it_was_recorded(capsys):
    write(record(3), record(4) | {"seed": 5}, record(6) | {"seed": None})
    followed, _ = follow()
    assert followed.frames["vector"][5:10].tolist() == record(4)["observations"][:-1]
    assert {point.route for point in followed.points} == {0}
    assert lines(train(TAUGHT))[-1]["loss/cloning"] > 0
    assert "2 of the episodes do not replay here" in capsys.readouterr().out


def test_continuous_actions_are_the_environments_own():
    write(episode := record(0, "Pendulum-v1", [[2.0], [-0.5]]))
    followed, _ = follow(env_name="Pendulum-v1")
    assert (followed.actions, followed.frames["vector"].tolist()) == (
        [[1], [-0.25]],
        episode["observations"][:2],
    )
    assert followed.points


@pytest.mark.parametrize("settings", [GAME, TAUGHT | {"env_backend": "vector"}])
def test_it_teaches_an_atari_game_and_a_batch(settings):
    write({"seed": 0, "actions": [1, 0, 1], "rewards": [int(settings != GAME)] * 3})
    assert lines(train(settings, demonstrations="mine.json", num_epochs=1))[-1]["loss/cloning"] > 0


def test_it_resumes_exactly_and_only_with_the_same_episodes():
    write(record(3), record(4, actions=[1, 0]))
    train(TAUGHT, num_epochs=2)
    assert_same_run(train(TAUGHT, num_epochs=8), train(TAUGHT, num_epochs=8, run_dir="whole"))
    write(record(3))
    with pytest.raises(BadInput, match="has changed since this run began"):
        train(TAUGHT, num_epochs=9)


@pytest.mark.parametrize(
    ("episode", "words"),
    [
        *[
            ({"seed": 0, "actions": [1, wrong]}, "episode 1: the action .* is not in Discrete")
            for wrong in (2, -1, 0.5, "1", [0, 1], None)
        ],
        ({"seed": 0, "actions": [1] * 99}, "only 8 of its 99 actions can be played"),
        ({"seed": 0, "actions": [1], "rewards": [5]}, "earns other rewards"),
        ({"actions": [1]}, "it has no seed"),
        ({"seed": 0, "actions": [1], "observations": [[0, 0]]}, r"has the shape \(2,\)"),
        ({"seed": 0, "actions": [1], "rewards": [1, 1]}, "1 actions and 2 rewards"),
        ({"seed": 0, "action": [1]}, "episodes.1.actions: Field required"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_before_a_folder_is_made(episode, words):
    write(record(0), episode)
    with pytest.raises(BadInput, match=words):
        train(TAUGHT)
    assert not Path("run").exists()


def test_it_resumes_from_another_folder(monkeypatch):
    write(record(3))
    folder, file = train(TAUGHT, num_epochs=1), Path("mine.json").absolute()
    monkeypatch.chdir(folder / "checkpoints")
    assert len(lines(train(TAUGHT, num_epochs=2, run_dir=folder, demonstrations=file))) == 2


def test_many_episodes_have_a_bounded_number_of_points_at_every_step():
    write(*({"seed": seed, "actions": [0, 1, 1, 0, 1]} for seed in range(600)))
    points = follow()[0].points
    assert (len(points), {point.step for point in points}) == (500, set(range(5)))


def test_recorded_rewards_may_be_the_tasks_own_under_a_wrapper():
    write({"seed": 0, "actions": [0, 1], "rewards": [1, 1]})
    assert follow(env_wrappers="tests.tasks:Affine")[0].rewards == [[2, 2]]


def test_episodes_that_achieve_nothing_here_are_refused():
    write({"seed": 0, "actions": [0, 1]})
    with pytest.raises(BadInput, match="no episode earns a reward or ends here"):
        follow(env_name="MountainCar-v0")


@pytest.mark.slow
def test_a_minari_dataset_by_its_id(monkeypatch, capsys):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("datasets").absolute()))
    ends = {"rewards": [1.0] * 5, "terminations": [False] * 5, "truncations": [False] * 4 + [True]}
    buffers = [
        EpisodeBuffer(seed=seed, observations=np.float32(own["observations"]), actions=own["actions"], **ends)
        for seed, own in ((2**63 + 1, record(2**63 + 1)), (None, record(1)))
    ]
    with pytest.warns(UserWarning, match="is set to None"):
        minari.create_dataset_from_buffers("pole/mine-v0", buffers, env="CartPole-v1")
    assert lines(train(TAUGHT, demonstrations="pole/mine-v0"))[-1]["loss/cloning"] > 0
    assert "1 of the episodes do not replay here" in capsys.readouterr().out
    assert follow("datasets/pole/mine-v0")[0].rewards == [[1] * 5, None]
