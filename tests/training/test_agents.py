"""Training several agents in one PettingZoo environment."""

import itertools
import random
import re

import pytest
import torch

from rnd.agents.a2c import A2CAgent
from rnd.agents.ppo import PPOAgent
from rnd.training.runs.identity import default_folder
from rnd.training.supervisor import check_run
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput, RunFailed, Stopped
from rnd.util.ranks import Rank
from rnd.util.signals import StopFlag
from tests.runs import TOY, assert_same_run, lines, load, newest, saved_update, train, under
from tests.training.test_collection import answer_by

pytest.importorskip("pettingzoo")
slow = pytest.mark.slow


def game(name, **arguments):
    return TOY | {"env_name": "tests.games:parallel_env", "env_kwargs": {"game": name, **arguments}}


RELAY = game("Relay") | {"num_epochs": 2, "scale_rewards": True, "normalize_advantages": True}
ONE_EPISODE = {"rollout_steps": 7, "batch_size": 21, "num_epochs": 1, "frame_stack": 1}
LIFELONG_COUNTS = {"bonus": "examples.count_bonus:CountBonus", "bonus_options": {"bits": 4}}


def learner_state(folder):
    return load(newest(folder))["state"]["learner"]


@pytest.mark.parametrize(
    ("algorithm", "of", "settings"),
    [
        ("ppo", "CartPole-v1", {"recurrent": True, "policy_lag": 1, "max_steps_per_episode": 11}),
        ("a2c", "Pendulum-v1", {"bonus": "count", "max_steps_per_episode": 5, "share_policy": True}),
        pytest.param("ppo", "Wanderer-v0", {"bonus": "none", "scale_rewards": True}, marks=slow),
        pytest.param("ppo", "Taxi-v4", {"use_action_masks": True, "max_steps_per_episode": 9}, marks=slow),
        pytest.param("a2c", "Everything-v0", {"max_steps_per_episode": 6, "policy_lag": 0}, marks=slow),
    ],
)
def test_one_agent_gives_the_results_of_its_gymnasium_twin(algorithm, of, settings):
    settings = settings | {"num_epochs": 3, "image_height": 36, "image_width": 36}
    ours = train(under(algorithm, game("Twin", of=of), **settings))
    twin = train(under(algorithm, TOY, **settings), env_name=f"tests.toys:{of}", run_dir="twin")
    assert lines(ours, "episodes.jsonl") == lines(twin, "episodes.jsonl") != []
    for line, expected in zip(lines(ours), lines(twin), strict=True):
        assert line.keys() == expected.keys()
        assert all(line[key] == expected[key] for key in line if not key.startswith("time/"))
    state = {key: next(iter(by_policy.values())) for key, by_policy in learner_state(ours).items()}
    torch.testing.assert_close(state, learner_state(twin), atol=0, rtol=0)


def test_absent_steps_reach_no_score_and_no_statistic():
    """The environment refuses an action for an absent agent, and offers it 1000 as observation and reward."""
    settings = {"rollout_steps": 7, "batch_size": 7, "num_init_steps": 4, "clip_rewards": False}
    folder = train(RELAY | settings | LIFELONG_COUNTS, bonus_scale_memory=1)
    scores = {"stayer": 7, "leaver": 4, "joiner": 2}
    assert lines(folder, "episodes.jsonl") == [
        {"agent_steps": steps, "env": env, "score": 13, "length": 7, "scores": scores}
        | {"terminated": False, "info": {"time": pytest.approx(19 / 3)}}
        for steps in (21, 42)
        for env in range(3)
    ]
    state, last = learner_state(folder), lines(folder)[-1]
    for name, warm_up in {"stayer": 4, "leaver": 2, "joiner": 1, "ghost": 0}.items():
        played, seen = (
            2 * 3 * scores.get(name, 0),
            state["policy"][name]["encoder.preprocessor.standardizers.vector._extra_state"],
        )
        assert seen["count"] == played + 3 * warm_up
        assert seen["mean"].max() < 7
        assert state["bonus"][name]["counts"].sum() == played
        for scaler in ("reward_scaler", "bonus_scaler"):
            assert state[scaler][name]["_extra_state"]["count"] == played
        assert last.get(f"episode/scores/{name}") == scores.get(name)
        assert (f"agents/{name}/loss/policy" in last) == bool(state["optimizer"][name]) == (name in scores)
    assert last["loss/policy"] == pytest.approx(
        sum(last[f"agents/{name}/loss/policy"] for name in scores) / 3
    )


def test_a_shared_policy_counts_the_steps_of_agents_that_play_unlike_many():
    folder = train(RELAY | ONE_EPISODE | LIFELONG_COUNTS, share_policy=True, num_init_steps=4)
    state = {key: by_policy["shared"] for key, by_policy in learner_state(folder).items()}
    assert state["policy"]["encoder.preprocessor.standardizers.vector._extra_state"]["count"] == 3 * (13 + 7)
    assert state["bonus"]["counts"].sum() == state["reward_scaler"]["_extra_state"]["count"] == 3 * 13
    assert state["optimizer"][0]["step"] == 2  # 39 steps, in minibatches of at most 21


