"""DQN and R2D2 as the learner drives them: each update adds a rollout to the replay buffer, and learns.

Playing and learning wait for each other at every update, which holds them to SamplesPerInsert.
"""

import time
from concurrent.futures import Future
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from rnd.agents.exploration import Exploration, ExplorationSettings
from rnd.agents.q_learning import QAgent, QSettings
from rnd.agents.train_state import Schedule
from rnd.networks.q_network import QValues
from rnd.rollout import Batch
from rnd.training.algorithms.replay.geometry import Geometry
from rnd.training.algorithms.replay.server import ReplayServer
from rnd.training.algorithms.replay.store import ReplaySettings
from rnd.training.collect.buffers import as_tensors, played_rollout
from rnd.training.learner import AgentContext, score_only_played_steps, warm_up_normalizers
from rnd.training.networks import agent_settings
from rnd.util.child import Children
from rnd.util.console import note
from rnd.util.shared import SharedArrays


class ReplayAgent:
    """With `replay_apart`, the replay buffer has a process of its own."""

    interruptible = False

    def __init__(self, context: AgentContext, replay_apart: bool = False) -> None:
        config, spec, policy, bonus, executor, slots, heartbeat = context
        self._config, self._slots = config, slots
        self._agent = QAgent(policy, bonus, agent_settings(QSettings, config), executor)
        self.state, self.intrinsic, self.cloning = (
            self._agent.state,
            self._agent.intrinsic,
            self._agent.cloning,
        )
        score_only_played_steps(self.intrinsic, context)
        self._exploration = Exploration(config.section(ExplorationSettings))
        steps_per_gradient = config.sequence_period * config.batch_size / config.samples_per_insert
        self._target_interval = config.target_every_steps and max(
            1, round(config.target_every_steps / steps_per_gradient)
        )
        self._counts = {"gradient_steps": 0, "samples_owed": 0.0}
        self._can_learn, self._waiting_seconds = False, 0.0
        samples = config.batch_size * config.sequence_steps
        self._overlaps_passes = not policy.hidden_state_size and executor.leaves_threads_idle(samples)
        self._next_targets: Future[QValues] | None = None

        stores_intrinsic = bonus is not None and not bonus.stateless_rewards
        geometry = Geometry.of(config, spec, policy.hidden_state_size, stores_intrinsic)
        self._batches = [SharedArrays(geometry.batch_layout(config.batch_size)) for _ in range(2)]
        self._children = Children(config.in_process or not replay_apart, config.hang_seconds, heartbeat)
        settings = config.section(ReplaySettings)
        self._replay = self._children.start("replay", ReplayServer, geometry, settings, slots, self._batches)
        self._replay.reply()

    def warm_up(self, slot: int, steps: int) -> None:
        warm_up_normalizers(self._agent, played_rollout(self._slots[slot]), steps)

    def update(self, slot: int, schedule: Schedule, generator: torch.Generator) -> dict[str, float]:
        config, arrays, due = self._config, self._slots[slot], self._take_steps_due()
        importance = config.importance_start + schedule.spent * (
            config.importance_end - config.importance_start
        )
        weights = [config.ext_coeff, schedule.applied_to(self._agent.settings).int_coeff]
        self._agent.policy.stream_weights.copy_(torch.tensor(weights))

        def ask_replay(step: int) -> None:
            """What it does while gradient step `step` runs: it tends the batch that is not in use."""
            other = (step + 1) % 2
            if wanted := step + 1 < due:
                torch.from_numpy(self._batches[other]["draws"]).uniform_(generator=generator)
            jobs = (other if step > 0 else None, slot if step == 0 else None, other if wanted else None)
            self._replay.request(ReplayServer.serve, *jobs, importance)

        ask_replay(-1)
        errors, intrinsic = self._agent.observe(
            played_rollout(arrays), torch.from_numpy(arrays["taken"]), schedule
        )
        arrays["errors"][:], arrays["intrinsic"][:] = errors, intrinsic.raw
        self._await_replay()
        steps = []
        for step in range(due + 1):
            ask_replay(step)
            if step < due:
                steps.append(self._gradient_step(step, step + 1 == due, schedule, generator))
            else:
                self._await_replay()
        names = dict.fromkeys(name for metrics in steps for name in metrics)
        means = {name: fmean(metrics[name] for metrics in steps if name in metrics) for name in names}
        return intrinsic.metrics | means | self._explore(arrays) | self._describe_replay()

    def _take_steps_due(self) -> int:
        """What does not add up to a whole gradient step is carried over, so that none is ever skipped."""
        config = self._config
        if not self._can_learn:
            return 0
        samples = config.steps_per_update * config.samples_per_insert / config.sequence_period
        due, self._counts["samples_owed"] = divmod(self._counts["samples_owed"] + samples, config.batch_size)
        return int(due)

    def _gradient_step(
        self, step: int, is_last: bool, schedule: Schedule, generator: torch.Generator
    ) -> dict[str, float]:
        """Learn from one batch, and await the replay buffer's work on the other."""
        agent, arrays = self._agent, self._batches[step % 2]
        batch, submit = as_tensors(Batch, arrays), agent.executor.submit
        self._counts["gradient_steps"] += 1
        updates_target = self._target_interval and self._counts["gradient_steps"] % self._target_interval == 0
        if self._overlaps_passes:
            # The greedy actions run beside the forward pass, and the next targets beside the rest.
            greedy = submit(agent.look_ahead, agent.policy, batch)
            targets = self._next_targets or submit(agent.look_ahead, agent.target, batch)
            learning = submit(agent.learn, batch, schedule, generator, (greedy, targets))
            self._next_targets = None
            self._await_replay()
            if self._target_interval and not updates_target and not is_last:
                upcoming = as_tensors(Batch, self._batches[1 - step % 2])
                self._next_targets = submit(agent.look_ahead, agent.target, upcoming)
            metrics, errors = learning.result()
        else:
            metrics, errors = agent.learn(batch, schedule, generator)
            self._await_replay()
        arrays["errors"][:] = errors.nan_to_num(1.0, 1.0)  # the metrics report it; the replay could not draw
        if updates_target:
            agent.update_target()
        return metrics

    def _await_replay(self) -> None:
        began = time.perf_counter()
        self._replay.reply()
        self._waiting_seconds += time.perf_counter() - began

    def _explore(self, slot: SharedArrays) -> dict[str, float]:
        """Set how the next rollouts explore."""
        exploration, non_greedy = self._exploration, slot["non_greedy"]
        exploration.count(non_greedy.size, int(non_greedy.sum()))
        self._agent.policy.exploration.copy_(torch.tensor([exploration.epsilon, exploration.sigma_coeff]))
        metrics = {
            "explore/non_greedy_fraction": float(non_greedy.mean()),
            "explore/epsilon": exploration.epsilon,
        }
        if self._agent.policy.sigma_head is not None:
            metrics["explore/sigma_coeff"] = exploration.sigma_coeff
        return metrics

    def _describe_replay(self) -> dict[str, float]:
        size, has_items, seconds = self._replay.call(ReplayServer.describe)
        self._can_learn = has_items and size >= self._config.replay_start_steps
        waiting, self._waiting_seconds = self._waiting_seconds, 0.0
        return {
            "replay/size": size,
            "gradient_steps": self._counts["gradient_steps"],
            "time/replay_seconds": seconds,
            "time/replay_waiting_seconds": waiting,
        }

    def state_dict(self, replay_file: Path | None) -> dict[str, Any]:
        token = (
            self._replay.call(ReplayServer.save, replay_file)
            if replay_file and self._config.save_replay
            else None
        )
        return {"exploration": self._exploration.state_dict(), "counts": dict(self._counts), "replay": token}

    def load_state_dict(self, state: dict[str, Any], replay_file: Path) -> None:
        self._exploration.load_state_dict(state["exploration"])
        self._counts = dict(state["counts"])
        cause: str | None = "the checkpoint came without its replay buffer (SaveReplay)"
        if state["replay"]:
            cause = self._replay.call(ReplayServer.load, replay_file, state["replay"])
        if cause and self._exploration.agent_steps:
            steps = self._config.replay_start_steps
            note(f"{cause}, so the run plays {steps:,} steps to refill it before it learns")
        self._describe_replay()

    def close(self) -> None:
        self._children.close()
