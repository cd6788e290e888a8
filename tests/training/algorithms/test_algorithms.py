"""What every algorithm owes its users, and what each adds to the shared loop."""

import copy
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from rnd.agents.a2c import A2CAgent
from rnd.agents.hogwild import SharedOptimizer
from rnd.agents.q_learning import QAgent
from rnd.networks.q_network import QNetwork
from rnd.rollout import gather, stack_indices
from rnd.training.algorithms import table as algorithms
from rnd.training.algorithms.replay.store import Replay
from rnd.training.commands.evaluate import evaluate
from rnd.training.report.groups import group_runs
from rnd.training.report.records import read_runs
from rnd.training.settings import PRESETS, Request
from rnd.util.config.layers import entries_of
from rnd.util.errors import Stopped
from rnd.util.signals import StopFlag
from rnd.util.video import Video
from rnd.weights import flatten
from tests.runs import ALGORITHMS, GAME, TOY, assert_same_run, lines, load, newest, train, under

OTHERS = ALGORITHMS[1:]
POLE = TOY | {"env_name": "CartPole-v1", "learning_rate": 0.01}


def spy_on(monkeypatch, owner, method, note):
    """A list that gains `note(*arguments)` before each call."""
    seen, original = [], getattr(owner, method)

    def spy(*arguments):
        seen.append(note(*arguments))
        return original(*arguments)

    monkeypatch.setattr(owner, method, spy)
    return seen


@pytest.mark.parametrize("bonus", ["rnd", "none"])
@pytest.mark.parametrize("algorithm", OTHERS)
def test_it_trains_on_montezuma_and_is_scored_and_recorded_from_its_checkpoint(algorithm, bonus):
    folder = train(under(algorithm, GAME, bonus=bonus))
    last = lines(folder)[-1]
    assert ("bonus/raw" in last, "loss/value_int" in last) == (bonus == "rnd",) * 2
    assert last["loss/value_ext"] > 0
    assert load(newest(folder))["map"]["visits"].sum() == last["agent_steps"]
    result = evaluate(folder, True, Video(Path("a.gif"), 20), {"in_process": True, "eval_episodes": 2})
    assert (result["lengths"], Path("a.gif").exists()) == ([13, 13], True)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_preset_suits_it_and_its_resolved_settings_stand_alone(algorithm, preset, capsys):
    request = Request.read(preset, flags=entries_of({"algorithm": algorithm}, "a flag"))
    config = request.finalize(request.on_preset())
    algorithms.ALGORITHMS[algorithm].check(config)
    again = Request.read(None, entries_of(yaml.safe_load(yaml.safe_dump(config.as_keys())), "config.yaml"))
    assert again.finalize(again.on_preset()) == config
    loses_its_search = preset == "montezuma-restores" and algorithm not in ("ppo", "dqn")
    told = f"note: Algorithm {algorithm} has no use for SearchSteps\n"
    assert capsys.readouterr().out == told * loses_its_search


def test_a_files_key_for_another_algorithm_gets_a_note_and_no_effect(capsys):
    settings = under("a2c", TOY, run_dir=None)
    folder = train(settings, ppo_passes=9, replay_size=77)
    assert "Algorithm a2c has no use for PPOPasses, ReplaySize" in capsys.readouterr().out
    assert not {"PPOPasses", "ReplaySize"} & yaml.safe_load((folder / "config.yaml").read_text()).keys()
    assert train(settings) == folder


def test_the_report_names_groups_by_algorithm_and_by_what_differs_within_one():
    runs = [("ppo", {}), ("dqn", {"exploration": "td"}), ("dqn", {})]
    folders = [
        train(under(name, TOY, num_epochs=1, run_dir=str(n), **more)) for n, (name, more) in enumerate(runs)
    ]
    (groups,) = group_runs(read_runs(folders)).values()
    expected = ["Algorithm: ppo", "Algorithm: dqn, Exploration: td", "Algorithm: dqn, Exploration: epsilon"]
    assert [group.label for group in groups] == expected


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize("algorithm", ["a2c", "dqn", "r2d2"])
def test_a_raised_budget_continues_exactly(algorithm, lag):
    settings = under(algorithm, GAME, policy_lag=lag, scale_rewards=True)
    settings |= {"exploration": "variance", "non_greedy_share": 0.1} if lag else {}
    train(settings, num_epochs=4)
    assert_same_run(train(settings, num_epochs=9), train(settings, num_epochs=9, run_dir="whole"))
    assert len(list(Path("run/checkpoints").glob("*.replay"))) == (algorithm != "a2c")


