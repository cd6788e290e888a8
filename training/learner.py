"""The learner process. It owns the agent and its device, reads the slots, and writes the shared model.

When the actor runs on XLA, it lives here too, and the runner calls it through the pipe.
"""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from environments.contract import EnvSpec
from rnd.agents.core import Schedule
from rnd.peers import Peers
from rnd.weights import flatten, weights_of
from training.actor import Acting
from training.buffers import SharedModel, as_rollout
from training.networks import build_core, build_engine
from util.checkpoints import copy_to_host
from util.config import Config
from util.devices import Device, explaining_out_of_memory
from util.errors import RunFailed, Stopped
from util.machine import release_freed_memory
from util.placement import Placement
from util.ranks import join_learners, lost_contact
from util.seeds import derive_seed
from util.shared import SharedArrays
from util.signals import StopFlag


class Learner:
    """An algorithm adds `_learn`, and the agent behind it."""

    undoable = False  # if so, a stop request need not wait for an update on the CPU, at the price of a copy

    def __init__(
        self,
        pulse: Callable[[], None],
        acting: Acting,
        config: Config,
        spec: EnvSpec,
        placement: Placement,
        slots: Sequence[SharedArrays],
        model: SharedModel,
        stop: StopFlag,
    ) -> None:
        self._config, self._spec, self._slots, self._model = config, spec, slots, model
        self._pulse, self._rank = pulse, placement.rank
        self._rollouts = [as_rollout(slot) for slot in slots]
        self._device = device = Device(placement.learner, config, placement.learner_threads)
        self._devices = {"learner": device}
        if placement.actor == "xla":
            self._devices["actor"] = device if device.is_xla else Device("xla", config, device.threads)
            policy, uncompiled = acting.build_policy(config, spec), config.replace(compile_actor=False)
            self.actor = acting.actor(policy, slots, self._devices["actor"], uncompiled, placement.envs)
        peers = Peers(join_learners(placement.rank, device.torch.type == "cuda", config.hang_seconds))
        self._undoable = self.undoable and device.is_cpu and peers.count == 1  # peers would have to agree

        def after_piece() -> None:
            device.run_pending()
            pulse()
            if self._undoable:
                stop.check()

        self.core = build_core(acting, config, spec, build_engine(config, spec, device, after_piece, peers))
        self._publish()

    def describe_devices(self) -> dict[str, str]:
        return {role: device.description for role, device in self._devices.items()}

    def warm_up(self, slot: int, steps: int) -> None:
        try:
            self.core.warm_up(self._rollouts[slot], steps)
        except ConnectionError as error:
            raise lost_contact(error) from error
        self._publish()

    @explaining_out_of_memory("Lower BatchSize first, then NumWorkers or RolloutSteps, or set UseBF16")
    def update(self, slot: int, update: int, schedule: Schedule) -> dict[str, float]:
        """Learn from a slot, and return the metrics. A stop request may undo the update and raise Stopped."""
        began = time.perf_counter()
        before = copy_to_host(self.core.state_dict()) if self._undoable else {}
        purpose = f"minibatches of rank {self._rank.index}" if self._rank.index else "minibatches"
        generator = torch.Generator().manual_seed(derive_seed(self._config.seed, purpose, update))
        try:
            metrics = self._learn(slot, schedule, generator)
            self._publish()
            metrics |= self._compare_weights()
        except Stopped:
            self.core.load_state_dict(before)
            raise
        except ConnectionError as error:
            raise lost_contact(error) from error
        check_finite(metrics, update)
        for device in self._devices.values():
            metrics |= device.metrics()
        return metrics | schedule.metrics() | {"time/learning_seconds": time.perf_counter() - began}

    def state_dict(self, bulk: Path | None) -> dict[str, Any]:
        release_freed_memory()
        return copy_to_host(self.core.state_dict())

    def load_state_dict(self, state: dict[str, Any], bulk: Path) -> None:
        self.core.load_state_dict(state)
        self._publish()

    def close(self) -> None:
        """The device is released with the process."""

    def _learn(self, slot: int, schedule: Schedule, generator: torch.Generator) -> dict[str, float]:
        raise NotImplementedError

    def _publish(self) -> None:
        self._device.run_pending()
        self._model.publish(self.core.policy)

    def _compare_weights(self) -> dict[str, float]:
        """Ranks apply the same gradients, so only unlike hardware can make their weights differ."""
        peers = self.core.engine.peers
        if peers.count == 1:
            return {}
        bits = flatten(weights_of(self.core.modules)).view(torch.int32)
        checksums = peers.join(bits.sum().view(1, 1).cpu())
        return {"ranks/count": peers.count, "ranks/distinct_weights": len(checksums.unique())}


def check_finite(metrics: dict[str, float], update: int) -> None:
    if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
        raise RunFailed(
            f"update {update} gave NaN or infinity in {', '.join(broken)}. The last good checkpoint is "
            "kept; a lower LearningRate, ClipGradNorm or ScaleRewards may help"
        )
