"""The replay buffer as the learner calls it. It reads rollout slots, and fills two batches in turn."""

import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from rnd.training.algorithms.replay import archive
from rnd.training.algorithms.replay.geometry import Geometry
from rnd.training.algorithms.replay.store import Items, Replay, ReplaySettings
from rnd.util.shared import SharedArrays


class ReplayServer:
    def __init__(
        self,
        heartbeat: Callable[[], None],
        geometry: Geometry,
        settings: ReplaySettings,
        slots: Sequence[SharedArrays],
        batches: Sequence[SharedArrays],
    ) -> None:
        self._heartbeat, self._settings, self._slots, self._batches = heartbeat, settings, slots, batches
        self._replay = Replay(geometry, settings)
        self._items: dict[int, Items] = {}
        self._seconds = 0.0

    def serve(self, learned: int | None, slot: int | None, wanted: int | None, importance: float) -> None:
        """Take the errors from batch `learned`, add the rollout in `slot`, and fill batch `wanted`."""
        began, shape = time.perf_counter(), self._replay.geometry
        if learned is not None:
            batch = self._batches[learned]
            is_step = batch["is_step"][shape.burn_in : shape.burn_in + shape.length]
            self._replay.reprioritize(self._items.pop(learned), batch["errors"], is_step)
        if slot is not None:
            self._replay.add(self._slots[slot])
        if wanted is not None:
            self._items[wanted] = self._replay.sample(self._batches[wanted], importance)
        self._seconds += time.perf_counter() - began

    def describe(self) -> tuple[int, bool, float]:
        """The steps that it holds, whether any can be drawn, and its working time since the last call."""
        seconds, self._seconds = self._seconds, 0.0
        return len(self._replay), self._replay.tree.total > 0, seconds

    def save(self, path: Path) -> str:
        """Returns the token that `load` needs."""
        archive.save(self._replay, path, token := uuid.uuid4().hex, self._heartbeat)
        return token

    def load(self, path: Path, token: str) -> str | None:
        """Returns why it stays empty, if it does."""
        try:
            archive.load(self._replay, path, token, self._heartbeat)
        except ValueError as error:
            self._replay = Replay(self._replay.geometry, self._settings)
            return str(error)
        return None

    def close(self) -> None:
        """It holds nothing but memory."""
