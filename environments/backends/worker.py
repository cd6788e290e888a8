"""The environment worker. It owns a block of the environments, and their columns of the rollout slots."""

import copy
import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np

from rnd.environments import generators
from rnd.environments.atari_ids import find_rom
from rnd.environments.contract import EnvSettings, Position
from rnd.environments.episodes import MEASURES, Episode, add_step, finish, new_episode
from rnd.environments.factory import blaming, close_or_warn, make_environment, prepare_process
from rnd.environments.recording import Shot, take_shot
from rnd.environments.slots import frame_at, state_writer
from rnd.environments.snapshot import NotRestorable, Snapshot
from rnd.environments.starts import MakeStarts, Starts
from rnd.environments.vector import SavedEpisode
from rnd.util.child import Heartbeat
from rnd.util.errors import RunFailed
from rnd.util.seeds import derive_seed
from rnd.util.shared import SharedArrays

LARGEST_REWARD = float(np.finfo(np.float32).max)
_NOWHERE = Position(-1)
_DRAWS_FROM_GLOBALS = (
    "draws from `random` or `np.random` cannot be replayed, as those from `self.np_random` can"
)


class Worker:
    """Its methods are one block's share of a VectorEnvironment's. Column 0 is the run's environment `first`.

    With `video`, it keeps shots of column 0's first episode, for which that environment `renders` if it can.
    """

    def __init__(
        self,
        heartbeat: Heartbeat,
        settings: EnvSettings,
        first: int,
        block: range,
        slots: Sequence[SharedArrays],
        video: bool,
        renders: bool,
    ) -> None:
        self._heartbeat, self._settings, self._first, self._slots = heartbeat, settings, first, slots
        self._starts: dict[int, Starts] = {}  # by column, each with its environment
        self._episodes = {column: new_episode() for column in block}
        self._shots: list[Shot] = []
        self._filmed = 0 if video else None
        column = block[0]
        with blaming(lambda: self._name(column)), ExitStack() as on_failure:
            on_failure.callback(self.close)
            prepare_process(settings)
            for column in block:
                env = make_environment(settings, first + column, heartbeat, renders and column == 0)
                self._starts[column], self._spec = Starts(env), env.spec
                heartbeat()
            on_failure.pop_all()

    def set_starts(self, make: MakeStarts) -> None:
        self._starts = {column: make(old.env, self._first + column) for column, old in self._starts.items()}

    def reset(self, slot: int, purpose: str, columns: list[int] | None) -> None:
        column = -1
        with blaming(lambda: self._name(column)):
            for column in sorted(self._starts.keys() & (self._starts if columns is None else columns)):
                self._episodes[column] = new_episode()
                self._begin(slot, column, derive_seed(self._settings.seed, purpose, self._first + column))
                self._heartbeat()
        generators.mark_globals()

    def _begin(self, slot: int, column: int, seed: int) -> None:
        state_writer(self._slots[slot], 0)(column, self._starts[column].begin(seed), 0)

    def step(self, slot: int, step: int) -> list[Episode]:
        """Take step `step` in every environment, and return the episodes that it ended."""
        arrays, spec, finished, column = self._slots[slot], self._spec, [], -1
        actions, write = arrays["actions"][step].tolist(), state_writer(arrays, step + 1)
        rewards, terminations, truncations = (arrays[k][step] for k in ("rewards", "terminated", "truncated"))
        with blaming(lambda: self._name(column)):
            for column, starts in self._starts.items():
                outcome, episode = starts.step(actions[column]), self._episodes[column]
                frame, reward, terminated, truncated, life_lost, _, position, _ = outcome
                if not abs(reward) <= LARGEST_REWARD:
                    reward = within_float32(reward)
                add_step(episode, outcome, spec.area)
                if position and "positions" in arrays:
                    arrays["positions"][step, column] = position if starts.measures is None else _NOWHERE
                if column == self._filmed:
                    before = frame_at(arrays, step, column)
                    self._shots.append(take_shot(starts.env, before, actions[column], outcome))
                out_of_time = truncated or episode["length"] >= self._settings.max_steps_per_episode
                # A lost life is terminal for learning only.
                terminal = terminated or (life_lost and self._settings.terminal_on_life_loss)
                truncated = out_of_time and not terminal
                rewards[column], terminations[column], truncations[column] = reward, terminal, truncated
                if truncated:
                    for name, part in frame.items():
                        finals = arrays[f"final_{name}"]
                        finals[step % len(finals), column] = part
                if terminated or out_of_time:
                    finished.append(self._end(column, finish(episode, outcome)))
                    frame = starts.begin()
                write(column, frame, self._episodes[column]["length"])
        return finished

    def _end(self, column: int, episode: Episode) -> Episode:
        self._episodes[column], measures = new_episode(), self._starts[column].measures
        if column == self._filmed:
            self._filmed = None
        return {"env": self._first + column, **episode} | ({} if measures is None else {MEASURES: measures})

    def retire(self, columns: list[int]) -> None:
        for column in self._starts.keys() & columns:
            self._heartbeat()
            close_or_warn(self._starts.pop(column).env, self._name(column))

    def take_shots(self) -> list[Shot]:
        shots, self._shots = self._shots, []
        return shots

    def snapshot(self) -> list[SavedEpisode]:
        if not find_rom(self._settings.env_name) and generators.globals_have_moved():
            return [{"why_not_restorable": _DRAWS_FROM_GLOBALS} for _ in self._starts]
        return [self._save(starts, self._episodes[column]) for column, starts in self._starts.items()]

    @staticmethod
    def _save(starts: Starts, episode: Episode) -> SavedEpisode:
        try:
            snapshot = starts.env.snapshot().fields()
        except NotRestorable as error:
            return {"why_not_restorable": str(error)}
        return {"snapshot": snapshot, "episode": copy.deepcopy(episode), "starts": starts.state_dict()}

    def restore(self, saved: list[SavedEpisode]) -> dict[int, str]:
        causes = {}
        for (column, starts), own in zip(self._starts.items(), saved, strict=True):
            try:
                if "snapshot" not in own:
                    raise NotRestorable(own["why_not_restorable"])
                with blaming(partial(self._name, column)):
                    starts.env.restore(Snapshot(**own["snapshot"]))
                starts.load_state_dict(own["starts"])
                self._episodes[column] = copy.deepcopy(own["episode"])
            except NotRestorable as error:
                causes[column] = f"in {self._settings.env_name}, {error}"
        generators.mark_globals()
        return causes

    def close(self) -> None:
        self.retire(list(self._starts))

    def _name(self, column: int) -> str:
        return f"environment {self._first + column} ({self._settings.env_name})"


def within_float32(reward: float) -> float:
    if not math.isfinite(reward):
        raise RunFailed(f"its reward is {reward}; NaN and infinity cannot be learned from")
    return max(-LARGEST_REWARD, min(reward, LARGEST_REWARD))
