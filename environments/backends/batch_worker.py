"""The worker for a VectorEnv. One batch is its whole block, and each step is read and written as arrays."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from rnd.arguments import as_arguments
from rnd.environments import batches, generators
from rnd.environments.backends.worker import LARGEST_REWARD, within_float32
from rnd.environments.codec import Codec
from rnd.environments.contract import EnvSettings, Step
from rnd.environments.episodes import WRAPPED_RETURN, Episode, finish, read_positions
from rnd.environments.factory import blaming, close_or_warn, prepare_process
from rnd.environments.frames import Frame, copy_frame
from rnd.environments.gym_env import draw_without_a_screen, screen_of
from rnd.environments.making import make_single_or_batch
from rnd.environments.observations import first_array
from rnd.environments.recording import Shot
from rnd.environments.slots import frame_at, state_writer
from rnd.environments.vector import SavedEpisode
from rnd.util.child import Heartbeat
from rnd.util.console import warn_once
from rnd.util.errors import BadInput
from rnd.util.seeds import derive_seed
from rnd.util.shared import SharedArrays

_CUT_SHORT = (
    "an episode has reached MaxStepsPerEpisode, and this batch cannot reset one environment alone. So all "
    "are reset, and the other episodes count in no score. Give it a time limit of its own"
)
_IGNORES_MASK = (
    'reset(options={"reset_mask": ...}) changed the observations outside the mask. If it resets those '
    "environments too, their episodes are wrong"
)


class BatchWorker:
    """It serves what a Worker does, but for snapshots.

    Some batches can reset an environment only in the next step of them all. The slot's `is_reset` marks such
    a step, and the runner cuts it out. Until then, the ended episode's first frame stands in for the next's.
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
        self._settings, self._slots, self._columns = settings, slots, slice(block.start, block.stop)
        self._envs = range(first + block.start, first + block.stop)
        self._task_rewards: list[Any] | None = [] if settings.env_wrappers else None
        self._is_filming, self._shots = video and block.start == 0, list[Shot]()
        self._renders = renders and self._is_filming
        with blaming(self._name), ExitStack() as on_failure:
            prepare_process(settings)
            generators.seed_globals(derive_seed(settings.seed, "construction", self._envs.start))
            if self._renders:
                draw_without_a_screen()
            mode = "rgb_array" if self._renders else None
            self._env = env = make_single_or_batch(settings, len(block), mode, self._task_rewards)
            on_failure.callback(self.close)
            self._codec, self._mode = Codec(env, settings), batches.autoreset_mode(env)
            on_failure.pop_all()
        self._takes_mask = self._is_mask_untried = batches.takes_reset_mask(env)
        self._lengths, self._is_waiting = np.zeros(len(block), int), np.zeros(len(block), bool)  # for a reset
        self._scores, self._returns = np.zeros((2, len(block)))  # the second through EnvWrappers

    def reset(self, slot: int, purpose: str, columns: list[int] | None) -> None:
        seeds = [derive_seed(self._settings.seed, purpose, env) for env in self._envs]
        generators.seed_around([], seeds[0])
        takes_all_seeds = isinstance(self._env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        self._lengths[:], self._scores[:], self._returns[:], self._is_waiting[:] = 0, 0, 0, False
        with blaming(self._name):
            self._first_frames = self._reset(~self._is_waiting, seeds if takes_all_seeds else seeds[0])
        self._write_state(slot, 0, self._first_frames)

    def step(self, slot: int, step: int) -> list[Episode]:
        with blaming(self._name):
            return self._step(slot, step)

    def _step(self, slot: int, step: int) -> list[Episode]:
        arrays, here, played = self._slots[slot], (step, self._columns), ~self._is_waiting
        actions = self._codec.action.batch(arrays["actions"][here], like=self._array)
        observations, rewards, terminated, truncated, info = batches.step_batch(self._env, actions)
        rewards, terminated, truncated = np.where(played, rewards, 0), terminated & played, truncated & played
        within_float32(np.abs(rewards).max())
        points = self._points(rewards, played)
        self._lengths += played
        self._scores += points
        self._returns += rewards
        is_replaced = (terminated | truncated) & (self._mode is AutoresetMode.SAME_STEP)
        out_of_time = ~(terminated | truncated) & (self._lengths >= self._settings.max_steps_per_episode)
        is_logged = ends = terminated | truncated | out_of_time
        if resets_all := out_of_time.any() and not self._takes_mask:
            if (played & ~ends).any():
                warn_once(_CUT_SHORT)
            ends = np.ones_like(ends)
        truncated = ends & played & ~terminated
        arrays["rewards"][here] = rewards.clip(-LARGEST_REWARD, LARGEST_REWARD)
        arrays["terminated"][here], arrays["truncated"][here] = terminated, truncated
        frames = self._codec.frames(observations, info, are_final=ends & ~is_replaced)

        def last_frame(env: int) -> Frame:
            if not is_replaced[env]:
                return {name: part[env] for name, part in frames.items()}
            if (final := batches.final_observation(info, env)) is None:
                return frame_at(arrays, step, self._columns.start + env)
            return self._codec.frame(final, batches.final_info(info, env, len(ends)), is_final=True)

        if self._is_filming:
            self._film(frame_at(arrays, step, 0), arrays["actions"][step, 0], points[0], last_frame(0))
            self._is_filming = not ends[0]
        for env in np.flatnonzero(truncated).tolist():
            for name, part in last_frame(env).items():
                finals = arrays[f"final_{name}"]
                finals[step % len(finals), self._columns.start + env] = part
        finished = []
        for env in np.flatnonzero(is_logged).tolist():
            read = batches.final_info if is_replaced[env] else batches.info_row
            finished.append(self._finish(env, bool(terminated[env]), read(info, env, len(ends))))
        if "positions" in arrays:
            arrays["positions"][here] = self._positions(info, is_replaced)
        self._lengths[ends], self._scores[ends], self._returns[ends] = 0, 0, 0
        needs_options = self._takes_mask and self._settings.reset_options  # which an autoreset does not get
        due = ends if resets_all or needs_options else ends & ~is_replaced
        self._write_state(slot, step + 1, self._begin_episodes(due, frames))
        return finished

    def _begin_episodes(self, due: np.ndarray, frames: Frame) -> Frame:
        """Returns `frames` with a first one for each environment whose reset is `due`."""
        has_begun, self._is_waiting = self._is_waiting, np.zeros_like(due)
        if due.all() or (due.any() and self._takes_mask):
            firsts, has_begun = self._reset(due), due
            self._check_mask(due, firsts, frames)
        else:
            firsts, self._is_waiting = frames, due
        for name, part in frames.items():
            self._first_frames[name][has_begun] = firsts[name][has_begun]
            part[due] = self._first_frames[name][due]
        return frames

    def _check_mask(self, due: np.ndarray, firsts: Frame, frames: Frame) -> None:
        """Once, as it reads every frame. A mask of actions may be missing from that reset's info."""
        if self._is_mask_untried and not due.all() and not self._codec.masks:
            self._is_mask_untried = False
            if any((firsts[name] != part)[~due].any() for name, part in frames.items()):
                warn_once(_IGNORES_MASK)

    def _reset(self, due: np.ndarray, seed: Any = None) -> Frame:
        options = as_arguments(self._settings.reset_options) | ({} if due.all() else {"reset_mask": due})
        observations, info = batches.reset_batch(self._env, seed, options or None)
        self._array = first_array(observations)
        return self._codec.frames(observations, info, are_final=~due)

    def _points(self, rewards: np.ndarray, played: np.ndarray) -> np.ndarray:
        """The task's own rewards, unless only a wrapper makes numbers of them."""
        if paid := self._task_rewards:
            with suppress(BadInput):
                own = np.where(played, sum(batches.column_of(each, len(played)) for each in paid), 0)
                rewards = own if np.isfinite(own).all() else rewards
            paid.clear()
        return rewards

    def _positions(self, info: dict[str, Any], is_replaced: np.ndarray) -> np.ndarray:
        keys, envs = self._settings.position_keys, len(is_replaced)
        positions = np.zeros((envs, 3)) if is_replaced.all() else read_positions(info, keys, envs)
        for env in np.flatnonzero(is_replaced).tolist():
            positions[env] = read_positions(batches.final_info(info, env, envs), keys, 1)
        return positions

    def _finish(self, env: int, terminated: bool, info: dict[str, Any]) -> Episode:
        score, wrapped = float(self._scores[env]), float(self._returns[env])
        episode = {"env": self._envs[env], "score": score, "length": int(self._lengths[env])}
        episode |= {WRAPPED_RETURN: wrapped} if wrapped != score else {}
        return finish(episode, Step({}, 0, terminated, not terminated, info=info))

    def _write_state(self, slot: int, state: int, frames: Frame) -> None:
        state_writer(arrays := self._slots[slot], state)(self._columns, frames, self._lengths)
        if "is_reset" in arrays:
            arrays["is_reset"][state, self._columns] = self._is_waiting

    def _film(self, before: Frame, action: np.ndarray, reward: float, frame: Frame) -> None:
        screen = screen_of((lambda: batches.first_screen(self._env)) if self._renders else None, frame)
        step = {"action": action.tolist(), "reward": float(reward), "area": ""}
        self._shots.append({"screen": screen, "before": before, "frame": copy_frame(frame)} | step)

    def take_shots(self) -> list[Shot]:
        shots, self._shots = self._shots, []
        return shots

    def snapshot(self) -> list[SavedEpisode]:
        return [{"why_not_restorable": "a batch of environments has no snapshots"}] * len(self._envs)

    def restore(self, saved: list[SavedEpisode]) -> dict[int, str]:
        cause = f"{self._settings.env_name} is a batch of environments, which has no snapshots"
        return dict.fromkeys(range(self._columns.start, self._columns.stop), cause)

    def retire(self, columns: list[int]) -> None:
        """They play on with the rest."""

    def close(self) -> None:
        close_or_warn(self._env, self._name())

    def _name(self) -> str:
        return f"the batch of {self._settings.env_name}"
