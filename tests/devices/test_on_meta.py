"""The CUDA path without a GPU. Whole runs train on torch's `meta` device, which has shapes and no values."""

import re
import weakref
from itertools import pairwise

import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from torch.utils._pytree import tree_leaves

import rnd
from benchmarks.device_work import AsOnAGpu, meta_for_cuda
from rnd.agents.train_state import TrainState
from rnd.training import ram
from rnd.training.extensions import BONUSES
from rnd.training.wrapper import online_bonus
from tests.runs import GAME, train, under
from tests.toys import Everything
from tests.training.test_demonstrations import write_descent

EVERYTHING = GAME | {"env_name": "tests.toys:Everything-v0", "optim_device": "cuda"}


@pytest.fixture(autouse=True)
def _meta_for_cuda():
    with meta_for_cuda():
        yield


def read_backs(settings, **changes):
    with AsOnAGpu() as mode:
        train(settings, **changes)
    return mode.counts["read_backs"]


def test_the_mode_notices_mixed_devices():
    with AsOnAGpu(), pytest.raises(RuntimeError, match="mixes devices"):
        torch.cat([torch.ones(2), torch.ones(2, device="meta")])


@pytest.mark.parametrize("bonus", BONUSES)
def test_no_minibatch_of_ppo_reads_back(bonus):
    few, many = (
        read_backs(EVERYTHING, bonus=bonus, num_epochs=1, ppo_passes=passes, run_dir=str(passes))
        for passes in (1, 2)
    )
    assert few == many > 0


@pytest.mark.parametrize(
    ("algorithm", "changes", "expected"),
    [
        # Every update reads the bonus, its metrics, the new weights, and what each normalizer takes in.
        ("ppo", {"run_device": "cuda"}, 7 + 9 + 1),  # the actor: each state, and the time limit's
        # The correction, and the episode starts of its 3 unrolls and of each minibatch's.
        ("ppo", {"recurrent": True, "policy_lag": 1, "env_name": "Pendulum-v1"}, 5 + 1 + 3 + 3),
        ("a2c", {"env_name": "CartPole-v1", "bonus": "noveld"}, 6 + 2),  # cells and episode starts
        ("dqn", {"env_name": "CartPole-v1", "run_device": "cuda"}, 5 + 10 + 5 * 2),  # 2 a gradient step
        ("r2d2", {"env_name": "CartPole-v1"}, 5 + 3 * (2 + 4)),  # and 4 unrolls
    ],
)
def test_an_updates_read_backs(algorithm, changes, expected):
    settings = under(algorithm, EVERYTHING, **changes)
    short, longer = (read_backs(settings, num_epochs=count, run_dir=str(count)) for count in (3, 4))
    assert longer - short == expected


@pytest.mark.parametrize(
    ("algorithm", "name", "values"), [("dqn", "samples_per_insert", (1, 2)), ("ppo", "ppo_passes", (1, 2))]
)
def test_no_gradient_step_waits_for_an_upload(algorithm, name, values):
    counts = []
    for value in values:
        with AsOnAGpu() as mode:
            train(under(algorithm, EVERYTHING | {"self_imitation": 0.1}, **{name: value}, run_dir=str(value)))
        counts.append(mode.counts["blocking_uploads"])
    assert counts[0] == counts[1] > 0


def test_no_gradient_step_waits_to_clone_a_route_or_to_subtract_backgrounds():
    write_descent()
    taught, waits = GAME | {"demonstrations": "search", "encoder": "foreground", "optim_device": "cuda"}, []
    for passes in (1, 2):
        with AsOnAGpu() as mode:
            train(taught, num_epochs=1, ppo_passes=passes, run_dir=str(passes))
        waits.append((mode.counts["blocking_uploads"], mode.counts["read_backs"]))
    assert waits[0] == waits[1] > (0, 0)


@pytest.mark.parametrize(
    "settings",
    [EVERYTHING | {"self_imitation": 0.1}, GAME | {"demonstrations": "search", "encoder": "foreground"}],
)
def test_between_two_gradient_steps_of_ppo_the_host_does_nothing(monkeypatch, settings):
    """So a CUDA graph or XLA can capture one, and replay it with other indices."""
    write_descent()
    totals, step = [], TrainState.step

    def counting(*arguments, **options):
        totals.append(+mode.counts)
        return step(*arguments, **options)

    monkeypatch.setattr(TrainState, "step", counting)
    with AsOnAGpu() as mode:
        train(settings, num_epochs=1, ppo_passes=2, optim_device="cuda")
    between = [later - earlier for earlier, later in pairwise(totals[1:])]  # the first makes Adam's moments
    assert len(between) > 1
    assert all(each == {"operations": between[0]["operations"]} for each in between), between


