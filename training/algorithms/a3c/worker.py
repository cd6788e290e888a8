"""A worker of A3C. It owns one environment and a copy of the networks, and changes the shared weights."""

import time
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rnd.agents.a2c import A2CAgent
from rnd.agents.actor_critic import ActorCriticSettings
from rnd.agents.hogwild import SharedOptimizer, Statistics, WorkerStatistics, private_state
from rnd.agents.train_state import Schedule
from rnd.environments.contract import EnvSpec
from rnd.peers import Peers
from rnd.training.algorithms.a3c.shared_parameters import SharedParameters
from rnd.training.algorithms.runner_group import RunnerProcess
from rnd.training.collect.actor import Actor, LocalActor
from rnd.training.collect.buffers import SharedModel, as_rollout
from rnd.training.collect.log import EpisodeLog
from rnd.training.heat_map import positions_of
from rnd.training.learner import checked_metrics, warm_up_normalizers
from rnd.training.networks import PolicyKind, agent_settings, build_executor, build_policy, initial_networks
from rnd.util.checkpoints import copy_to_host
from rnd.util.child import Heartbeat
from rnd.util.config.schema import Config
from rnd.util.devices import Device, explaining_out_of_memory
from rnd.util.placement import Placement, in_turn
from rnd.util.seeds import derive_seed
from rnd.util.shared import SharedArrays
from rnd.util.signals import StopFlag
from rnd.weights import flatten, weights_of


def build_agent(
    kind: PolicyKind, config: Config, spec: EnvSpec, device: Device, heartbeat: Heartbeat
) -> A2CAgent:
    """For one environment."""
    policy: Any
    policy, bonus = initial_networks(kind, config, spec, 1, device)
    executor = build_executor(kind, config, spec, device, heartbeat, Peers())
    return A2CAgent(policy, bonus, agent_settings(ActorCriticSettings, config), executor, summed=True)


class HogwildWorker(RunnerProcess):
    def __init__(
        self,
        heartbeat: Heartbeat,
        index: int,
        kind: PolicyKind,
        config: Config,
        spec: EnvSpec,
        placement: Placement,
        shared: SharedParameters,
        model: SharedModel,
        stop: StopFlag,
    ) -> None:
        self._index, self._shared, self._stop_request = index, shared, stop
        threads, envs = placement.learner_threads, range(index, index + 1)
        acts_on = Device(in_turn(placement.actor, config.run_device, index), config, threads, spec.has_image)
        self._device = Device(
            in_turn(placement.learner, config.optim_device, index), config, threads, spec.has_image
        )
        self._devices = {"learner": self._device.description, "actor": acts_on.description}

        self._agent = agent = build_agent(kind, config, spec, self._device, heartbeat)
        moments = shared.optimizer_state(index)
        agent.state.optimizer = self._optimizer = SharedOptimizer(
            agent.state.parameters, shared["weights"], moments, config.optimizer, config.optimizer_epsilon
        )
        self._statistics = WorkerStatistics(agent.state.modules)

        slot = SharedArrays(kind.slot_layout(config, spec, agent.policy.hidden_state_size, 1))
        self._rollout = as_rollout(slot)

        def build_actor() -> LocalActor:
            return kind.actor(build_policy(kind, config, spec), [slot], acts_on, config, envs)

        actor: Actor = build_actor()
        if config.target_every_steps:
            actor = _WithTarget(actor, build_actor(), shared["target"], config.rollout_steps)
        # A rollout is never abandoned, since the state to save is the one after it.
        super().__init__(heartbeat, config, spec, envs, actor, slot, model, StopFlag())

    def describe_devices(self) -> dict[str, str]:
        return self._devices

    def take_statistics(self) -> Statistics:
        return self._statistics.take_increments()

    def private_state(self) -> dict[str, Any]:
        """The buffers of this worker's own bonus, such as its counts."""
        bonus = self._agent.intrinsic.bonus
        return {} if bonus is None else copy_to_host(private_state(bonus))

    def load_networks(self, state: dict[str, Any], private: list[dict[str, Any]]) -> None:
        """Take the frozen weights from `state`, since a checkpoint may have drawn them from another seed."""
        for name, module in self._agent.state.modules.items():
            module.load_state_dict(state[name])
        if (bonus := self._agent.intrinsic.bonus) is not None and self._index < len(private):
            bonus.load_state_dict(private[self._index], strict=False)

    def warm_up(self, steps: int, number: int) -> int:
        slot = super().warm_up(steps, number)
        warm_up_normalizers(self._agent, self._rollout, steps)
        return slot

    @explaining_out_of_memory("Lower NumWorkers, or work on the CPU with --optim-device cpu")
    def work(
        self, update: int, steps: range, schedule: Schedule, statistics: Statistics, is_last: bool
    ) -> tuple[list[dict[str, float]], EpisodeLog]:
        """Play and learn until the shared counter has crossed `steps`, or, unless `is_last`, a stop.

        Returns each rollout's metrics, and their log.
        """
        self._statistics.load(statistics)
        seed = derive_seed(self._config.seed, f"worker {self._index}", update)
        generator, metrics, logs = torch.Generator().manual_seed(seed), list[dict[str, float]](), []
        self._device.seed(derive_seed(seed, "bonus"))
        while (counted := self._shared.agent_steps) < steps.stop and (
            is_last or not self._stop_request.signal_number
        ):
            self._optimizer.pull()
            self._actor.load(flatten(weights_of(self._agent.policy)))
            _, log = self.collect(counted)

            began = time.perf_counter()
            learned = self._agent.update(self._rollout, schedule, generator)
            learned = checked_metrics(learned, self._rollout.rewards.numpy(), self._config, update)
            seconds = log.seconds | {"learning": time.perf_counter() - began}
            metrics.append(learned | {f"time/{phase}_seconds": value for phase, value in seconds.items()})

            self._shared.count_steps(self._index, self._config.rollout_steps)
            now = self._shared.agent_steps - steps.start
            episodes = [episode | {"agent_steps": now} for episode in log.episodes]
            visits = [tally._replace(first_step=now) for tally in log.visits]
            if self._spec.position_keys:
                self._slots[0]["intrinsic"][:] = self._agent.intrinsic.latest
                log = log._replace(positions=positions_of(self._slots[0]))
            logs.append(log._replace(episodes=episodes, visits=visits, seconds={}))
        return metrics, EpisodeLog.join(logs)


class _WithTarget:
    """Acts by one actor, and has another, with the target network, value the states to bootstrap from."""

    group = 1

    def __init__(self, actor: Actor, critic: LocalActor, target: Tensor, last_step: int) -> None:
        self._actor, self._critic, self._target, self._last_step = actor, critic, target, last_step
        self._trained = flatten(
            torch.full(weight.shape, weight.requires_grad) for weight in weights_of(critic.network)
        )

    def load(self, weights: Tensor) -> None:
        self._actor.load(weights)
        self._critic.load(weights.cpu().masked_scatter(self._trained, self._target))

    def act(self, slot: int, steps: np.ndarray, ready: np.ndarray) -> None:
        (self._critic if steps[0] == self._last_step else self._actor).act(slot, steps, ready)

    def value_final_frames(self, slot: int, steps: np.ndarray, truncated: np.ndarray) -> None:
        self._critic.value_final_frames(slot, steps, truncated)
