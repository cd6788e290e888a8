import copy
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import rnd
from rnd.q_targets import unrescale
from rnd.training.collect.runner import ParallelEnvironmentRunner
from tests.runs import ALGORITHMS, DATA, GAME, ROOT, TOY, load, newest, train, under
from tests.training.test_evaluation import evaluate


def play(policy, seed=0, **options):
    """An episode's observations, actions, values and score."""
    env, seen, actions, values, score, ended = policy.make_env(), [], [], [], 0, False
    observation, _ = env.reset(seed=seed)
    policy.reset()
    while not ended:
        seen.append(observation)
        values.append(policy.values(observation))
        actions.append(policy.act(observation, **options))
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        score, ended = score + reward, terminated or truncated
    return seen, actions, values, score


@pytest.mark.parametrize(
    "settings",
    [
        *(under(algorithm, TOY, env_name="tests.toys:Wanderer-v0") for algorithm in ALGORITHMS),
        TOY | {"env_name": "tests.toys:Wanderer-v0", "recurrent": True},
        GAME | {"use_sticky_action": False, "recurrent": True, "normalize_images": True},
    ],
    ids=[*ALGORITHMS, "recurrent", "montezuma"],
)
def test_it_plays_step_for_step_as_rnd_eval_does(settings, monkeypatch):
    shutil.move(newest(train(settings, learning_rate=0.01)), "alone.pt")
    shutil.rmtree("run")
    slots, collect = [], ParallelEnvironmentRunner.collect

    def spy(runner, update):
        result = collect(runner, update)
        slots.append({name: runner._slots[0][name][:, 0].copy() for name in ("actions", "values")})
        return result

    monkeypatch.setattr(ParallelEnvironmentRunner, "collect", spy)
    result, policy = evaluate("alone.pt", eval_episodes=1, eval_greedy=True), rnd.load_policy("alone.pt")
    expected = torch.from_numpy(slots[0]["values"][: result["lengths"][0]])
    for _ in range(2):
        _, actions, values, score = play(policy, greedy=True)
        assert (actions, score) == (slots[0]["actions"][: len(expected)].tolist(), result["mean"])
        torch.testing.assert_close(
            torch.tensor(values), unrescale(expected) if policy.settings.get("RescaleValues") else expected
        )


def test_actions_are_sampled_by_the_seed_and_lie_in_the_environments_space():
    policy = rnd.load_policy(train(GAME, env_name="tests.toys:Everything-v0", num_epochs=1))

    def actions(seed):
        policy.reset(seed)
        return np.array(play(policy)[1]).tolist()

    assert actions(1) == actions(1) != actions(2)
    assert {first for first, _ in actions(1)} == {1, 2}


def test_the_intrinsic_rewards_are_the_bonuss_and_change_nothing():
    policy = rnd.load_policy(train(GAME, num_epochs=1))
    seen = play(policy)[0]
    assert policy.intrinsic_rewards(seen) == pytest.approx(
        policy.bonus({"image": np.stack(seen)[:, None]}).numpy()
    )

    policy = rnd.load_policy(train(TOY, bonus="examples.count_bonus:CountBonus", run_dir="counts"))
    before = copy.deepcopy(policy.bonus.state_dict())
    once, twice = (policy.intrinsic_rewards([[2]] * count)[0] ** -2 for count in (1, 2))
    assert twice == pytest.approx(once + 1)
    torch.testing.assert_close(policy.bonus.state_dict(), before)
    with pytest.raises(ValueError, match=r"has the shape \(2,\)"):
        policy.intrinsic_rewards([[1, 2]])


def test_it_holds_the_checkpoints_modules_and_leaves_the_callers_process_alone():
    folder = train(TOY, checkpoint_seconds=0)
    shutil.copy(folder / "checkpoints/update-000000002.pt", best := folder / "checkpoints/best.pt")
    before = torch.get_rng_state()
    for policy, path in [
        (rnd.load_policy(folder), newest(folder)),
        (rnd.load_policy(folder, best=True), best),
    ]:
        assert torch.equal(
            policy.network.embedding.weight, load(path)["state"]["learner"]["policy"]["embedding.weight"]
        )
    assert torch.equal(torch.get_rng_state(), before)
    assert isinstance(policy.network.encoder, rnd.Encoder)


def test_r2d2_asks_for_the_reward_when_the_environment_is_not_its_own():
    policy = rnd.load_policy(train(under("r2d2", TOY)))
    policy.act([1])
    assert policy.values([2], reward=0) != policy.values([2], reward=5)
    with pytest.warns(UserWarning, match="pass `reward`"):
        policy.act([2])


ONE_POLICY = [run for run in DATA.glob("format-1/*/") if not run.name.endswith(("search", "relay"))]


@pytest.mark.parametrize("run", sorted(ONE_POLICY), ids=lambda path: path.name)
def test_the_example_plays_a_run_of_format_1(run, monkeypatch, capsys):
    if run.name.startswith("minigrid"):
        pytest.importorskip("minigrid")
    monkeypatch.setattr(sys, "argv", ["own_loop.py", str(run)])
    runpy.run_path(str(ROOT / "examples/own_loop.py"))
    said, has_bonus = capsys.readouterr().out, "\nBonus: none" not in (run / "config.yaml").read_text()
    assert (said.count("score"), said.count("the most novel")) == (3, 3 * has_bonus)


@pytest.mark.filterwarnings("ignore")
def test_an_atari_game_is_a_proper_gymnasium_environment():
    env = rnd.load_policy(DATA / "format-1/montezuma-torch-2.13-cpu").make_env("rgb_array")
    check_env(env.unwrapped)
    assert env.render().shape == (210, 160, 3)
    with pytest.raises(ValueError, match="18 is not in Discrete"):
        env.step(18)


def test_what_cannot_be_loaded_is_a_value_error():
    Path("notes.txt").write_text("hello")
    for path, cause in [("nowhere", "does not exist"), ("notes.txt", "not a checkpoint")]:
        with pytest.raises(ValueError, match=cause):
            rnd.load_policy(path)
