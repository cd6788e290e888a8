"""Choosing, locking and preparing the run folder, so that its newest checkpoint is the one to resume."""

import itertools
import math
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from environments.contract import EnvSpec
from training.runs import room_map
from training.runs.identity import check_environment, default_folder, differences, is_run_folder
from training.runs.save_path import claim_save_path, load_own_copy
from training.runs.source import Source
from training.settings import stored_config
from util import checkpoints
from util.checkpoints import Checkpoint, CheckpointFolder
from util.config import Config
from util.console import note
from util.errors import BadInput
from util.files import locked, set_aside, write_atomically
from util.metrics import EVALUATIONS, METRICS, RECORDS


@contextmanager
def open_folder(config: Config, spec: EnvSpec, source: Source | None) -> Iterator[Path]:
    """Yield the run's folder, locked. Everything that can be refused is, before anything is changed."""
    with claim_save_path(config.save_path):
        for folder in _candidates(config, source):
            if (taken := _foreign_files(folder)) and not CheckpointFolder(folder).newest_first():
                raise BadInput(f"RunDir {folder} holds no run, and one would overwrite its {taken[0].name}")
            with locked(folder / ".lock", f"the run folder {folder}"):
                if _prepare(folder, config, spec, source):
                    del source  # this frame lives as long as the run
                    yield folder
                    return
            note(f"{folder} has gone its own way since that checkpoint, and stays as it is")


def _candidates(config: Config, source: Source | None) -> Iterator[Path]:
    """The folder that the settings name, then those for branches from the source's checkpoint."""
    folder = config.run_dir or default_folder(config)
    if source is None:
        return iter([folder])
    if source.home and not config.run_dir:
        unchanged = not differences(stored_config(source.checkpoint["settings"]), config)
        folder = source.home if unchanged else folder
    branch = f"{folder.resolve()}-from-{_update(source.checkpoint)}"
    return map(Path, itertools.chain([str(folder), branch], (f"{branch}-{n}" for n in itertools.count(2))))


def _prepare(folder: Path, config: Config, spec: EnvSpec, source: Source | None) -> bool:
    """Put the checkpoint to start from in place. False when that would overwrite other progress."""
    store, metrics = CheckpointFolder(folder), folder / METRICS
    own, damaged = store.load_newest()
    if own and (changes := differences(stored_config(own["settings"]), config)):
        raise BadInput(
            f"{folder} holds a run with other settings: {changes}. Choose another RunDir; to start the new "
            "run from this one's weights, also name this folder as StateDict"
        )
    used = bool(own or damaged or (metrics.exists() and metrics.stat().st_size))
    if source and used and not (own and (own["id"] == source.checkpoint["id"] or source.led_to(own))):
        return False

    copy = load_own_copy(config, own, source)
    start = max(filter(None, [own, copy]), key=_update, default=source.checkpoint if source else None)
    if start is None and used:
        cause = next(iter(damaged.values()), "its checkpoints are gone")
        raise BadInput(
            f"{folder} cannot be resumed: {cause}. Name another checkpoint, such as its best.pt, as "
            "StateDict, or choose another RunDir to start from zero"
        )
    if start:
        check_environment(start, config, spec)
        _note_moved_schedules(start, config)

    save_path = config.save_path
    for path in _foreign_files(folder) + (
        [save_path] if save_path and save_path.exists() and not copy else []
    ):
        note(f"{path} is not this run's, and is kept as {set_aside(path.resolve(), 'kept').name}")
    store.tidy(damaged)
    for name in RECORDS:
        (folder / name).touch()
    if start and start is not own:
        if start is copy:
            note(f"resuming from SavePath {save_path}, which is ahead of the run folder")
        elif source:
            start = _branch(folder, source)
        store.add(
            _update(start),
            checkpoints.encode(start | {"settings": config.as_keys()}),
            config.keep_checkpoints,
        )
    resolved = config.replace(run_dir=folder, state_dict=None).as_keys()
    write_atomically(
        folder / "config.yaml", yaml.safe_dump(resolved, sort_keys=False, width=math.inf).encode()
    )
    return True


def _note_moved_schedules(start: Checkpoint, config: Config) -> None:
    before, done = stored_config(start["settings"]), start["progress"]
    budgets = {each.last_update(done["update"], done["agent_steps"]) for each in (before, config)}
    schedules = {
        "DecayLearningRate": config.decay_learning_rate,
        "IntCoeffFade": config.int_coeff_fade and config.bonus != "none",
        "ImportanceEnd": config.uses("importance_end") and config.importance_start != config.importance_end,
    }
    if done["update"] and len(budgets) > 1 and (names := [key for key, on in schedules.items() if on]):
        note(f"the budget has changed, so what follows it jumps to its new schedule: {', '.join(names)}")


def _branch(folder: Path, source: Source) -> Checkpoint:
    """The source's checkpoint as the first of a new run, which gets its logs where they can be had."""
    if source.home:
        for name in (*RECORDS, EVALUATIONS):
            if (source.home / name).exists():
                shutil.copyfile(source.home / name, folder / name)
    origin = {field: source.checkpoint[field] for field in ("id", "run")}
    return source.checkpoint | {"id": uuid.uuid4().hex, "run": uuid.uuid4().hex, "origin": origin}


def _foreign_files(folder: Path) -> list[Path]:
    """The user's own files that a run would write over."""
    names = ("config.yaml", *RECORDS, EVALUATIONS, room_map.FILE)
    paths = [] if is_run_folder(folder) else [folder / name for name in names]
    return [path for path in paths if path.exists() and path.stat().st_size]


def _update(checkpoint: Checkpoint) -> int:
    return checkpoint["progress"]["update"]
