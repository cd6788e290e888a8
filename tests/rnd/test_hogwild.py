import copy
import multiprocessing

import pytest
import torch
from torch import nn, optim
from torch.testing import assert_close

from rnd.agents.hogwild import SharedOptimizer, WorkerStatistics, merge_increments, statistics_of
from rnd.agents.optimizer import MOMENTS, Optimizer
from rnd.normalizers import RewardScaler, Standardizer
from rnd.util.shared import SharedArrays
from rnd.weights import flatten

TORCHS = {
    "adam": lambda parameters: optim.Adam(parameters, 0.1, eps=1e-3),
    "amsgrad": lambda parameters: optim.Adam(parameters, 0.1, eps=1e-3, amsgrad=True),
    "rmsprop": lambda parameters: optim.RMSprop(parameters, 0.1, alpha=0.99, eps=1e-3),
}


def network():
    torch.manual_seed(0)
    return nn.Linear(3, 2)


def descend(layer, optimizer, steps):
    for step in steps:
        getattr(optimizer, "pull", lambda: None)()
        (
            layer(torch.tensor([1.0, -2.0, step])).square().sum() * 0.01**step
        ).backward()  # so that AMSGrad matters
        if isinstance(optimizer, Optimizer):
            optimizer.step(0.1)
        else:
            optimizer.step()
            optimizer.zero_grad()


def shared_memory(kind):
    arrays = SharedArrays(
        {"step": ((), "float32")} | dict.fromkeys(["weights", *MOMENTS[kind]], ((8,), "float32"))
    )
    arrays["weights"][:] = flatten(network().parameters())
    return arrays


def work(arrays, kind, steps):
    layer, state = nn.Linear(3, 2), {name: torch.from_numpy(arrays[name]) for name in arrays}
    descend(layer, SharedOptimizer(list(layer.parameters()), state.pop("weights"), state, kind, 1e-3), steps)


def assert_as_torch_after(steps, arrays, kind):
    layer = network()
    descend(layer, optimizer := TORCHS[kind](layer.parameters()), steps)
    assert_close(torch.from_numpy(arrays["weights"]), flatten(layer.parameters()))
    assert arrays["step"] == len(steps)
    for name in MOMENTS[kind]:
        assert_close(torch.from_numpy(arrays[name]), flatten(each[name] for each in optimizer.state.values()))


@pytest.mark.parametrize("kind", MOMENTS)
def test_a_shared_optimizer_equals_torchs(kind):
    work(arrays := shared_memory(kind), kind, range(6))
    assert_as_torch_after(range(6), arrays, kind)


@pytest.mark.parametrize("kind", MOMENTS)
def test_the_optimizer_equals_torchs_bit_for_bit_through_a_save(kind):
    ours, theirs = network(), network()
    before, after = (Optimizer(list(ours.parameters()), kind, 1e-3, fused=False) for _ in range(2))
    descend(ours, before, range(3))
    after.load(before.state)
    descend(ours, after, range(3, 6))
    descend(theirs, TORCHS[kind](theirs.parameters()), range(6))
    assert torch.equal(flatten(ours.parameters()), flatten(theirs.parameters()))


def take_turns(memories):
    for kind, arrays in memories.items():
        work(arrays, kind, [2, 3])


@pytest.mark.slow
def test_two_processes_that_take_turns_move_one_set_of_moments():
    memories = {kind: shared_memory(kind) for kind in MOMENTS}
    for kind, arrays in memories.items():
        work(arrays, kind, [0, 1])
    other = multiprocessing.get_context("spawn").Process(target=take_turns, args=(memories,))
    other.start()
    other.join()
    for kind, arrays in memories.items():
        work(arrays, kind, [4])
        assert_as_torch_after(range(5), arrays, kind)


def test_workers_statistics_stand_still_until_they_are_merged_and_then_equal_one_learners():
    alone = nn.ModuleList([Standardizer((3,)), RewardScaler(0.9, decay=0.5)])
    main, *networks = (copy.deepcopy(alone) for _ in range(3))
    workers = [WorkerStatistics(each) for each in networks]
    torch.manual_seed(0)
    for shift in (0, 5):
        frames, rewards = torch.randn(2, 6, 3) + shift, torch.rand(6, 2) + shift
        before = networks[0][0].mean.clone()
        for index, (standardiser, scaler) in enumerate(networks):
            for half in (slice(0, 3), slice(3, 6)):
                standardiser.update(frames[index, half])
                scaler(rewards[half, index : index + 1])
        assert torch.equal(networks[0][0].mean, before)
        merge_increments(main, [worker.take_increments() for worker in workers])
        for worker in workers:
            worker.load(statistics_of(main))
        alone[0].update(frames.flatten(0, 1))
        alone[1](rewards)
        assert_close(statistics_of(main), statistics_of(alone))
        assert_close(networks[1][0](frames), alone[0](frames))


def test_rewards_are_scaled_from_a_workers_first_rollout_on():
    main, scaler = RewardScaler(0), RewardScaler(0)
    worker = WorkerStatistics(scaler)
    worker.load(statistics_of(main))
    assert scaler(torch.tensor([[100.0], [300.0]])).tolist() == [[1], [3]]
    merge_increments(main, [worker.take_increments()])
    worker.load(statistics_of(main))
    assert scaler(torch.tensor([[0.0], [5000.0]])).tolist() == [[0], [50]]
