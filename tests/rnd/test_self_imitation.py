import copy
import dataclasses
import math
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from rnd.agents import trajectory_buffer
from rnd.agents.a2c import A2CAgent
from rnd.agents.imitation import imitation_loss
from rnd.agents.ppo import PPOAgent
from rnd.agents.trajectory_buffer import CHUNK_STEPS, TrajectoryBuffer
from rnd.networks.distributions import Categorical
from rnd.rollout import Rollout, gather
from tests.rnd.builders import (
    SHAPES,
    STACK,
    N,
    T,
    applied_gradients,
    make_agent,
    make_rollout,
    on_cpu,
    update,
)


def fill(episodes_by_env, steps=7, discount=0.9):
    """A buffer that has seen these lists of rewards. A frame is its (environment, episode, age)."""
    rows = [
        [
            (env, number, age, reward, age == len(rewards) - 1)
            for number, rewards in enumerate(episodes)
            for age, reward in enumerate(rewards)
        ]
        for env, episodes in enumerate(episodes_by_env)
    ]
    length = steps * (max(map(len, rows)) // steps + 1) + 1
    padded = [
        row + [(env, -1, age, 0, False) for age in range(length - len(row))] for env, row in enumerate(rows)
    ]
    table = torch.tensor(padded, dtype=torch.float32).transpose(0, 1)
    frames = torch.cat([torch.zeros(STACK - 1, len(rows), 3), table[..., :3]])
    buffer = TrajectoryBuffer({"vector": (3,)}, STACK, len(rows), discount)
    for first in range(0, length - 1, steps):
        states = table[first : first + steps + 1]
        rewards, ends = states[:-1, :, 3], states[:-1, :, 4].bool()
        rollout = Rollout(
            frames={"vector": frames[first : first + STACK + steps]},
            ages=states[..., 2].int(),
            hidden_states=torch.zeros(steps + 1, len(rows), 0),
            actions=states[:-1, :, 2].long() % 5,
            rewards=rewards,
            terminated=ends,
            values=torch.zeros(steps + 1, len(rows), 2),
            log_probs=torch.zeros_like(rewards),
            truncated=torch.zeros_like(ends),
            final_values=torch.zeros_like(rewards),
        )
        buffer.add(rollout, rewards.clamp(-1, 1))
    return buffer


def drawable(buffer):
    """(environment, episode, age) -> its stack's ages, action, return and priority."""
    priorities = buffer.priorities(buffer.arrays["returns"])
    steps = np.flatnonzero(priorities)
    stacks = gather(buffer.frames, buffer.stacks()[steps])["vector"].long()
    assert (stacks[..., :2] == stacks[:, -1:, :2]).all()
    columns = (
        stacks[..., 2].tolist(),
        *(buffer.arrays[name].flat[steps] for name in ("actions", "returns")),
        priorities[steps],
    )
    found = dict(zip(map(tuple, stacks[:, -1].tolist()), zip(*columns, strict=True), strict=True))
    assert len(found) == len(steps)  # each step is stored once
    return found


def paying(length, **rewards):
    return [rewards.get(f"at{age}", 0) for age in range(length)]


@settings(max_examples=15)
@given(
    st.lists(
        st.lists(
            st.lists(st.sampled_from([0] * 12 + [3, 0.5, -2]), min_size=1, max_size=80),
            min_size=1,
            max_size=3,
        ),
        min_size=1,
        max_size=3,
    )
)
def test_it_holds_the_stacks_actions_and_returns_of_the_steps_before_a_reward(episodes_by_env):
    expected = {}
    for env, episodes in enumerate(episodes_by_env):
        for number, rewards in enumerate(episodes):
            for age in range(len(rewards)):
                value = sum(0.9**delay * np.clip(reward, -1, 1) for delay, reward in enumerate(rewards[age:]))
                if value > 0:
                    expected[env, number, age] = (
                        [max(0, age - back) for back in (2, 1, 0)],
                        age % 5,
                        pytest.approx(value, abs=1e-5),
                    )
    assert {key: row[:3] for key, row in drawable(fill(episodes_by_env)).items()} == expected


def test_a_trajectory_reaches_back_ten_chunks_and_is_there_before_its_episode_ends():
    found = drawable(fill([[paying(500, at400=1)[:450] + [0] * 50]], discount=0.999))
    assert sorted(age for _, _, age in found) == list(range(3 * CHUNK_STEPS, 401))
    running = fill([[paying(5, at4=1)]], steps=100)
    assert running.describe() == {"imitation/steps": 5, "imitation/best_score": 1}


def test_common_trajectories_push_out_their_own_slowest_and_never_a_rare_better_one(monkeypatch):
    monkeypatch.setattr(trajectory_buffer, "KEPT_CHUNKS", 6)
    rare = paying(70, at1=100, at60=300)
    common = [paying(30, **{f"at{age}": 100}) for age in (9, 20, 4, 25, 7, 28, 3, 29, 11, 27)]
    buffer = fill([[rare, *common]])
    last_ages = {number: age for _, number, age in sorted(drawable(buffer))}
    assert last_ages == {0: 60, 3: 4, 5: 7, 7: 3, 1: 9}
    assert buffer.describe()["imitation/best_score"] == 400


def test_where_every_score_differs_the_best_are_kept(monkeypatch):
    monkeypatch.setattr(trajectory_buffer, "KEPT_CHUNKS", 3)
    found = drawable(fill([[[score] for score in (5, 1, 9, 2, 7, 8, 3)]]))
    assert sorted(number for _, number, _ in found) == [2, 4, 5]


def test_many_scattered_low_scores_do_not_push_out_a_common_high_one(monkeypatch):
    monkeypatch.setattr(trajectory_buffer, "KEPT_CHUNKS", 40)
    found = drawable(fill([[[number / 100] for number in range(1, 36)] + [[0.9]] * 50]))
    assert sorted(number for _, number, _ in found if number < 35) == list(range(20, 35))


def test_a_rare_score_is_drawn_more_often_and_so_is_a_step_that_the_value_underrates():
    buffer = fill([[paying(30, at29=1)] * 100 + [paying(30, at29=2)]], discount=1.0)
    found = drawable(buffer)
    assert found[0, 100, 0][3] / found[0, 0, 0][3] == pytest.approx((3000 + 1000) / (30 + 1000))
    buffer.arrays["values"][:] = 1.5
    assert drawable(buffer)[0, 0, 0][3] / found[0, 0, 0][3] == pytest.approx((0.02 / 1.02) ** 0.6)


def test_under_another_number_of_environments_the_trajectories_are_kept():
    buffer, fewer = (
        fill([[paying(40, at35=1)], [paying(9, at2=1)]]),
        TrajectoryBuffer({"vector": (3,)}, STACK, 1, 0.9),
    )
    fewer.load_state_dict(buffer.state_dict())
    assert drawable(fewer) == drawable(buffer)


def test_the_loss_by_hand():
    """Returns far above, a little above and below the value of 1, and padding."""
    values = torch.ones(1, 4, 2, requires_grad=True)
    log_probs = torch.tensor([0.5, 0.25, 0.25]).log().expand(1, 4, 3)
    returns, actions = torch.tensor([[4, 1.75, 0.5, 0]]), torch.tensor([[0, 1, 2, 0]])
    policy = Mock(predict_steps=lambda _: (log_probs, values), distribution=Categorical(3))
    loss = imitation_loss(policy, {}, actions, returns)
    cloning, value = (1 * math.log(2) + 0.75 * math.log(4) + 0.5 * math.log(4)) / 4, (9 + 0.5625) / 8
    assert [term.item() for term in loss.metrics.values()] == pytest.approx([cloning, value])
    assert loss.total.item() == pytest.approx(cloning + 0.1 * value)
    loss.total.backward()
    assert_close(values.grad[0], torch.tensor([[-0.075, 0], [-0.01875, 0], [0, 0], [0, 0]]))


def imitating(kind, weight=2.0, **more):
    return make_agent(
        kind=partial(kind, trajectories=TrajectoryBuffer(SHAPES, STACK, N, 0.9)),
        self_imitation=weight,
        **more,
    )


@pytest.mark.parametrize("kind", [PPOAgent, A2CAgent, partial(A2CAgent, delayed=True)])
def test_it_adds_nothing_until_a_trajectory_has_paid_and_then_its_weighted_gradient(kind):
    agents = [make_agent(kind=kind), imitating(kind, 1000.0), imitating(kind, 3000.0, executor=on_cpu(5))]
    plain, single, triple = gradients = [applied_gradients(agent) for agent in agents]
    for agent in agents:
        metrics = [update(agent, make_rollout(seed=seed), learning_rate=0) for seed in (1, 2)]
    assert [line["loss/imitation_policy"] > 0 for line in metrics] == [False, True]
    assert_close(gradients[1][0], plain[0])
    assert (single[1] - plain[1]).norm() > 0.01
    assert_close(triple[1] - plain[1], 3 * (single[1] - plain[1]), atol=1e-4, rtol=1e-3)


def test_a_devices_copy_of_the_buffer_follows_new_trajectories_and_a_load():
    copying = on_cpu(1000, upload=torch.clone)
    plain, apart = agents = [imitating(PPOAgent, 1000.0, executor=each) for each in (on_cpu(1000), copying)]
    other = imitating(PPOAgent)
    update(other, make_rollout(seed=9))
    for seed in range(12):
        for agent in agents if seed == 9 else ():
            agent.imitation.buffer.load_state_dict(other.imitation.buffer.state_dict())
        assert update(plain, make_rollout(seed=seed)) == update(apart, make_rollout(seed=seed))


def test_a_replayed_step_gets_the_newest_value_for_its_priority():
    agent, unpaid = imitating(PPOAgent), dataclasses.replace(make_rollout(seed=2), rewards=torch.zeros(T, N))
    update(agent, make_rollout(values=torch.full((T + 1, N, 2), -9.0)))
    buffer, policy = agent.imitation.buffer, copy.deepcopy(agent.policy)
    before = np.flatnonzero(buffer.priorities(buffer.arrays["returns"]))
    update(agent, unpaid)
    steps = before[buffer.arrays["values"].flat[before] != -9]
    stacks = gather(buffer.frames, buffer.stacks()[steps][None])
    expected = policy(stacks, torch.zeros(1, len(steps), dtype=torch.bool), torch.zeros(len(steps), 0)).values
    assert len(steps) > 1
    assert_close(torch.from_numpy(buffer.arrays["values"].flat[steps]), expected[0, :, 0])
