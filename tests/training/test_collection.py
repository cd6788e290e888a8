"""Workers go at their own pace. Who answers first changes no bit of a run."""

import random

import gymnasium
import pytest

from rnd.training.collect import actor
from rnd.training.collect.actor import LocalActor
from rnd.training.collect.states import DeviceStacks, States
from rnd.util.child import InProcessChild
from rnd.util.config.schema import Config
from rnd.util.devices import Device
from tests.runs import GAME, TOY, assert_same_run, train, under

TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi-"))
IMAGES = GAME | {"env_name": "tests.toys:Everything-v0", "max_steps_per_episode": 3, "num_epochs": 2}
CARTS = TOY | {"env_name": "CartPole-v1", "max_steps_per_episode": 11, "num_epochs": 3}


@pytest.fixture
def acted(monkeypatch):
    """The steps and the ready environments of every call of the actor."""
    calls, act = [], LocalActor.act

    def spy(self, slot, steps, ready):
        calls.append((steps.tolist(), ready.tolist()))
        act(self, slot, steps, ready)

    monkeypatch.setattr(LocalActor, "act", spy)
    return calls


def answer_by(monkeypatch, choose):
    """One worker answers at a time, and none while the runner would wait only briefly."""

    def first_to_reply(children, seconds, unless=None):
        return [choose(list(children))] if seconds is None else []

    monkeypatch.setattr(InProcessChild, "first_to_reply", staticmethod(first_to_reply))


def test_a_slow_worker_does_not_stop_the_others(monkeypatch, acted):
    answer_by(monkeypatch, lambda workers: max(workers, key=lambda worker: worker.name))
    train(TOY, num_workers=2, env_processes=2, rollout_steps=3, batch_size=6, num_epochs=1)
    assert acted == [
        ([0, 0], [True, True]),
        ([0, 1], [False, True]),
        ([0, 2], [False, True]),
        ([1, 3], [True, False]),
        ([2, 3], [True, False]),
        ([3, 3], [True, True]),
    ]


@pytest.mark.parametrize(
    "settings",
    [
        CARTS | {"recurrent": True, "policy_lag": 1},
        CARTS | {"env_name": "Pendulum-v1"},
        CARTS | {"env_name": TAXI, "use_action_masks": True},
        IMAGES | {"encoder": "mlp"},
        under("dqn", CARTS, recurrent=True),
    ],
)
def test_the_order_of_the_replies_changes_no_bit(monkeypatch, acted, settings):
    in_step = train(settings, run_dir="in step")
    answer_by(monkeypatch, random.Random(0).choice)
    assert_same_run(train(settings, env_processes=3), in_step)
    assert max(max(steps) - min(steps) for steps, _ in acted) > 2


@pytest.mark.parametrize(("processes", "together"), [(6, {2}), (2, {6}), (3, {2})])
def test_environments_that_share_patches_are_ready_together(monkeypatch, acted, processes, together):
    monkeypatch.setattr(actor, "_PATCH_GROUP", 2)
    settings = IMAGES | {"num_workers": 6, "batch_size": 48}
    in_step = train(settings, run_dir="in step")
    answer_by(monkeypatch, random.Random(0).choice)
    acted.clear()
    assert_same_run(train(settings, env_processes=processes), in_step)
    assert all(ready[0::2] == ready[1::2] for _, ready in acted)
    assert {sum(ready) for steps, ready in acted if 0 < max(steps) < 8} == together


def test_stacks_kept_on_a_device_equal_the_hosts_from_a_frame_a_step(monkeypatch):
    settings, rows, stacks = IMAGES | {"encoder": "mlp", "max_steps_per_episode": 6}, [], States.stacks
    plain, device = train(settings, run_dir="plain"), Device("cpu", Config(), threads=1)
    kept, set_up = DeviceStacks(device), LocalActor.__init__

    def upload(tensor):
        rows.extend([tensor.shape[1]] * (tensor.dim() == 5))
        return tensor

    def keep_stacks(self, *arguments):
        set_up(self, *arguments)
        assert self._stacks is stacks
        self._stacks = kept.at

    monkeypatch.setattr(device, "upload", upload)
    monkeypatch.setattr(LocalActor, "__init__", keep_stacks)
    answer_by(monkeypatch, random.Random(0).choice)
    assert_same_run(train(settings, env_processes=3), plain)
    assert rows == 2 * [4, *[1] * (3 * 7 + 1)]  # whole stacks only at the start of a rollout
