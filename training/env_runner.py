"""The runner. It lives in the main process, and owns the actor, the workers and the slot being filled."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch

from rnd.environments.contract import EnvSpec
from rnd.environments.worker import Worker
from rnd.training.actor import Actor
from rnd.training.algorithm import Algorithm
from rnd.training.buffers import SharedModel
from rnd.training.collection import Collection
from rnd.training.networks import random_actions
from rnd.training.pool import WorkerPool
from rnd.training.runs.display import Display
from rnd.training.runs.room_map import tally_rooms
from rnd.training.runs.run import EpisodeLog
from rnd.training.states import States
from rnd.util.config.schema import Config
from rnd.util.console import is_quiet, note, warn
from rnd.util.seeds import derive_seed
from rnd.util.shared import SharedArrays
from rnd.util.signals import StopFlag


class Runner(Protocol):
    """What the loops need of one runner or of a group of them. ParallelEnvironmentRunner explains it."""

    def refresh_weights(self) -> None: ...

    def reset(self, purpose: str) -> None: ...

    def play_randomly(self, length: int, number: int, on_steps: Callable[[int], Any]) -> int: ...

    def collect(self, update: int) -> tuple[int, EpisodeLog]: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], update: int) -> str | None: ...


class ParallelEnvironmentRunner:
    """Fills the slots in turn. Each rollout begins with the last states of the one before.

    Its pool may hold only a slice of the run's environments. They play as they would among all the others.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        config: Config,
        spec: EnvSpec,
        pool: WorkerPool,
        actor: Actor,
        slots: Sequence[SharedArrays],
        model: SharedModel,
        stop: StopFlag,
    ) -> None:
        self._config, self._spec, self._pool, self._actor = config, spec, pool, actor
        self._slots, self._model, self._stop = slots, model, stop
        # The rows that lead into a rollout: its first state, and the frames stacked under it.
        self._lead_rows = dict.fromkeys(["ages", *algorithm.actor.carried], 1) | dict.fromkeys(
            spec.shapes, config.frame_stack
        )
        self._lead: dict[str, np.ndarray] = {}
        self._weights = torch.zeros(0)
        self._slot = 0
        self._columns = slice(pool.envs.start, pool.envs.stop)
        self._all_actions = (config.rollout_steps, config.num_workers, *spec.action_shape)

    def refresh_weights(self, weights: torch.Tensor | None = None) -> None:
        """Act with the shared model's weights from now on. The learner must be idle."""
        self._weights = self._model.weights.clone() if weights is None else weights
        self._actor.load(self._weights)

    def reset(self, purpose: str, only: list[int] | None = None) -> None:
        """Begin new episodes, seeded by `purpose`: everywhere, or `only` in these columns."""
        slot, arrays = self._begin()
        for name, rows in self._lead_rows.items():
            arrays[name][:rows, slice(None) if only is None else only] = 0
        self._pool.call(Worker.reset, slot, purpose, only)
        self._lead = {name: arrays[name][:rows].copy() for name, rows in self._lead_rows.items()}

    def play_randomly(self, length: int, number: int, on_steps: Callable[[int], Any]) -> int:
        """Fill the first `length` steps of a slot with warm-up rollout `number`, and return the slot."""
        slot, _ = self._begin()
        random = np.random.default_rng(derive_seed(self._config.seed, "warm-up actions", number))
        self._draw_indices(slot, random)
        self._draw(slot, random)
        for steps, ready in Collection(self._pool, slot, length):
            if steps.min() == length:
                break
            self._act_randomly(slot, steps, ready)
            on_steps(int(ready.sum()) * self._config.num_workers // len(ready))  # other ranks keep pace
        self._end(length)
        return slot

    def collect(self, update: int) -> tuple[int, EpisodeLog]:
        """Play the rollout for update number `update`, and return its slot. A stop request raises Stopped."""
        (slot, arrays), (length, envs) = self._begin(), self._all_actions[:2]
        self._draw(slot, np.random.default_rng(derive_seed(self._config.seed, "actions", update)))
        arrays["truncated"][-1] = False  # it is read as the step before the first
        began, columns = time.perf_counter(), np.arange(len(self._pool.envs))
        for steps, ready in (collection := Collection(self._pool, slot, length, self._actor.group)):
            self._stop.check()
            truncated = ready & arrays["truncated"][steps - 1, columns]
            if self._config.bootstrap_time_limit and truncated.any():
                self._actor.value_final_frames(slot, steps - ready, truncated)
            self._actor.act(slot, steps, ready)
        self._end(length)
        episodes = [{"agent_steps": (step + 1) * envs, **episode} for step, episode in collection.episodes]
        waiting, rooms = collection.waiting_seconds, []
        seconds = {"environments": waiting, "inference": time.perf_counter() - began - waiting}
        if self._spec.has_positions:
            rooms = tally_rooms(arrays["places"], arrays["image"][-length:], arrays["ages"][1:] == 0, envs)
        return slot, EpisodeLog(episodes, rooms, seconds)

    def state_dict(self) -> dict[str, Any]:
        """All that the next rollout depends on."""
        return {
            "environments": self._pool.state_dict(),
            "lead": {name: torch.from_numpy(rows) for name, rows in self._lead.items()},
            # At lag 0 the learner's weights are the actor's.
            "weights": self._weights if self._config.policy_lag else None,
        }

    def load_state_dict(self, state: dict[str, Any], update: int) -> str | None:
        """Continue after `update`. `state` is of all the run's environments.

        Where that cannot be done exactly, it begins new episodes and returns the cause.
        """
        self.refresh_weights(state["weights"] if self._config.policy_lag else None)
        if len(snapshots := state["environments"]) != self._config.num_workers:
            self.reset(f"episodes after update {update}")
            return "NumWorkers changed"
        causes = self._pool.load_state_dict(snapshots[self._columns])
        self._lead = {name: state["lead"][name].numpy()[:, self._columns] for name in self._lead_rows}
        if causes:
            self.reset(f"episodes after update {update}", list(causes))
        return next(iter(causes.values()), None)

    def _draw(self, slot: int, random: np.random.Generator) -> None:
        self._slots[slot]["draws"][:] = random.random(self._all_actions, np.float32)[:, self._columns]

    def _draw_indices(self, slot: int, random: np.random.Generator) -> None:
        indices = random.integers(self._spec.actions, size=self._all_actions)
        self._slots[slot]["actions"][:] = indices[:, self._columns]

    def _act_randomly(self, slot: int, steps: np.ndarray, ready: np.ndarray) -> None:
        act_randomly(self._spec, self._slots[slot], steps, ready)

    def _begin(self) -> tuple[int, SharedArrays]:
        arrays = self._slots[self._slot]
        for name, rows in self._lead.items():
            arrays[name][: len(rows)] = rows
        return self._slot, arrays

    def _end(self, steps: int) -> None:
        arrays = self._slots[self._slot]
        self._lead = {
            name: arrays[name][steps : steps + rows].copy() for name, rows in self._lead_rows.items()
        }
        self._slot = (self._slot + 1) % len(self._slots)


def act_randomly(spec: EnvSpec, slot: SharedArrays, steps: np.ndarray, ready: np.ndarray) -> None:
    """The slot holds random indices as its actions. Where not every index is one, choose by its draws."""
    if spec.masked or spec.action_shape:
        states = States(slot, range(len(steps)), steps, ready)
        vectors = states.newest_frames()["vector"][:, 0] if spec.masked else None
        states.write("actions", random_actions(spec, states.read("draws"), vectors))


def join_states(states: list[dict[str, Any]]) -> dict[str, Any]:
    """The states of runners with neighboring slices, as that of one runner with them all."""
    first = states[0]
    return first | {
        "environments": [snapshot for state in states for snapshot in state["environments"]],
        "lead": {name: torch.cat([state["lead"][name] for state in states], dim=1) for name in first["lead"]},
    }


def resume(runner: Runner, state: dict[str, Any], update: int) -> None:
    if cause := runner.load_state_dict(state, update):
        tell = warn if is_quiet() else note  # it may concern this rank alone
        tell(f"{cause}, so episodes in progress restart and this resume is not exact")


def warm_up(config: Config, spec: EnvSpec, runner: Runner, learn: Callable[[int, int], object]) -> None:
    """Show the normalizers some random play, if there are any. `learn` takes a slot and its filled steps."""
    learns_images = config.normalize_images or config.encoder == "foreground"
    has_normalizers = config.bonus != "none" or learns_images or "vector" in spec.shapes
    if not config.num_init_steps or not has_normalizers:
        return
    runner.reset("warm-up")
    with Display("warm-up", 0, config.num_init_steps * config.num_workers) as display:
        for number, done in enumerate(range(0, config.num_init_steps, config.rollout_steps)):
            steps = min(config.rollout_steps, config.num_init_steps - done)
            learn(runner.play_randomly(steps, number, display.advance), steps)
