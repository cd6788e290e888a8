"""The Run: what an algorithm's loop is given, to record its updates and to save its state.

Under torchrun every rank has one and makes the same calls, and the leading rank's writes for all.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rnd.agents.train_state import Schedule
from rnd.environments.contract import EnvSpec
from rnd.training.collect.log import EpisodeLog
from rnd.training.networks import PolicyKind
from rnd.training.runs.display import Display
from rnd.training.runs.files import RunFiles, load_newest
from rnd.training.runs.init_from import load_initial_weights
from rnd.training.runs.inputs import describe_input
from rnd.training.runs.progress import Progress
from rnd.util.checkpoints import Checkpoint, CheckpointFolder
from rnd.util.config.schema import Config
from rnd.util.console import say
from rnd.util.jsonl import Line
from rnd.util.machine import release_freed_memory
from rnd.util.placement import Placement
from rnd.util.ranks import Ranks
from rnd.util.signals import StopFlag

# Gives a loop's state, and may write more to the path, if any. All ranks call it; the leader's result counts.
GetState = Callable[[Path | None], dict[str, Any]]


class Run:
    """Making one is the ordinary resume: it loads the newest checkpoint and cuts the logs back to it."""

    def __init__(
        self,
        config: Config,
        spec: EnvSpec,
        placement: Placement,
        folder: Path,
        stop: StopFlag,
        ranks: Ranks,
        on_update: Callable[[Line], object],
    ) -> None:
        self.config, self.spec, self.placement, self.folder = config, spec, placement, folder
        self.stop, self.ranks, self._on_update = stop, ranks, on_update
        with ranks.together():
            saved = load_newest(folder) if ranks.leads else None
            self._files = RunFiles(config, spec, placement, folder, saved) if ranks.leads else None
        self.progress = ranks.follow(Progress(**saved["progress"]) if saved else Progress())
        self.status = self.progress.status()
        self.saved_state = ranks.follow(saved["state"] if saved else None)
        self.inputs: dict[str, dict[str, str]] = saved["inputs"] if saved else {}  # see runs/inputs.py
        self.constants: dict[str, Any] = {}  # each checkpoint's `state` has them beside the loop's
        self.saved_update = self.progress.update if self.saved_state else None
        self.last_update = config.last_update(self.progress.update, self.progress.agent_steps)
        self._began = self.progress.update, self.progress.agent_steps
        self._recorded_at = self._saved_at = time.monotonic()
        self._saving_seconds = 0.0

    @property
    def replay_file(self) -> Path:
        return CheckpointFolder(self.folder).replay_file(self.progress.update)

    def steps_after(self, update: int) -> int:
        """The agent steps that are due when `update` ends."""
        first_update, first_steps = self._began
        return first_steps + (update - first_update) * self.config.steps_per_update

    def schedule(self, update: int, held: int = 0) -> Schedule:
        """It keeps its first values for `held` updates, and runs over the rest."""
        config, spent = self.config, max(0, update - 1 - held) / max(1, self.last_update - held)
        first, final = config.ext_reward_discount, config.final_discount
        return Schedule(
            config.learning_rate * (1 - spent if config.decay_learning_rate else 1),
            config.int_coeff * (max(0, 1 - spent / config.int_coeff_fade) if config.int_coeff_fade else 1),
            spent,
            None if final is None else first + (final - first) * min(1, 2 * spent),
        )

    def take_saved_state(self) -> dict[str, Any] | None:
        """What the loop gave to `save`, or None for a new run. It is handed over once, to free it."""
        state, self.saved_state = self.saved_state, None
        return state

    def take_initial_weights(self, kind: PolicyKind) -> dict[str, Any]:
        """For a new run, the state of each module that InitFrom gives."""
        with self.ranks.together():
            weights: dict[str, Any] = {}
            if self.config.init_from and self.ranks.leads:
                weights, _, _, checkpoint_id = load_initial_weights(kind, self.config, self.spec)
                self.inputs["init_from"] = describe_input(self.config.init_from, checkpoint_id)
        return self.ranks.follow(weights)

    @contextmanager
    def training(self, title: str = "training") -> Iterator[None]:
        """The block in which the clock runs and the progress is shown."""
        self._recorded_at = self._saved_at = time.monotonic()
        budget = self.steps_after(self.last_update)
        with Display(title, self.progress.agent_steps, budget) as self._display:
            yield

    def record(self, steps: int, metrics: dict[str, float], log: EpisodeLog, remark: str = "") -> None:
        """Count and log one update, of `steps` agent steps over all ranks.

        The progress bar shows `remark` after the episodes' score, if there is a policy.
        """
        log = EpisodeLog.join(self.ranks.gather(log))
        progress, before, now = self.progress, self.progress.agent_steps, time.monotonic()
        seconds, self._recorded_at = now - self._recorded_at, now
        episodes = [
            episode | {"agent_steps": before + episode["agent_steps"]} for episode in log.scored_episodes()
        ]
        progress.add_update(steps, seconds, episodes)
        self.status = ", ".join(filter(None, [progress.status() * self.config.uses("frame_stack"), remark]))
        if self._files is None:
            return
        counts = {
            "update": progress.update,
            "agent_steps": progress.agent_steps,
            "frames": progress.agent_steps * self.spec.frames_per_step,
        }
        times = {
            "time/saving_seconds": self._saving_seconds,
            "time/elapsed_seconds": progress.elapsed_seconds,
            "time/steps_per_second": steps / seconds,
        }
        self._saving_seconds = 0.0
        seen = progress.episode_metrics() | self._files.count(log, before)
        self._files.logs.write(line := counts | seen | metrics | log.mean_measures() | times, episodes)
        self._on_update(line)
        self._display.advance(steps, self.status)

    def freeze(self, state: GetState, replay_file: Path | None = None) -> Checkpoint | None:
        """The newest update as a checkpoint, not yet written. Only the leading rank gets it."""
        whole = state(replay_file) | self.constants
        return self._files.checkpoint(self.progress, whole) | {"inputs": self.inputs} if self._files else None

    def record_evaluation(self, frozen: Checkpoint, summary: dict[str, Any]) -> None:
        """Log how a frozen checkpoint played, and keep it if none played better."""
        assert self._files is not None
        when = {name: frozen["progress"][name] for name in ("update", "agent_steps")}
        self._files.keep_if_best(frozen | {"evaluation": summary["mean"]})
        self._files.logs.write_evaluation(when | summary)
        say(f"evaluation: score {summary['mean']:,.5g} after {when['agent_steps']:,} steps")

    def save_is_due(self) -> bool:
        return self.ranks.follow(time.monotonic() - self._saved_at >= self.config.checkpoint_seconds)

    def save(self, state: GetState) -> None:
        """Commit the newest update, unless it is saved already."""
        if self.saved_update == self.progress.update:
            return
        began = time.monotonic()
        with self.ranks.together():
            if (checkpoint := self.freeze(state, self.replay_file)) and self._files:
                self._files.commit(checkpoint)
        del checkpoint
        release_freed_memory()
        self.saved_update, self._saved_at = self.progress.update, time.monotonic()
        self._saving_seconds += self._saved_at - began