def test_the_importance_power_follows_the_budget_and_jumps_with_it(monkeypatch, capsys):
    powers, sample = [], Replay.sample
    monkeypatch.setattr(Replay, "sample", lambda *given: powers.append(given[-1]) or sample(*given))
    settings = under("dqn", TOY, importance_start=0.2, importance_end=1)
    train(settings, num_epochs=4)  # it learns from update 3 on
    train(settings, num_epochs=5)
    assert list(dict.fromkeys(powers)) == pytest.approx(
        [0.2 + 0.8 * spent for spent in (2 / 4, 3 / 4, 4 / 5)]
    )
    assert "jumps to its new schedule: ImportanceEnd" in capsys.readouterr().out


def test_a2c_takes_each_gradient_at_the_weights_that_played(monkeypatch):
    seen = spy_on(monkeypatch, A2CAgent, "update", lambda agent, rollout, *_: copy.deepcopy((agent, rollout)))
    train(under("a2c", POLE))
    for number, (agent, rollout) in enumerate(seen):
        stacks = gather(rollout.frames, stack_indices(rollout.ages, rollout.stack))
        played, newest_ = (
            torch.allclose(
                agent.state.modules[name](stacks, rollout.ages == 0, rollout.hidden_states[0]).values,
                rollout.values,
            )
            for name in ("played", "policy")
        )
        assert (played, newest_) == (True, number == 0)


@pytest.mark.parametrize("shared", [True, False])
def test_a3c_resumes_its_weights_optimizer_and_counters(monkeypatch, shared):
    settings = under("a3c", POLE, share_optimizer=shared, target_every_steps=50)
    saved = load(newest(train(settings, num_epochs=2)))["state"]
    first = spy_on(
        monkeypatch,
        SharedOptimizer,
        "step",
        lambda each, _: copy.deepcopy((flatten(each._local), *each.state.values())),
    )
    moments_now = load(newest(train(settings, num_epochs=4)))["state"]["shared_parameters"]
    weights, moments = first[0]
    assert torch.equal(weights[:128], saved["learner"]["policy"]["embedding.weight"].flatten())
    assert torch.equal(moments["max_exp_avg_sq"], saved["shared_parameters"]["max_exp_avg_sq"][0])
    assert [line["agent_steps"] for line in lines("run")] == [32, 64, 96, 128]
    assert moments_now["step"].tolist() == (
        [16] if shared else [16, 0]
    )  # in one process, the first does it all
    assert moments_now["target_copied_at"].item() == 112


