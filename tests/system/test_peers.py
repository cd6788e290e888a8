"""Two real processes, each with half of a rollout, against one with all of it."""

import dataclasses
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
from torch import distributed
from torch.testing import assert_close

from rnd.peers import Peers
from tests.rnd.builders import (
    applied_gradients,
    make_agent,
    make_policy,
    make_rollout,
    on_cpu,
    update,
)

POOLED = {
    "normalize_advantages": True,
    "scale_rewards": True,
    "bonus_limit": 1.05,
    "clip_grad_norm": 0.5,
    "center_bonus": True,
}
CASES = [{"recurrent": False, **POOLED}, {"recurrent": True, "lag_correction": True}]


def learn(settings, peers):
    """The gradients, the metrics and the state of two updates on this peer's columns."""
    torch.manual_seed(peers.group.rank() if peers.group else 0)  # the first peer's weights must win
    policy = make_policy(settings["recurrent"])
    agent = make_agent(policy=policy, executor=on_cpu(1000, peers=peers), **settings)
    gradients, metrics = applied_gradients(agent), []
    for seed in (1, 2):
        whole = make_rollout(settings["recurrent"], seed)
        frames = {name: peers.own(part) for name, part in whole.frames.items()}
        own = {name: peers.own(block) for name, block in whole.blocks.items()}
        metrics.append(update(agent, dataclasses.replace(make_rollout(), frames=frames, **own), 1e-6))
    state = agent.state.state_dict()
    return gradients, metrics, {name: state[name] for name in ("policy", "bonus", "reward_scaler")}


def as_peer(index, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=index, world_size=2)
    torch.save([learn(case, Peers(distributed.group.WORLD)) for case in CASES], folder / f"{index}.pt")
    distributed.destroy_process_group()


def test_two_peers_keep_the_same_bits_and_take_the_step_of_one_on_the_joined_minibatch(tmp_path):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(as_peer, [0, 1], [tmp_path] * 2))
    first, second = (torch.load(tmp_path / f"{index}.pt") for index in (0, 1))
    assert_close(first, second, atol=0, rtol=0)
    for case, (gradients, metrics, state) in zip(CASES, first, strict=True):
        expected_gradients, expected_metrics, expected_state = learn(case, Peers())
        assert_close(gradients, expected_gradients, atol=2e-5, rtol=1e-4)
        assert metrics == [pytest.approx(each, rel=1e-4, abs=1e-6) for each in expected_metrics]
        assert_close(state, expected_state, atol=1e-5, rtol=1e-5)