class Recording(AsOnAGpu):
    """What a CUDA graph would freeze of each operation: its numbers, and where its tensors lie."""

    def __init__(self):
        super().__init__()
        self.operations = []  # they keep their tensors alive, so that no address is used twice

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        results = super().__torch_dispatch__(operation, types, arguments, options)
        self.operations.append((operation, tree_leaves((arguments, options)), tree_leaves(results)))
        return results

    def graph(self, first, end):
        """A tensor that the step makes goes by its order, and so do the drawn indices, its arguments."""
        own, graph = {}, []

        def name(leaf, is_own):
            if not isinstance(leaf, torch.Tensor):
                return leaf
            address = leaf.untyped_storage()._cdata
            if is_own or (leaf.dtype == torch.int64 and leaf.dim() == 2 and len(leaf) == 1):
                own.setdefault(address, len(own))
            return own.get(address, address), leaf.shape, leaf.storage_offset()

        for operation, inputs, results in self.operations[first:end]:
            read = [name(leaf, False) for leaf in inputs]
            makes = not (operation.is_view or operation._schema.is_mutable)
            graph.append((operation, read, [name(leaf, makes) for leaf in results]))
        return graph


@pytest.mark.parametrize(
    "settings",
    [EVERYTHING | {"self_imitation": 0.1}, GAME | {"demonstrations": "search", "encoder": "foreground"}],
)
def test_a_gradient_step_of_ppo_is_the_same_graph_on_the_same_buffers_in_every_update(monkeypatch, settings):
    write_descent()
    ends, step = [], TrainState.step

    def marking(*arguments, **options):
        metrics = step(*arguments, **options)
        ends.append(len(mode.operations))
        return metrics

    monkeypatch.setattr(TrainState, "step", marking)
    with Recording() as mode:
        train(settings, num_epochs=3, ppo_passes=2, decay_learning_rate=True, optim_device="cuda")
    second, third = (mode.graph(*ends[update * len(ends) // 3 :][:2]) for update in (1, 2))
    assert len(second) > 100
    assert second == third


class MeasuringMemory(AsOnAGpu):
    """Follows the bytes of the tensors that are alive on the device."""

    held = peak = 0

    def __torch_dispatch__(self, operation, types, arguments, options=None):
        results = super().__torch_dispatch__(operation, types, arguments, options)
        for each in tree_leaves(results):
            if getattr(each, "is_meta", False) and not hasattr(storage := each.untyped_storage(), "counted"):
                storage.counted = weakref.finalize(storage, self._add, -storage.nbytes())
                self._add(storage.nbytes())
        return results

    def _add(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)


def test_the_estimate_of_the_devices_memory_covers_its_tensors(monkeypatch, capsys):
    monkeypatch.setattr(ram, "CUDA_CONTEXT_BYTES", 0)
    settings = {"env_name": "benchmarks.idle_task:Uneven-v0", "optim_device": "cuda", "run_device": "cpu"}
    with MeasuringMemory() as mode:
        train(
            settings, "paper", num_workers=16, batch_size=2048, ppo_passes=1, num_init_steps=0, num_epochs=1
        )
    estimate = 1e6 * int(re.search(r"and (\d+) MB on cuda:0", capsys.readouterr().out)[1])
    assert mode.peak <= estimate <= 2 * mode.peak


@pytest.mark.parametrize("changes", [{"recurrent": True, "policy_lag": 1}, {"bonus": "e3b"}])
def test_a_pettingzoo_environment_mixes_no_devices(changes):
    """Nobody is absent: the shapes would then depend on values, which `meta` lacks."""
    pytest.importorskip("mpe2")
    talk = {"env_name": "mpe2.simple_speaker_listener_v4:parallel_env", "run_device": "cuda"}
    assert read_backs(EVERYTHING | talk | changes, num_epochs=1)


def test_the_workers_of_a3c_mix_no_devices():
    assert read_backs(under("a3c", EVERYTHING, env_name="CartPole-v1", bonus="e3b", num_epochs=1))


@pytest.mark.parametrize("bonus", BONUSES)
def test_the_wrapper_mixes_no_devices(monkeypatch, bonus):
    monkeypatch.setattr(online_bonus, "TRAIN_EVERY", 2)
    monkeypatch.setattr(online_bonus, "BATCH_SIZE", 2)
    with AsOnAGpu():
        env = rnd.BonusWrapper(SyncVectorEnv([Everything] * 2), bonus, bonus_size=8, device="meta")
        env.reset(seed=0)
        env.step(env.action_space.sample())
    assert bool(env.losses) == (bonus not in ("count", "foreground"))
