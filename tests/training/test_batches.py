"""A VectorEnv or EnvPool gives the learner what the same task gives it in workers."""

import copy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import rnd
from rnd.training.algorithms.actor_critic import OnPolicyAgent
from rnd.training.algorithms.replay.store import Replay
from rnd.training.commands.evaluate import evaluate
from rnd.util.errors import BadInput
from rnd.util.video import Video
from tests.batches import MODES, Ladder, Ladders
from tests.runs import ALGORITHMS, SEARCH, SMALL, assert_same_run, lines, load, newest, run, train, under

SINGLE = SMALL | {"env_name": "tests.batches:Ladder", "num_epochs": 3, "frame_stack": 2, "run_dir": "single"}
BATCH = SINGLE | {"env_name": "tests.batches:Ladders", "run_dir": "run"}
SYNCHRONOUS = BATCH | {"env_name": "tests.batches:synchronous"}


@pytest.mark.parametrize("tensors", [False, True])
@pytest.mark.parametrize("mode", ["SAME_STEP", "DISABLED"])
def test_a_simulator_trains_to_the_bit_as_workers_do(mode, tensors):
    assert_same_run(train(BATCH, env_kwargs={"mode": mode, "tensors": tensors}), train(SINGLE))
    assert {episode["terminated"] for episode in lines("run", "episodes.jsonl")} == {True, False}


@pytest.mark.parametrize(
    ("mode", "name", "arguments", "changes"),
    [
        *[(mode, "CartPole-v1", {}, {"max_steps_per_episode": 11, "env_processes": 2}) for mode in MODES],
        *[(mode, "tests.batches:Ladder", {}, under("dqn", {}, reset_options={"pay": 7})) for mode in MODES],
        ("NEXT_STEP", "Pendulum-v1", {}, {"max_steps_per_episode": 5}),
        ("SAME_STEP", "tests.tricky:Cued", {}, {}),
        ("NEXT_STEP", "Taxi-v4", {}, {"use_action_masks": True, "max_steps_per_episode": 5}),
    ],
)
def test_so_does_gymnasiums_own_batch(mode, name, arguments, changes):
    batch = train(SYNCHRONOUS | changes, env_kwargs={"name": name, "mode": mode, **arguments})
    assert_same_run(batch, train(SINGLE | changes, env_name=name, env_kwargs=arguments))


def test_a_step_that_only_resets_never_reaches_the_learner(monkeypatch):
    """Each column's actions are played on a single environment, which must give all the rest."""
    rollouts, learn_from = [], OnPolicyAgent.learn_from

    def keep(agent, rollout, *more):
        rollouts.append(copy.deepcopy((rollout, agent.state.policy)))
        return learn_from(agent, rollout, *more)

    monkeypatch.setattr(OnPolicyAgent, "learn_from", keep)
    train(BATCH, frame_stack=1, num_epochs=6, rollout_steps=7, batch_size=21)
    scores, truncations = [], 0
    for column in range(3):
        seen, _ = (env := Ladder()).reset()
        for rollout, policy in rollouts:
            for step in range(rollout.padding.lengths[column]):
                assert rollout.frames["vector"][step, column].tolist() == seen.tolist()
                seen, reward, terminated, truncated, _ = env.step(rollout.actions[step, column].item())
                outcome = [
                    block[step, column] for block in (rollout.rewards, rollout.terminated, rollout.truncated)
                ]
                assert outcome == [reward, terminated, truncated and not terminated]
                if outcome[2]:
                    value = policy.predict_steps({"vector": torch.tensor(seen).view(1, 1, 1, 2)})[1][0, 0, 0]
                    assert rollout.final_values[step, column].item() == pytest.approx(value.item(), abs=1e-7)
                    truncations += 1
                if terminated or truncated:
                    scores.append((column, env.rung, env.time))
                    seen, _ = env.reset()
                assert rollout.frames["vector"][step + 1, column].tolist() == seen.tolist()
    logged = [(each["env"], each["score"], each["length"]) for each in lines("run", "episodes.jsonl")]
    assert sorted(logged) == sorted(scores)
    assert truncations
    assert any(rollout.padding.lengths.min() < 7 for rollout, _ in rollouts)