@pytest.mark.parametrize("fault", ["", "lingering", "silent"])
def test_each_agent_has_its_own_ends(monkeypatch, fault):
    seen, update = [], PPOAgent.update

    def spy(agent, rollout, *arguments):
        seen.append(
            tuple(each[:, 0].tolist() for each in (rollout.ages, rollout.terminated, rollout.truncated))
        )
        if len(seen) == 3:  # the joiner's frames: as it joined, after a step, and the stand-in
            assert torch.equal(rollout.frames["vector"][2], rollout.frames["vector"][0])
        return update(agent, rollout, *arguments)

    monkeypatch.setattr(PPOAgent, "update", spy)
    train(game("Relay", fault=fault) | ONE_EPISODE)
    assert seen == [
        ([0, 1, 2, 3, 4, 5, 6, 0], [False] * 7, [False] * 6 + [True]),
        ([0, 1, 0, 1, 0], [False, True, False, False], [False, False, False, True]),
        ([0, 1, 0], [False, False], [False, True]),
    ]


def test_a_truncated_agent_bootstraps_from_its_own_last_observation(monkeypatch):
    from tests.games import Relay

    last, checked, update = {}, [], PPOAgent.update

    def keep_last_frames(env, result):
        for agent in (agent for agent, truncated in result[3].items() if truncated):
            last.setdefault(agent, []).append(torch.from_numpy(result[0][agent]))
        return tuple(result)

    def spy(agent, rollout, *arguments):
        for place, (name, step) in enumerate({"stayer": 6, "leaver": 3, "joiner": 1}.items()):
            stacks, starts = {"vector": torch.stack(last[name]).view(1, 3, 1, 3)}, torch.ones(1, 3) > 0
            expected = agent.policy(stacks, starts, torch.zeros(3, 0)).values[0, :, 0]
            checked.append(torch.allclose(rollout.final_values[step, place::4], expected, atol=1e-7))
        return update(agent, rollout, *arguments)

    monkeypatch.setattr(Relay, "spoil", keep_last_frames)
    monkeypatch.setattr(PPOAgent, "update", spy)
    train(RELAY | ONE_EPISODE, share_policy=True, num_init_steps=0)
    assert checked == [True] * 3


def test_the_time_limit_truncates_all_who_are_present_and_masks_are_each_agents():
    settings = game("Relay", fault="masked") | {"use_action_masks": True, "share_policy": True}
    episodes = lines(train(settings, max_steps_per_episode=4, num_epochs=1), "episodes.jsonl")
    assert [episode["scores"] for episode in episodes] == 6 * [{"stayer": 4, "leaver": 2, "joiner": 1}]
    assert learner_state("run")["policy"].keys() == {"shared"}


def test_a2cs_delayed_gradient_is_taken_at_the_weights_that_played_also_after_an_absence(monkeypatch):
    errors, update = [], A2CAgent.update

    def spy(agent, rollout, *arguments):
        stacks, starts = {"vector": rollout.frames["vector"][:1, :, None]}, torch.ones(1, 3, dtype=torch.bool)
        values = agent.state.modules["played"](stacks, starts, rollout.hidden_states[0]).values
        errors.append((values[0] - rollout.values[0]).abs().max().item())
        return update(agent, rollout, *arguments)

    monkeypatch.setattr(A2CAgent, "update", spy)
    train(under("a2c", RELAY), rollout_steps=2, frame_stack=1, num_epochs=8, bonus="none")
    assert len(errors) < 3 * 8
    assert max(errors) < 1e-6


@pytest.mark.parametrize(
    "settings",
    [
        RELAY | game("Relay", unlike=True) | {"recurrent": True, "policy_lag": 1, "bonus": "e3b"},
        pytest.param(under("a2c", RELAY, share_policy=True, bonus="noveld"), marks=slow),
        pytest.param(under("a2c", RELAY, recurrent=True, policy_lag=0, bonus="icm"), marks=slow),
        pytest.param(RELAY | {"share_policy": True, "bonus": "snd"}, marks=slow),
        pytest.param(
            game("Pictures") | {"share_policy": True, "image_height": 36, "image_width": 36}, marks=slow
        ),
    ],
)
def test_neither_a_resume_nor_the_order_of_the_replies_changes_a_bit(monkeypatch, capsys, settings):
    monkeypatch.setattr("rnd.training.collect.actor._PATCH_GROUP", 2)
    whole = train(settings, num_epochs=3, run_dir="whole")
    answer_by(monkeypatch, random.Random(0).choice)
    train(settings, num_epochs=2, env_processes=3)
    assert_same_run(train(settings, num_epochs=3, env_processes=2), whole)
    assert "not exact" not in capsys.readouterr().out


