"""The learner process. It owns the agent and its device, reads the slots, and writes the shared model.

When the actor runs on XLA, it lives here too, and the runner calls it through the pipe.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from rnd.agents.a2c import A2CAgent
from rnd.agents.ppo import PPOAgent
from rnd.agents.q_learning import QAgent
from rnd.agents.train_state import Schedule
from rnd.bonus import Bonus
from rnd.bonus.by_column import score_by_column
from rnd.bonus.intrinsic import IntrinsicRewards
from rnd.environments.contract import EnvSpec
from rnd.execution.device_rollout import DeviceRollout
from rnd.execution.executor import Executor
from rnd.peers import Peers
from rnd.rollout import Rollout
from rnd.training.collect.buffers import SharedModel
from rnd.training.extensions import build_bonus
from rnd.training.networks import PolicyKind, build_executor, build_policy, initial_networks
from rnd.util.checkpoints import copy_to_host
from rnd.util.child import Child, Heartbeat
from rnd.util.config.schema import Config
from rnd.util.devices import Device, explaining_out_of_memory
from rnd.util.errors import RunFailed, Stopped
from rnd.util.machine import release_freed_memory
from rnd.util.placement import Placement
from rnd.util.ranks import join_learners, lost_contact
from rnd.util.seeds import derive_seed
from rnd.util.shared import SharedArrays
from rnd.util.signals import StopFlag
from rnd.weights import flatten, weights_of

_HUGE_REWARD = 1e9  # the square of its gradient comes near the largest float32
_INTRINSIC_METRICS = ("loss/value_int", "value/explained_variance_int", "value/mean_int")


class AgentContext(NamedTuple):
    """What an algorithm builds its agent from."""

    config: Config
    spec: EnvSpec
    policy: Any  # what its `build_network` returned
    bonus: Bonus | None
    executor: Executor
    slots: Sequence[SharedArrays]
    heartbeat: Heartbeat


class AgentState(Protocol):
    """A TrainState, or several as one."""

    @property
    def policy(self) -> nn.Module: ...

    @property
    def modules(self) -> nn.Module: ...

    def init_from(self, weights: Mapping[str, Any]) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Agent(Protocol):
    interruptible: bool  # whether restoring `state` undoes an update that a stop request cut short

    @property
    def state(self) -> AgentState: ...

    def warm_up(self, slot: int, steps: int) -> None: ...

    def update(self, slot: int, schedule: Schedule, generator: torch.Generator) -> dict[str, float]: ...

    def state_dict(self, replay_file: Path | None) -> dict[str, Any]:
        """What to checkpoint beside `state`. A replay buffer is too large for that, and has its file."""

    def load_state_dict(self, state: dict[str, Any], replay_file: Path) -> None: ...

    def close(self) -> None: ...


class Learner:
    def __init__(
        self,
        heartbeat: Heartbeat,
        kind: PolicyKind,
        config: Config,
        spec: EnvSpec,
        placement: Placement,
        slots: Sequence[SharedArrays],
        model: SharedModel,
        stop: StopFlag,
        build_agent: Callable[[AgentContext], Agent],
    ) -> None:
        self._config, self._slots, self._model, self._rank = config, slots, model, placement.rank
        self._device = device = Device(placement.learner, config, placement.learner_threads, spec.has_image)
        self._devices = {"learner": device}
        if placement.actor == "xla":
            self._devices["actor"] = device if device.is_xla else Device("xla", config, device.threads)
            network, uncompiled = build_policy(kind, config, spec), config.replace(compile_actor=False)
            self._actor = kind.actor(network, slots, self._devices["actor"], uncompiled, placement.envs)
        self._peers = Peers(join_learners(placement.rank, device.torch.type == "cuda", config.hang_seconds))

        def sync() -> None:
            device.run_pending()
            heartbeat()
            if self._interruptible:
                stop.check()

        executor = build_executor(kind, config, spec, device, sync, self._peers)
        networks = initial_networks(kind, config, spec, config.num_workers, device)
        context = AgentContext(config, spec, *networks, executor, slots, heartbeat)
        self._agent = build_agent(context)
        # It costs a copy of the state for each update, and peers would have to agree on it.
        self._interruptible = self._agent.interruptible and device.is_cpu and self._peers.count == 1
        self._publish()

    def describe_devices(self) -> dict[str, str]:
        return {role: device.description for role, device in self._devices.items()}

    def warm_up(self, slot: int, steps: int) -> None:
        """Start the observation statistics from the first `steps` steps of random play in a slot."""
        try:
            self._agent.warm_up(slot, steps)
        except ConnectionError as error:
            raise lost_contact(error) from error
        self._publish()

    def init_from(self, weights: dict[str, Any]) -> None:
        self._agent.state.init_from(weights)
        self._publish()

    @explaining_out_of_memory("Lower BatchSize first, then NumWorkers or RolloutSteps, or set UseBF16")
    def update(self, slot: int, update: int, schedule: Schedule) -> dict[str, float]:
        """Learn from a slot, and return the metrics. A stop request may undo the update and raise Stopped."""
        began, agent, seed = time.perf_counter(), self._agent, self._config.seed
        before = copy_to_host(agent.state.state_dict()) if self._interruptible else {}
        purpose = f"minibatches of rank {self._rank.index}" if self._rank.index else "minibatches"
        generator = torch.Generator().manual_seed(derive_seed(seed, purpose, update))
        self._device.seed(derive_seed(seed, "bonus", update))  # so that its dropout resumes exactly
        try:
            metrics = agent.update(slot, schedule, generator)
            self._publish()
            metrics |= self._compare_weights()
        except Stopped:
            agent.state.load_state_dict(before)
            raise
        except ConnectionError as error:
            raise lost_contact(error) from error
        metrics = checked_metrics(metrics, self._slots[slot]["rewards"], self._config, update)
        for device in self._devices.values():
            metrics |= device.metrics()
        return metrics | schedule.metrics() | {"time/learning_seconds": time.perf_counter() - began}

    def state_dict(self, replay_file: Path | None) -> dict[str, Any]:
        release_freed_memory()
        return copy_to_host(self._agent.state.state_dict()) | self._agent.state_dict(replay_file)

    def load_state_dict(self, state: dict[str, Any], replay_file: Path) -> None:
        self._agent.state.load_state_dict(state)
        self._agent.load_state_dict(state, replay_file)
        self._publish()

    @explaining_out_of_memory("Give it less to keep, such as fewer Demonstrations")
    def apply(self, function: Callable[..., object], *arguments: Any) -> None:
        """`function(agent, *arguments)`, for what only one algorithm's agent can do."""
        function(self._agent, *arguments)

    def load_actor(self, weights: Tensor) -> None:
        self._actor.load(weights)

    def act(self, slot: int, steps: np.ndarray, ready: np.ndarray) -> None:
        self._actor.act(slot, steps, ready)

    def value_final_frames(self, slot: int, steps: np.ndarray, truncated: np.ndarray) -> None:
        self._actor.value_final_frames(slot, steps, truncated)

    def close(self) -> None:
        self._agent.close()

    def _publish(self) -> None:
        self._device.run_pending()
        self._model.publish(self._agent.state.policy)

    def _compare_weights(self) -> dict[str, float]:
        """Ranks apply the same gradients, so only unlike hardware can make their weights differ."""
        if self._peers.count == 1:
            return {}
        bits = flatten(weights_of(self._agent.state.modules)).view(torch.int32)
        checksums = self._peers.join(bits.sum().view(1, 1).cpu())
        return {"ranks/count": self._peers.count, "ranks/distinct_weights": len(checksums.unique())}