def test_nor_does_it_reach_a_replay_buffer(monkeypatch):
    replays, add = set(), Replay.add
    monkeypatch.setattr(Replay, "add", lambda replay, slot: (replays.add(replay), add(replay, slot)))
    train(under("dqn", BATCH), num_epochs=4)
    (replay,) = replays
    for lane, rows in enumerate(replay.written):
        seen, _ = (env := Ladder()).reset()
        is_last = False
        for row in range(rows):
            assert replay.arrays["vector"][row, lane].tolist() == seen.tolist()
            terminated = False
            if not is_last:  # or else the row is there to bootstrap from
                seen, reward, terminated, truncated, _ = env.step(replay.arrays["actions"][row, lane])
                assert reward == replay.arrays["rewards"][row, lane]
            seen, is_last = (env.reset()[0], False) if terminated or is_last else (seen, truncated)


@pytest.mark.parametrize(
    "settings",
    [
        *[under(algorithm, BATCH) for algorithm in ALGORITHMS[1:]],
        *[BATCH | {"bonus": bonus} for bonus in ("snd", "noveld", "e3b", "e3b-rnd", "icm", "count")],
        under("dqn", BATCH, bonus="e3b"),
        BATCH | {"recurrent": True, "policy_lag": 1, "scale_rewards": True},
        BATCH | {"rollout_steps": 1, "batch_size": 3, "num_epochs": 12},
    ],
)
def test_every_algorithm_and_bonus_trains_on_it(settings):
    for episode in lines(train(settings), "episodes.jsonl"):
        assert episode["info"] == {"rung": episode["score"], "clock/time": episode["length"]}
    assert lines("run")[-1]["bonus/raw"] > 0 < lines("run")[-1]["episode/count"]


@pytest.mark.parametrize("mode", MODES)
def test_it_is_evaluated_filmed_and_loaded_as_the_single_task(mode):
    folder = train(BATCH, env_kwargs={"mode": mode, "tensors": True})
    settings = {"in_process": True, "eval_episodes": 3}
    result = evaluate(folder, False, Video(Path("a.gif"), 5), settings)
    single = evaluate(folder, False, None, settings | {"env_name": "tests.batches:one_ladder"})
    assert [result[key] for key in ("scores", "lengths", "info")] == [
        single[key] for key in ("scores", "lengths", "info")
    ]
    assert Path("a.gif").stat().st_size
    env = (policy := rnd.load_policy(folder)).make_env()
    assert policy.act(env.reset()[0]) in (0, 1)
    assert [env.step(1) for _ in range(3)][-1][0].tolist() == [3, 3]


def test_a_resume_has_the_learner_whole_and_says_that_episodes_restart(capsys):
    shutil.copytree(train(BATCH), "again")
    before = load(newest("run"))["state"]["learner"]["optimizer"][0]["step"]
    assert_same_run(train(BATCH, num_epochs=4), train(BATCH, num_epochs=4, run_dir="again"))
    assert "no snapshots, so episodes in progress restart" in capsys.readouterr().out
    assert load(newest("run"))["state"]["learner"]["optimizer"][0]["step"] > before


def test_a_missing_last_observation_is_pointed_out_here_and_in_the_bonus_wrapper(capsys):
    train(BATCH, env_kwargs={"mode": "SAME_STEP", "has_finals": False})
    assert 'leaves out info["final_obs"]' in capsys.readouterr().err
    (wrapper := rnd.BonusWrapper(Ladders(2, "SAME_STEP", has_finals=False))).reset()
    for _ in range(4):
        wrapper.step(np.ones(2, int))
    assert wrapper._ages.tolist() == [1, 1]  # the fourth step is the next episode's first, and no reset


@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP"])
def test_our_time_limit_resets_all_where_one_cannot_be_reset(mode, capsys):
    folder = train(BATCH, env_kwargs={"mode": mode}, max_steps_per_episode=4, num_epochs=8)
    for episode in (episodes := lines(folder, "episodes.jsonl")):
        assert episode["info"] == {"rung": episode["score"], "clock/time": episode["length"]}
    assert {episode["length"] for episode in episodes} == {3, 4}
    assert "the other episodes count in no score" in capsys.readouterr().err


