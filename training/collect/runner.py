"""The runner. It owns the actor, the environments and the slot being filled."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch

from rnd.environments.contract import EnvSpec
from rnd.environments.slots import policy_views
from rnd.environments.starts import MakeStarts
from rnd.environments.vector import VectorEnvironment
from rnd.training.collect.actor import Actor, random_actions
from rnd.training.collect.buffers import SharedModel, cut_out_resets
from rnd.training.collect.collection import Collection
from rnd.training.collect.log import EpisodeLog
from rnd.training.collect.states import States
from rnd.training.coverage import hash_rows
from rnd.training.positions import tally_positions
from rnd.util.config.schema import Config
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

    It may hold only a slice of the run's environments. They play as they would among all the others.
    """

    def __init__(
        self,
        config: Config,
        spec: EnvSpec,
        environments: VectorEnvironment,
        actor: Actor,
        slots: Sequence[SharedArrays],
        model: SharedModel,
        stop: StopFlag,
    ) -> None:
        self._config, self._spec, self._environments, self._actor = config, spec, environments, actor
        self._slots, self._model, self._stop = slots, model, stop
        self._views = [policy_views(slot, spec) for slot in slots]
        # What an array has beyond a row for each step leads into the next rollout: a state, or a frame stack.
        extra_rows = {name: len(slots[0][name]) - config.rollout_steps for name in slots[0]}
        self._lead_rows = {name: rows for name, rows in extra_rows.items() if rows > 0}
        self._lead: dict[str, np.ndarray] = {}
        self._weights = torch.zeros(0)
        self._slot = 0
        self._columns = slice(environments.envs.start, environments.envs.stop)

    def set_starts(self, make: MakeStarts) -> None:
        self._environments.set_starts(make)

    def refresh_weights(self, weights: torch.Tensor | None = None) -> None:
        """Act with the shared model's weights from now on. The learner must be idle."""
        self._weights = self._model.weights.clone() if weights is None else weights
        self._actor.load(self._weights)

    def reset(self, purpose: str, only: list[int] | None = None) -> None:
        """Begin new episodes, seeded by `purpose`: everywhere, or `only` in these columns."""
        slot, arrays = self._begin()
        for name, rows in self._lead_rows.items():
            arrays[name][:rows, slice(None) if only is None else only] = 0
        self._environments.reset(slot, purpose, only)
        self._lead = {name: arrays[name][:rows].copy() for name, rows in self._lead_rows.items()}

    def play_randomly(self, length: int, number: int, on_steps: Callable[[int], Any]) -> int:
        """Fill the first `length` steps of a slot with warm-up rollout `number`, and return the slot."""
        slot, _ = self._begin()
        random = np.random.default_rng(derive_seed(self._config.seed, "warm-up actions", number))
        self._draw(slot, "actions", lambda spec, shape: random.integers(spec.actions, size=shape))
        self._draw(slot, "draws", lambda _, shape: random.random(shape, np.float32))
        for steps, ready in Collection(self._environments, slot, length):
            if steps.min() == length:
                break
            self._act_randomly(slot, steps, ready)
            on_steps(int(ready.sum()) * self._config.num_workers // len(ready))  # other ranks keep pace
        self._end(length)
        return slot

    def collect(self, update: int) -> tuple[int, EpisodeLog]:
        """Play the rollout for update number `update`, and return its slot. A stop request raises Stopped."""
        (slot, arrays), length, envs = self._begin(), self._config.rollout_steps, self._config.num_workers
        random = np.random.default_rng(derive_seed(self._config.seed, "actions", update))
        self._draw(slot, "draws", lambda _, shape: random.random(shape, np.float32))
        arrays["truncated"][-1] = False  # it is read as the step before the first
        began, columns = time.perf_counter(), np.arange(len(self._environments.envs))
        for steps, ready in (collection := Collection(self._environments, slot, length, self._actor.group)):
            self._stop.check()
            truncated = ready & arrays["truncated"][steps - 1, columns]
            if self._config.bootstrap_time_limit and truncated.any():
                self._actor.value_final_frames(slot, steps - ready, truncated)
            self._actor.act(slot, steps, ready)
        self._end(length)
        episodes = [{"agent_steps": (step + 1) * envs, **episode} for step, episode in collection.episodes]
        waiting, visits = collection.waiting_seconds, []
        seconds = {"environments": waiting, "inference": time.perf_counter() - began - waiting}
        if shape := self._spec.map_shape:
            screens = arrays["image"][-length:, :, :, : self._config.image_height]  # without a Closeup
            visits = tally_positions(shape, arrays["positions"], screens, arrays["ages"][1:] == 0, envs)
        states = [_hash_states(view, spec, length) for view, spec, _ in self._views[slot]]
        return slot, EpisodeLog(episodes, visits, seconds, np.concatenate(states))

    def state_dict(self) -> dict[str, Any]:
        """All that the next rollout depends on."""
        return {
            "environments": self._environments.snapshot(),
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
        causes = self._environments.restore(snapshots[self._columns])
        lead = state["lead"].items()  # a branch may have another back end, and other arrays
        self._lead = {name: rows.numpy()[:, self._columns] for name, rows in lead if name in self._lead_rows}
        if causes:
            self.reset(f"episodes after update {update}", list(causes))
        return next(iter(causes.values()), None)

    def _draw(self, slot: int, name: str, draw: Callable[[EnvSpec, tuple[int, ...]], np.ndarray]) -> None:
        """Draw an array for all the run's environments, one policy after the other, and keep our columns."""
        config, envs = self._config, self._environments.envs
        for view, spec, agents in self._views[slot]:
            drawn = draw(spec, (config.rollout_steps, config.num_workers * agents, *spec.action_shape))
            view[name][:] = drawn[:, envs.start * agents : envs.stop * agents]

    def _act_randomly(self, slot: int, steps: np.ndarray, ready: np.ndarray) -> None:
        """The slot holds random indices as its actions. Where not every index is one, choose by its draws."""
        for view, spec, agents in self._views[slot]:
            if spec.masked or spec.action_shape:
                states = States(view, range(len(steps) * agents), steps.repeat(agents), ready.repeat(agents))
                vectors = states.newest_frames()["vector"][:, 0] if spec.masked else None
                states.write("actions", random_actions(spec, states.read("draws"), vectors))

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
        if self._spec.spends_steps_on_resets:
            cut_out_resets(arrays, steps)
        self._slot = (self._slot + 1) % len(self._slots)


def _hash_states(slot: SharedArrays, spec: EnvSpec, length: int) -> np.ndarray:
    hashes = hash_rows(
        slot[name][-length - 1 : -1].reshape(-1, *shape) for name, shape in spec.shapes.items()
    )
    return hashes[slot["present"][:-1].ravel()] if "present" in slot else hashes


def join_states(states: list[dict[str, Any]]) -> dict[str, Any]:
    """The states of runners with neighboring slices, as that of one runner with them all."""
    first = states[0]
    return first | {
        "environments": [snapshot for state in states for snapshot in state["environments"]],
        "lead": {name: torch.cat([state["lead"][name] for state in states], dim=1) for name in first["lead"]},
    }