class RemoteActor:
    """Stands for the actor in the learner's process, which alone may open an XLA device."""

    group = 1

    def __init__(self, learner: Child[Learner]) -> None:
        self._learner = learner

    def load(self, weights: Tensor) -> None:
        self._learner.call(Learner.load_actor, weights)

    def act(self, slot: int, steps: np.ndarray, ready: np.ndarray) -> None:
        self._learner.call(Learner.act, slot, steps, ready)

    def value_final_frames(self, slot: int, steps: np.ndarray, truncated: np.ndarray) -> None:
        self._learner.call(Learner.value_final_frames, slot, steps, truncated)


def score_only_played_steps(intrinsic: IntrinsicRewards, context: AgentContext) -> None:
    """Where rollouts have padding, a bonus with state must not meet it."""
    has_padding = any(name in context.slots[0] for name in ("present", "lengths"))
    if has_padding and context.bonus is not None and not context.bonus.stateless_rewards:
        single: Any = build_bonus(context.config, context.spec, num_envs=1)
        intrinsic.score = partial(score_by_column, single.to(context.executor.device))


def warm_up_normalizers(agent: PPOAgent | A2CAgent | QAgent, rollout: Rollout, steps: int) -> None:
    """Start the statistics of an agent's policy and bonus from the first `steps` steps of random play."""
    on_device = DeviceRollout(rollout, agent.executor)
    agent.state.warm_up(on_device.next_frames(steps))
    agent.intrinsic.warm_up(on_device, steps)


def checked_metrics(
    metrics: dict[str, float], rewards: np.ndarray, config: Config, update: int
) -> dict[str, float]:
    """An update's metrics, less the intrinsic stream's where there is no bonus. All must be finite."""
    unused = _INTRINSIC_METRICS if config.bonus == "none" else ()
    metrics = {name: value for name, value in metrics.items() if not name.endswith(unused)}
    if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
        advice = "a lower LearningRate, ClipGradNorm or ScaleRewards may help"
        if (largest := np.abs(rewards).max()) > _HUGE_REWARD and not config.clip_rewards:
            advice = f"{config.env_name} gave a reward of size {largest:.2g} or more: set ClipRewards"
        raise RunFailed(
            f"update {update} gave NaN or infinity in {', '.join(broken)}. The last good checkpoint is "
            f"kept; {advice}"
        )
    return metrics