def test_a3c_bootstraps_from_the_target_copy(monkeypatch):
    seen = spy_on(
        monkeypatch,
        A2CAgent,
        "update",
        lambda agent, rollout, *_: copy.deepcopy((agent.policy, rollout)),
    )
    train(under("a3c", POLE, target_every_steps=24, recurrent=False, rollouts_per_update=3, num_epochs=1))
    assert len(seen) == 6
    for number, (policy, rollout) in enumerate(seen):
        stacks = gather(rollout.frames, stack_indices(rollout.ages, rollout.stack))
        own, target = (
            each(stacks, rollout.ages == 0, rollout.hidden_states[0]).values
            for each in (policy, seen[number // 3 * 3][0])
        )
        torch.testing.assert_close(rollout.values, torch.cat([own[:-1], target[-1:]]))


def test_a3c_stops_within_an_update_and_counts_the_steps_that_it_took(monkeypatch):
    stop = StopFlag()
    seen = spy_on(monkeypatch, A2CAgent, "update", lambda *_: len(seen) == 4 and stop.request(signal.SIGINT))
    with pytest.raises(Stopped):
        train(under("a3c", POLE, num_epochs=None, total_steps=96), stop=stop)
    assert [line["agent_steps"] for line in lines("run")] == [32, 40]
    assert load(newest("run"))["progress"]["agent_steps"] == 40

    stop.request(0)
    del seen[:]
    assert lines(train(under("a3c", POLE, num_epochs=2, run_dir="last"), stop=stop))[-1]["agent_steps"] == 64


def test_a3cs_workers_score_against_the_checkpoints_target_under_another_seed(monkeypatch):
    saved = load(newest(train(under("a3c", POLE, num_epochs=1))))["state"]["learner"]["bonus"]
    seen = spy_on(
        monkeypatch, A2CAgent, "update", lambda agent, *_: agent.intrinsic.bonus.target.head[0].weight
    )
    train(under("a3c", POLE, num_epochs=2, state_dict="run", run_dir="branch", seed=1))
    assert torch.equal(seen[0], saved["target.head.0.weight"])


@pytest.mark.parametrize(("algorithm", "per_update"), [("dqn", 24 * 0.75 / 4), ("r2d2", 24 / 2 / 4)])
def test_learning_keeps_its_ratio_to_playing_and_moves_the_priorities(monkeypatch, algorithm, per_update):
    drawn = spy_on(monkeypatch, Replay, "sample", lambda replay, *_: replay.tree.priorities.copy())
    refreshed = spy_on(monkeypatch, QAgent, "update_target", lambda _: len(drawn))
    metrics = lines(train(under(algorithm, POLE, num_epochs=12)))
    steps = [line["gradient_steps"] for line in metrics]
    assert steps == [int(max(0, update - 2) * per_update) for update in range(1, 13)]
    assert len(drawn) == steps[-1]
    assert len(refreshed) == steps[-1] // round(20 * per_update / 24)
    assert len(np.unique(drawn[-1])) > 10
    assert metrics[-1]["replay/size"] == 150


@pytest.mark.parametrize("target_every_steps", [15, None])
def test_dqns_passes_on_other_threads_change_no_bit(monkeypatch, target_every_steps):
    settings = under("dqn", TOY, env_name="CartPole-v1", target_every_steps=target_every_steps)
    settings |= {"learning_rate": 0.01, "num_epochs": 6}
    plain, looked, look_ahead = train(settings, run_dir="plain"), [], QAgent.look_ahead
    monkeypatch.setattr(QAgent, "look_ahead", lambda *given: looked.append(1) or look_ahead(*given))
    assert_same_run(train(settings, threads=2), plain)
    assert len(looked) == 2 * lines(plain)[-1]["gradient_steps"] > 0


def test_without_its_replay_a_resumed_run_refills_before_it_learns_and_says_so(capsys):
    settings = under("dqn", POLE, save_replay=False)
    train(settings)
    metrics = lines(train(settings, num_epochs=7))
    assert "came without its replay buffer (SaveReplay), so the run plays 40 steps" in capsys.readouterr().out
    assert ["loss/value_ext" in line for line in metrics] == [False, False, True, True, False, False, True]
    assert [line["replay/size"] for line in metrics[3:]] == [96, 24, 48, 72]
    assert metrics[4]["explore/epsilon"] < 1


@pytest.mark.parametrize(("coeff", "explores"), [(0, False), (1000, True)])
def test_sigma_alone_explores_once_the_random_steps_are_over(coeff, explores):
    metrics = lines(train(under("dqn", GAME, exploration="td", sigma_coeff=coeff, policy_lag=0)))
    assert metrics[1]["explore/non_greedy_fraction"] > 0.7
    assert [
        (line["explore/non_greedy_fraction"] > 0, line["explore/sigma_coeff"]) for line in metrics[2:]
    ] == [(explores, coeff)] * 2


def test_r2d2_learns_from_the_stacks_memory_and_last_actions_that_its_actors_had(monkeypatch):
    """The rate is too small to change a value, so the learner must find the actors' own again."""
    played, checked = {}, []

    def note_played(agent, rollout, taken, schedule):
        for step, env in np.ndindex(rollout.actions.shape):
            played[tuple(rollout.frames["vector"][rollout.stack - 1 + step, env].tolist())] = taken[
                step, env
            ].clone()

    def check(agent, batch, *_):
        stacks = gather(batch.frames, stack_indices(batch.ages, batch.stack))
        values = agent.policy(stacks, batch.ages == 0, batch.hidden_states[0], batch.previous).streams
        for step, window in batch.is_step.nonzero().tolist():
            expected = played[tuple(stacks["vector"][step, window, -1].tolist())]
            checked.append(
                torch.allclose(values[step, window, batch.actions[step, window]], expected, atol=1e-6)
            )

    monkeypatch.setattr(QNetwork, "update_statistics", lambda *_: None)
    spy_on(monkeypatch, QAgent, "observe", note_played)
    spy_on(monkeypatch, QAgent, "learn", check)
    train(under("r2d2", POLE, learning_rate=1e-12, max_steps_per_episode=11, env_processes=2, num_epochs=9))
    assert len(checked) > 300
    assert all(checked)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_once_the_bonus_has_faded_nothing_of_it_shapes_the_policy(algorithm):
    settings = under(
        algorithm, TOY, env_name="tests.toys:Wanderer-v0", int_coeff_fade=0.1, clip_grad_norm=0.01
    )
    first = train(settings, num_epochs=1, num_workers=1)
    branches = [
        train(
            settings,
            num_workers=1,
            num_epochs=9,
            state_dict=first,
            run_dir=f"{share}",
            rnd_update_proportion=share,
            int_reward_discount=share,
        )
        for share in (0.3, 0.9)
    ]
    start, one, other = (load(newest(folder))["state"]["learner"]["policy"] for folder in (first, *branches))
    torch.testing.assert_close(one, other, atol=0, rtol=0)
    assert any(not torch.equal(one[name], start[name]) for name in one if name.endswith("weight"))
