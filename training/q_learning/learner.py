"""The learner of DQN and R2D2. Each update adds a rollout to the replay, and takes the gradient steps due.

Playing and learning wait for each other at every update, which holds them to SamplesPerInsert.
"""

import time
from pathlib import Path
from typing import Any

import torch

from rnd.agents.core import Schedule
from rnd.agents.exploration import Exploration, ExplorationSettings
from rnd.agents.q_agent import STEP_METRICS, QAgent, QSettings
from rnd.rollout import Batch
from training.buffers import as_tensors
from training.learner import Learner
from training.replay.geometry import Geometry
from training.replay.server import ReplayServer
from training.replay.store import ReplaySettings
from util.child import Children
from util.console import note
from util.shared import SharedArrays


class DQNLearner(Learner):
    replay_apart = False  # whether the replay has a process of its own

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        config = self._config
        self._agent = QAgent(self.core, config.section(QSettings))
        self._exploration = Exploration(config.section(ExplorationSettings))
        steps_per_gradient = config.sequence_period * config.batch_size / config.samples_per_insert
        self._target_interval = config.target_every_steps and max(
            1, round(config.target_every_steps / steps_per_gradient)
        )
        self._counts = {"gradient_steps": 0, "samples_owed": 0.0}
        self._can_learn, self._waiting_seconds = False, 0.0

        geometry = Geometry.of(config, self._spec, self.core.policy.memory_size)
        self._batches = [SharedArrays(geometry.batch_layout(config.batch_size)) for _ in range(2)]
        self._children = Children(
            config.in_process or not self.replay_apart, config.hang_seconds, self._pulse
        )
        shared = (geometry, config.section(ReplaySettings), self._slots, self._batches)
        self._replay = self._children.start("replay", ReplayServer, *shared)
        self._replay.reply()

    def _learn(self, slot: int, schedule: Schedule, generator: torch.Generator) -> dict[str, float]:
        config, arrays, due = self._config, self._slots[slot], self._take_steps_due()
        importance = config.importance_start + schedule.spent * (
            config.importance_end - config.importance_start
        )
        weights = [config.ext_coeff, schedule.int_coeff * self.core.streams_in_use[1]]
        self.core.policy.stream_weights.copy_(torch.tensor(weights))

        def ask_replay(step: int) -> None:
            """What it does while gradient step `step` runs: it tends the batch that is not in use."""
            other = (step + 1) % 2
            if wanted := step + 1 < due:
                torch.from_numpy(self._batches[other]["draws"]).uniform_(generator=generator)
            jobs = (other if step > 0 else None, slot if step == 0 else None, other if wanted else None)
            self._replay.request("serve", *jobs, importance)

        ask_replay(-1)
        errors, metrics = self._agent.take_in(self._rollouts[slot], torch.from_numpy(arrays["taken"]))
        arrays["errors"][:] = errors
        self._await_replay()
        totals = torch.zeros(len(STEP_METRICS))
        for step in range(due + 1):
            ask_replay(step)
            if step < due:
                totals += self._descend(self._batches[step % 2], schedule.learning_rate, generator)
            self._await_replay()
        if due:
            metrics |= zip(STEP_METRICS, (totals / due).tolist(), strict=True)
        if self.core.policy.sigma_head is None:
            metrics.pop("loss/sigma", None)
        return self.core.without_unused(metrics) | self._explore(arrays) | self._describe_replay()

    def _take_steps_due(self) -> int:
        """What does not add up to a whole gradient step is carried over, so that none is ever skipped."""
        config = self._config
        if not self._can_learn:
            return 0
        samples = config.steps_per_update * config.samples_per_insert / config.sequence_period
        due, self._counts["samples_owed"] = divmod(self._counts["samples_owed"] + samples, config.batch_size)
        return int(due)

    def _descend(self, batch: SharedArrays, learning_rate: float, generator: torch.Generator) -> torch.Tensor:
        metrics, errors = self._agent.learn(as_tensors(Batch, batch), learning_rate, generator)
        batch["errors"][:] = errors.nan_to_num(1.0, 1.0)  # the metrics report it; the replay could not draw
        self._counts["gradient_steps"] += 1
        if self._target_interval and self._counts["gradient_steps"] % self._target_interval == 0:
            self._agent.refresh_target()
        return metrics

    def _await_replay(self) -> None:
        began = time.perf_counter()
        self._replay.reply()
        self._waiting_seconds += time.perf_counter() - began

    def _explore(self, slot: SharedArrays) -> dict[str, float]:
        """Set how the next rollouts explore."""
        exploration, non_greedy = self._exploration, slot["non_greedy"]
        exploration.count(non_greedy.size, int(non_greedy.sum()))
        self.core.policy.exploration.copy_(torch.tensor([exploration.epsilon, exploration.sigma_coeff]))
        metrics = {
            "explore/non_greedy_fraction": float(non_greedy.mean()),
            "explore/epsilon": exploration.epsilon,
        }
        if self.core.policy.sigma_head is not None:
            metrics["explore/sigma_coeff"] = exploration.sigma_coeff
        return metrics

    def _describe_replay(self) -> dict[str, float]:
        size, has_items, seconds = self._replay.call("describe")
        self._can_learn = has_items and size >= self._config.replay_start_steps
        waiting, self._waiting_seconds = self._waiting_seconds, 0.0
        return {
            "replay/size": size,
            "gradient_steps": self._counts["gradient_steps"],
            "time/replay_seconds": seconds,
            "time/replay_waiting_seconds": waiting,
        }

    def state_dict(self, bulk: Path | None) -> dict[str, Any]:
        token = self._replay.call("save", bulk) if bulk and self._config.save_replay else None
        own = {"exploration": self._exploration.state_dict(), "counts": dict(self._counts), "replay": token}
        return super().state_dict(bulk) | own

    def load_state_dict(self, state: dict[str, Any], bulk: Path) -> None:
        super().load_state_dict(state, bulk)
        self._exploration.load_state_dict(state["exploration"])
        self._counts = dict(state["counts"])
        cause = "the checkpoint came without its replay (SaveReplay)"
        if state["replay"]:
            cause = self._replay.call("load", bulk, state["replay"])
        if cause and self._exploration.agent_steps:
            steps = self._config.replay_start_steps
            note(f"{cause}, so the run plays {steps:,} steps to refill it before it learns")
        self._describe_replay()

    def close(self) -> None:
        self._children.close()


class R2D2Learner(DQNLearner):
    replay_apart = True
