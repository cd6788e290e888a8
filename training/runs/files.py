"""The files of a run that is training. Under torchrun, only the leading rank has them."""

import dataclasses
import math
import uuid
from pathlib import Path
from typing import Any

import rnd
from environments.contract import EnvSpec
from training.runs import room_map
from training.runs.identity import environment_signature
from training.runs.progress import Progress
from training.runs.room_map import RoomMap
from util import checkpoints
from util.checkpoints import Checkpoint, CheckpointFolder, UnreadableCheckpoint
from util.config.schema import Config
from util.errors import BadInput
from util.files import write_atomically
from util.metrics import Logs


class RunFiles:
    def __init__(self, config: Config, spec: EnvSpec, folder: Path, saved: Checkpoint | None) -> None:
        """Cut the logs back to `saved`, the checkpoint that the run resumes from."""
        self._config, self._spec, self._folder = config, spec, folder
        self._checkpoints = CheckpointFolder(folder)
        if saved and config.save_path:
            write_atomically(config.save_path, checkpoints.encode(saved))
        self._lineage = {
            "run": saved["run"] if saved else uuid.uuid4().hex,
            "origin": saved and saved["origin"],
        }
        self._best_score = self._read_best_score()
        agent_steps = saved["progress"]["agent_steps"] if saved else 0
        self.logs = Logs(folder, saved["logs"] if saved else {}, agent_steps)
        self.map = RoomMap(saved and saved.get("map")) if spec.has_positions else None
        self._write_map()

    def checkpoint(self, progress: Progress, state: dict[str, Any]) -> Checkpoint:
        """The run as it is now. Nothing is written but the logs."""
        return {
            "id": uuid.uuid4().hex,
            **self._lineage,
            "release": rnd.__version__,
            "settings": self._config.as_keys(),
            "environment": environment_signature(self._spec),
            "progress": dataclasses.asdict(progress),
            "logs": self.logs.sync(),
            "map": self.map and self.map.state_dict(),
            "state": state,
        }

    def commit(self, checkpoint: Checkpoint) -> None:
        config, content = self._config, checkpoints.encode(checkpoint)
        update = checkpoint["progress"]["update"]
        self._checkpoints.add(update, content, config.keep_checkpoints, spare=config.state_dict)
        if config.save_path:
            write_atomically(config.save_path, content)
        self.keep_if_best(checkpoint, content)
        self._write_map()

    def keep_if_best(self, checkpoint: Checkpoint, content: bytes | None = None) -> None:
        """`content` saves encoding it again."""
        if (score := self._score(checkpoint)) is not None and score >= self._best_score:
            write_atomically(self._checkpoints.best, content or checkpoints.encode(checkpoint))
            self._best_score = score

    def _score(self, checkpoint: Checkpoint) -> float | None:
        """An evaluation's, in a run that has them: the training episodes are of many earlier weights."""
        if self._config.eval_every_steps:
            return checkpoint.get("evaluation")
        return Progress(**checkpoint["progress"]).score

    def _write_map(self) -> None:
        if self.map:
            write_atomically(self._folder / room_map.FILE, self.map.encode())

    def _read_best_score(self) -> float:
        if not self._checkpoints.best.exists():
            return -math.inf
        try:
            score = self._score(checkpoints.load(self._checkpoints.best))
        except UnreadableCheckpoint:  # the next save takes its place
            return -math.inf
        return -math.inf if score is None else score


def load_newest(folder: Path) -> Checkpoint | None:
    """The checkpoint to resume from, or None for a new run. Damaged ones are moved out of the way."""
    store = CheckpointFolder(folder)
    saved, damaged = store.load_newest()
    if damaged and saved is None:
        raise BadInput(next(iter(damaged.values())))
    store.tidy(damaged)
    return saved