def test_a_stop_within_an_update_undoes_it_for_the_agents_that_had_learned(monkeypatch):
    stop, calls, update = StopFlag(), itertools.count(1), PPOAgent.update

    def stop_at_the_second_agent_of_update_2(*arguments):
        stop.request(15 * (next(calls) == 5))
        return update(*arguments)

    whole = train(RELAY, run_dir="whole")
    monkeypatch.setattr(PPOAgent, "update", stop_at_the_second_agent_of_update_2)
    with pytest.raises(Stopped):
        train(RELAY, stop=stop)
    assert saved_update() == 1
    assert_same_run(train(RELAY), whole)


def test_init_from_gives_each_agent_its_own_networks():
    first = train(RELAY, num_epochs=1, run_dir="first")
    second = train(RELAY, num_epochs=1, init_from=first, seed=1, learning_rate=1e-9)
    for name in ("stayer", "joiner"):
        before, after = (learner_state(each)["policy"][name]["embedding.weight"] for each in (first, second))
        torch.testing.assert_close(after, before)
    with pytest.raises(BadInput, match="SharePolicy is False there and True here"):
        train(RELAY, init_from=first, share_policy=True, run_dir="third")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            game("Relay", unlike=True) | {"share_policy": True},
            r"stayer, leaver, ghost with .*\(3,\).* Discrete\(3\); joiner with .*\(4,\).* actions Box",
        ),
        (game("Turns"), "returned an AECEnv. Turn-based .*aec_to_parallel"),
        (game("Converted"), "cannot convert it. Turn-based"),
        (TOY | {"env_name": "tests.games:Turns"}, "turn-based .* Name tests.games:parallel_env"),
        (TOY | {"env_name": "tests.games:Relay"}, "is named tests.games:parallel_env"),
        (TOY | {"env_name": "tests.toys:parallel_env"}, "tests.toys has no function parallel_env$"),
        (game("Text"), "must return a pettingzoo.ParallelEnv"),
        (game("Nameless"), "possible_agents must list"),
        (game("Relay", names=[1, "1"]), "must differ as text"),
        (game("Relay", size=3), "unexpected keyword argument 'size'. Its arguments are set by EnvKwargs"),
        (game("Relay", fault="stranger"), "holds 'intruder', and possible_agents does not"),
        (game("Relay", fault="unseen"), "agent stayer: .* no observation"),
        (game("Relay", fault="shape"), r"agent stayer: observation has the shape \(9,\)"),
        (game("Relay", fault="four"), "five dicts"),
        (RELAY | {"env_wrappers": "gymnasium.wrappers:ClipReward"}, "in a parallel_env of your own"),
        (RELAY | {"self_imitation": 1}, "Add --self-imitation 0"),
        (RELAY | {"optim_device": "xla"}, "do not train on XLA"),
        *(
            (under(name, RELAY), f"{name} does not train; only ppo and a2c")
            for name in ("a3c", "dqn", "r2d2")
        ),
    ],
)
def test_what_cannot_be_trained_is_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(BadInput, match=message):
        train(settings)
    assert not list(tmp_path.iterdir())


def test_ranks_later_faults_and_a_missing_pettingzoo_are_named(monkeypatch):
    with pytest.raises(BadInput, match="without torchrun"):
        check_run(Config(env_name="tests.games:parallel_env"), None, Rank(count=2))
    with pytest.raises(RunFailed, match="agent leaver: its reward is nan"):
        train(game("Relay", fault="nan"))
    with pytest.raises(BadInput, match=r"environment 0 .* agent joiner: .* no observation"):
        train(game("Relay", fault="blind"))
    monkeypatch.setattr("rnd.environments.multi_agent.making.find_spec", lambda name: None)
    with pytest.raises(BadInput, match="pip install pettingzoo"):
        train(RELAY)


def test_the_default_folder_is_named_after_the_module():
    name = default_folder(Config(env_name="mpe2.simple_spread_v4:parallel_env")).name
    assert re.fullmatch(r"simple_spread_v4-ppo-rnd-seed0-\w{8}", name)


@slow
@pytest.mark.parametrize(
    ("package", "env_name"),
    [
        ("mpe2", "mpe2.simple_speaker_listener_v4:parallel_env"),
        ("lbforaging", "examples.foraging:parallel_env"),
    ],
)
def test_real_environments_resume_exactly(capsys, package, env_name):
    pytest.importorskip(package)
    settings = TOY | {"env_name": env_name, "rollout_steps": 32}
    train(settings, num_epochs=2)
    assert_same_run(train(settings), train(settings, run_dir="whole"))
    assert "not exact" not in capsys.readouterr().out


@slow
def test_a_real_turn_based_game_is_refused_with_the_remedy():
    for name in ("env", "parallel_env"):
        with pytest.raises(BadInput, match=r"Turn-based .* write a ParallelEnv"):
            train(TOY, env_name=f"pettingzoo.classic.tictactoe_v3:{name}")


def test_a_reward_for_an_agent_that_has_left_is_not_lost_in_silence(capsys):
    train(game("Relay") | ONE_EPISODE)
    assert capsys.readouterr().err.count("paid for a step in which it did not act") == 1
