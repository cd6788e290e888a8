"""A worker of A3C. It owns one environment and a copy of the networks, and changes the shared weights."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from environments.contract import EnvSpec
from rnd.agents.a2c import A2CAgent
from rnd.agents.core import Schedule
from rnd.agents.hogwild import SharedOptimiser, Statistics, WorkerStatistics
from rnd.agents.streams import ActorCriticSettings
from rnd.peers import Peers
from rnd.weights import flatten, unflatten, weights_of
from training.actor import Actor
from training.actor_critic.actor import ACTING
from training.actor_critic.commons import Commons
from training.buffers import SharedModel, as_rollout
from training.learner import check_finite
from training.networks import build_core, build_engine
from training.remote_runners import local_runner
from training.runs.run import Played
from util.child import Children
from util.config import Config
from util.devices import Device, explaining_out_of_memory
from util.placement import Placement, in_turn
from util.seeds import derive_seed
from util.shared import SharedArrays
from util.signals import StopFlag


class HogwildWorker:
    def __init__(
        self,
        pulse: Callable[[], None],
        index: int,
        config: Config,
        spec: EnvSpec,
        placement: Placement,
        commons: Commons,
        model: SharedModel,
        stop: StopFlag,
    ) -> None:
        self._index, self._config, self._commons, self._stop = index, config, commons, stop
        threads, envs = placement.learner_threads, range(index, index + 1)
        acts_on = Device(in_turn(placement.actor, config.run_device, index), config, threads)
        device = Device(in_turn(placement.learner, config.optim_device, index), config, threads)
        self._devices = {"learner": device.description, "actor": acts_on.description}

        self._core = core = build_core(
            ACTING, config, spec, build_engine(config, spec, device, pulse, Peers())
        )
        state = commons.optimiser_state(index)
        core.optimiser = self._optimiser = SharedOptimiser(
            core.parameters, commons["weights"], state, config.optimizer, config.optimizer_epsilon
        )
        self._agent = A2CAgent(core, config.section(ActorCriticSettings), summed=True)
        self.statistics = WorkerStatistics(core.modules)

        slot = SharedArrays(ACTING.layout(config, spec, core.policy.memory_size, 1))
        self._rollout = as_rollout(slot)
        self._actor = ACTING.actor(ACTING.build_policy(config, spec), [slot], acts_on, config, envs)
        if config.target_every_steps:
            critic = ACTING.actor(ACTING.build_policy(config, spec), [slot], acts_on, config, envs)
            self._actor = _WithTarget(self._actor, critic, commons["target"], config.rollout_steps)
        self._children = Children(in_process=True, hang_seconds=config.hang_seconds, pulse=pulse)
        # A rollout is never abandoned, since the state to save is the one after it.
        self.runner = local_runner(self._children, config, spec, envs, self._actor, slot, model, StopFlag())

    def describe_devices(self) -> dict[str, str]:
        return self._devices

    def load_frozen_weights(self, weights: Tensor) -> None:
        """The bonus's target, which a checkpoint may have drawn from another seed."""
        unflatten(weights, self._core.frozen_parameters)

    def play_randomly(self, steps: int, number: int) -> int:
        slot = self.runner.play_randomly(steps, number, lambda: None)
        self._core.warm_up(self._rollout, steps)
        return slot

    @explaining_out_of_memory("Lower NumWorkers, or work on the CPU with --optim-device cpu")
    def work(
        self, update: int, steps: range, schedule: Schedule, statistics: Statistics, is_last: bool
    ) -> dict[str, Any]:
        """Play and learn until the shared counter has crossed `steps`, or, unless `is_last`, a stop."""
        self.statistics.load(statistics)
        seed = derive_seed(self._config.seed, f"worker {self._index}", update)
        generator, metrics, played = torch.Generator().manual_seed(seed), list[dict[str, float]](), []
        while (counted := self._commons.agent_steps) < steps.stop and (
            is_last or not self._stop.signal_number
        ):
            self._optimiser.pull()
            self._actor.load(flatten(weights_of(self._core.policy)))
            _, (episodes, rooms), seconds = self.runner.collect(counted)

            began = time.perf_counter()
            metrics.append(self._agent.update(self._rollout, schedule, generator))
            check_finite(metrics[-1], update)
            seconds["learning"] = time.perf_counter() - began
            metrics[-1] |= {f"time/{phase}_seconds": value for phase, value in seconds.items()}

            self._commons.count_steps(self._index, self._config.rollout_steps)
            now = self._commons.agent_steps - steps.start
            episodes = [each | {"agent_steps": now} for each in episodes]
            played.append(Played(episodes, [each._replace(first_step=now) for each in rooms]))
        return {"metrics": metrics, "played": Played.join(played).as_builtins()}

    def close(self) -> None:
        self._children.close()


class _WithTarget:
    """Acts by one actor, and has another, with the target's weights, value the states to bootstrap from."""

    def __init__(self, actor: Actor, critic: Actor, target: Tensor, last_step: int) -> None:
        self._actor, self._critic, self._target, self._last_step = actor, critic, target, last_step

    def load(self, weights: Tensor) -> None:
        self._actor.load(weights)
        statistics = weights[len(self._target) :]
        self._critic.load(torch.cat([self._target.to(weights.device), statistics]))

    def act(self, slot: int, step: int) -> None:
        (self._critic if step == self._last_step else self._actor).act(slot, step)

    def value_final_frames(self, slot: int, step: int) -> None:
        self._critic.value_final_frames(slot, step)
