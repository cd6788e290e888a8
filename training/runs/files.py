"""The files of a run that is training. Under torchrun, only the leading rank has them."""

import dataclasses
import uuid
from pathlib import Path
from typing import Any, NamedTuple

from rnd.environments.contract import EnvSpec
from rnd.training.collect.log import EpisodeLog
from rnd.training.coverage import Coverage
from rnd.training.positions import PositionMap
from rnd.training.runs.identity import library_versions
from rnd.training.runs.progress import Progress
from rnd.util import checkpoints
from rnd.util.checkpoints import Checkpoint, CheckpointFolder, UnreadableCheckpoint
from rnd.util.config.schema import Config
from rnd.util.console import note, warn
from rnd.util.errors import BadInput
from rnd.util.files import set_aside, write_atomically
from rnd.util.metrics import Logs
from rnd.util.placement import Placement
from rnd.util.run_folder import MAP
from rnd.version import __version__


class _Merit(NamedTuple):
    """An evaluation outranks any score in training, which is of many earlier weights."""

    is_evaluated: bool
    score: float

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "_Merit | None":
        score = checkpoint.get("evaluation", Progress(**checkpoint["progress"]).score)
        return None if score is None else cls("evaluation" in checkpoint, score)


class RunFiles:
    def __init__(
        self, config: Config, spec: EnvSpec, placement: Placement, folder: Path, saved: Checkpoint | None
    ) -> None:
        """Cut the logs back to `saved`, the checkpoint that the run resumes from."""
        self._config, self._spec, self._folder = config, spec, folder
        self._checkpoints = CheckpointFolder(folder)
        if saved and config.save_path:
            write_atomically(config.save_path, checkpoints.encode(saved))
        self._lineage = {
            "run": saved["run"] if saved else uuid.uuid4().hex,
            "origin": saved and saved["origin"],
        }
        self._envs_per_process = placement.envs_per_process
        self._best = self._read_best()
        start = saved or {"logs": {}, "progress": dataclasses.asdict(Progress())}
        self.logs = Logs(folder, start["logs"], start["progress"])
        self._map = PositionMap(spec.map_shape, saved and saved["map"]) if spec.map_shape else None
        self._coverage = Coverage(spec.position_keys, saved["coverage"] if saved else None)
        self._write_map()

    def count(self, log: EpisodeLog, agent_steps: int) -> dict[str, int]:
        """Add what an update has seen, which began after `agent_steps`. Returns the metrics of coverage."""
        metrics = self._coverage.add(log.states, log.positions, agent_steps)
        if self._map:
            metrics["coverage/positions"] = self._map.add(log.visits, agent_steps)
        return metrics

    def checkpoint(self, progress: Progress, state: dict[str, Any]) -> Checkpoint:
        """The run as it is now. Nothing is written but the logs."""
        return {
            "id": uuid.uuid4().hex,
            **self._lineage,
            "release": __version__,
            "versions": library_versions(),
            "settings": self._config.as_keys(),
            "environment": self._spec.signature,
            "registration": self._spec.registration,
            "envs_per_process": self._envs_per_process,
            "progress": dataclasses.asdict(progress),
            "logs": self.logs.sync(),
            "map": self._map and self._map.state_dict(),
            "coverage": self._coverage.state_dict(),
            "state": state,
        }

    def commit(self, checkpoint: Checkpoint) -> None:
        config, content = self._config, checkpoints.encode(checkpoint)
        update = checkpoint["progress"]["update"]
        self._checkpoints.add(update, content, config.keep_checkpoints, spare=config.state_dict)
        if config.save_path:
            write_atomically(config.save_path, content)
        if not config.eval_every_steps:
            self.keep_if_best(checkpoint, content)
        self._write_map()

    def keep_if_best(self, checkpoint: Checkpoint, content: bytes | None = None) -> None:
        """`content` saves encoding it again."""
        merit, path = _Merit.of(checkpoint), self._checkpoints.best
        if merit is None or (self._best and merit < self._best):
            return
        if self._best and merit.is_evaluated > self._best.is_evaluated and path.exists():
            note(f"the best checkpoint by its score in training is kept as {set_aside(path, 'kept').name}")
        write_atomically(path, content or checkpoints.encode(checkpoint))
        self._best = merit

    def _write_map(self) -> None:
        if self._map:
            write_atomically(self._folder / MAP, self._map.encode())

    def _read_best(self) -> _Merit | None:
        if not (path := self._checkpoints.best).exists():
            return None
        try:
            best = checkpoints.load(path)
        except UnreadableCheckpoint as error:
            warn(f"{error}. It is kept as {set_aside(path, 'damaged').name}; the next best takes its place")
            return None
        if best["run"] != self._lineage["run"]:
            note(f"{path} is not this run's, and is kept as {set_aside(path, 'kept').name}")
            return None
        if "evaluation" in best and not self._config.eval_every_steps:
            note("an evaluation chose best.pt, so without EvalEverySteps it stays as it is")
        return _Merit.of(best)


def load_newest(folder: Path) -> Checkpoint | None:
    """The checkpoint to resume from, or None for a new run. Damaged ones are moved out of the way."""
    store = CheckpointFolder(folder)
    saved, damaged = store.load_newest()
    if damaged and saved is None:
        raise BadInput(next(iter(damaged.values())))
    store.tidy(damaged)
    return saved
