"""The CUDA path without a GPU. Whole runs train on torch's `meta` device, which has shapes and no values."""

import re
import weakref

import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import rnd
from rnd.training import ram
from rnd.training.extensions import BONUSES
from rnd.training.wrapper import online_bonus
from rnd.util import placement
from rnd.util.devices import Device
from tests.runs import GAME, train, under
from tests.toys import Everything
from tests.training.test_demonstrations import write_descent

pytestmark = pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
aten = torch.ops.aten
_TAKE_HOST_TENSORS = (aten.copy_.default, aten.index.Tensor, aten.index_put_.default)
EVERYTHING = GAME | {"env_name": "tests.toys:Everything-v0", "optim_device": "cuda"}


class AsOnAGpu(TorchDispatchMode):
    """Refuses mixed devices as CUDA does, and counts the waits for the device. Read-backs all give zeros."""

    read_backs = blocking_uploads = 0

    def __torch_dispatch__(self, operation, types, arguments, options=None):
        options = options or {}
        tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
        if not any(each.is_meta for each in tensors):
            is_upload = operation is aten._to_copy.default and options.get("device") == torch.device("meta")
            self.blocking_uploads += is_upload and not options.get("non_blocking")
            return operation(*arguments, **options)
        if operation is aten._local_scalar_dense.default:
            return self._read(tensors[0]).item()
        if operation is aten._to_copy.default and options.get("device") == torch.device("cpu"):
            return self._read(tensors[0]).to(options.get("dtype") or tensors[0].dtype)
        if operation is aten.copy_.default and tensors[0].is_cpu:
            return tensors[0].copy_(self._read(tensors[1]))
        on_host = [each for each in tensors if each.is_cpu and each.dim()]
        self.blocking_uploads += bool(on_host)
        assert not on_host or (operation in _TAKE_HOST_TENSORS and tensors[0].is_meta), (
            f"{operation} mixes devices"
        )
        return operation(*arguments, **options)

    def _read(self, tensor):
        self.read_backs += 1
        return torch.zeros(tensor.shape, dtype=tensor.dtype)


@pytest.fixture(autouse=True)
def _meta_for_cuda(monkeypatch):
    set_up = Device.__init__

    def set_up_meta(device, name, *arguments, **options):
        set_up(device, "cpu", *arguments, **options)
        if name != "cpu":
            device.torch, device.is_cpu = torch.device("meta"), False

    monkeypatch.setattr(Device, "__init__", set_up_meta)
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    monkeypatch.setattr(placement, "find_device", lambda device, *_: "cpu" if device == "cpu" else "cuda:0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


def read_backs(settings, **changes):
    with AsOnAGpu() as mode:
        train(settings, **changes)
    return mode.read_backs


def test_the_mode_notices_mixed_devices():
    with AsOnAGpu(), pytest.raises(AssertionError, match="mixes devices"):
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
        counts.append(mode.blocking_uploads)
    assert counts[0] == counts[1] > 0


def test_no_gradient_step_waits_to_clone_a_route_or_to_subtract_backgrounds():
    write_descent()
    taught, waits = GAME | {"demonstrations": "search", "encoder": "foreground", "optim_device": "cuda"}, []
    for passes in (1, 2):
        with AsOnAGpu() as mode:
            train(taught, num_epochs=1, ppo_passes=passes, run_dir=str(passes))
        waits.append((mode.blocking_uploads, mode.read_backs))
    assert waits[0] == waits[1] > (0, 0)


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
    assert bool(env.losses) == (bonus != "count")