def test_a_reset_that_ignores_its_mask_is_pointed_out(monkeypatch, capsys):
    train(BATCH, env_kwargs={"mode": "DISABLED"}, run_dir="right")
    assert "outside the mask" not in capsys.readouterr().err
    reset = Ladders.reset
    monkeypatch.setattr(Ladders, "reset", lambda env, **_: reset(env))
    train(BATCH, env_kwargs={"mode": "DISABLED"})
    assert "outside the mask" in capsys.readouterr().err


def test_a_vector_wrapper_changes_what_is_learned_and_not_the_score():
    wrapper = {"gymnasium.wrappers.vector:ClipReward": {"max_reward": 0.5}}
    for episode in lines(
        train(SYNCHRONOUS, env_kwargs={"name": "CartPole-v1"}, env_wrappers=[wrapper], num_epochs=5),
        "episodes.jsonl",
    ):
        assert episode["score"] == episode["length"] == 2 * episode["wrapped_return"]
    assert lines("run")[-1]["episode/count"]


def test_reset_options_reach_every_reset_and_a_loaded_environment():
    folder = train(SINGLE, reset_options={"pay": 7})
    assert {
        each["score"] / each["info"]["rung"] for each in lines(folder, "episodes.jsonl") if each["score"]
    } == {7}
    (env := rnd.load_policy(folder).make_env()).reset()
    assert env.step(1)[1] == 7


@pytest.mark.parametrize("backend", ["vector", pytest.param("envpool", marks=pytest.mark.slow)])
def test_an_ids_own_batch_pays_for_each_step_of_an_episode(backend):
    settings = BATCH | {"env_name": "CartPole-v1", "env_backend": backend, "num_epochs": 12}
    episodes = lines(train(settings), "episodes.jsonl")
    assert all(episode["score"] == episode["length"] >= 8 and "info" not in episode for episode in episodes)
    assert_same_run("run", train(settings, run_dir="same"))
    assert episodes != lines(train(settings, run_dir="other", seed=1), "episodes.jsonl")
    assert min(evaluate(Path("run"), False, None, {"in_process": True})["scores"]) >= 8


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (BATCH | {"env_kwargs": {"mode": None}}, "does not declare how it resets"),
        (BATCH | {"env_kwargs": {"num_envs": 3}}, "NumWorkers is its num_envs"),
        (BATCH | {"env_name": "tests.batches:always_four"}, "must take the argument num_envs"),
        (
            BATCH | {"env_wrappers": "gymnasium.wrappers:ClipReward"},
            "derives from gymnasium.vector.VectorWrapper",
        ),
        (BATCH | {"env_wrappers": "gymnasium.wrappers.vector:NormalizeObservation"}, "are not saved"),
        (BATCH | {"self_imitation": 1}, "SelfImitation needs equal ones"),
        (BATCH | {"env_wrappers": "gymnasium.wrappers.vector:DictInfoToList"}, "one dict of arrays"),
        (SEARCH | {"env_name": BATCH["env_name"]}, "has no snapshots to restore"),
        (SINGLE | {"env_backend": "vector"}, "it is one environment"),
        (SINGLE | {"env_name": "MountainCar-v0", "env_backend": "vector"}, "no vectorized implementation"),
        (SINGLE | {"env_name": "Pong", "env_backend": "envpool"}, "an Atari game runs in workers"),
    ],
)
def test_what_a_batch_cannot_do_is_refused_with_the_reason(settings, words):
    with pytest.raises(BadInput, match=words):
        train(settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"), [("raises", "the simulator broke"), ("hangs", "no sign of life")]
)
def test_a_simulator_that_fails_ends_the_run_with_its_checkpoint_whole(fault, words):
    settings = BATCH | {"env_kwargs": f"{{fault: {fault}}}"}
    saved = newest(train(settings)).read_bytes()
    Path("break").touch()
    result = run(settings, num_epochs=5, hang_seconds=8 if fault == "hangs" else 600)
    assert (result.returncode, words in result.stderr, newest("run").read_bytes()) == (1, True, saved)
