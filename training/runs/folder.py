"""Choosing, locking and preparing the run folder, so that its newest checkpoint is the one to resume."""

import itertools
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from environments.contract import EnvSpec
from training.runs import room_map
from training.runs.identity import check_environment, default_folder, differences, is_run_folder
from training.runs.save_path import claim_save_path, load_own_copy
from training.runs.source import Source
from training.settings import stored_config
from util import checkpoints
from util.checkpoints import Checkpoint, CheckpointFolder
from util.config.files import as_text
from util.config.schema import Config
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


class Start(NamedTuple):
    """Where a run begins in a folder. Without a checkpoint, that is at zero."""

    checkpoint: Checkpoint | None
    origin: Literal["zero", "folder", "save path", "source"]


def choose_start(
    own: Checkpoint | None, copy: Checkpoint | None, source: Source | None, used: bool
) -> Start | None:
    """The newest of the folder's `own` checkpoint and its `copy` at SavePath, or else the source's.

    None means that the folder is `used` and nothing continues it.
    """
    if copy and (own is None or _update(copy) > _update(own)):
        return Start(copy, "save path")
    if own:
        return Start(own, "folder")
    if source:
        return Start(source.checkpoint, "source")
    return None if used else Start(None, "zero")


def _prepare(folder: Path, config: Config, spec: EnvSpec, source: Source | None) -> bool:
    """Read the folder, decide, and only then write. False when a start would overwrite other progress."""
    own, damaged = CheckpointFolder(folder).load_newest()
    if own and (changes := differences(stored_config(own["settings"]), config)):
        raise BadInput(
            f"{folder} holds a run with other settings: {changes}. Choose another RunDir; to start the new "
            "run from this one's weights, also name this folder as StateDict"
        )
    metrics = folder / METRICS
    used = bool(own or damaged or (metrics.exists() and metrics.stat().st_size))
    if source and used and not (own and (own["id"] == source.checkpoint["id"] or source.led_to(own))):
        return False

    copy = load_own_copy(config, own, source)
    if (start := choose_start(own, copy, source, used)) is None:
        cause = next(iter(damaged.values()), "its checkpoints are gone")
        raise BadInput(
            f"{folder} cannot be resumed: {cause}. Name another checkpoint, such as its best.pt, as "
            "StateDict, or choose another RunDir to start from zero"
        )
    if start.checkpoint:
        check_environment(start.checkpoint, config, spec)
        _note_moved_schedules(start.checkpoint, config)
    in_the_way = [config.save_path] if config.save_path and config.save_path.exists() and not copy else []
    _make_room(folder, _foreign_files(folder) + in_the_way, damaged)
    _install(folder, config, start, source)
    return True


def _make_room(folder: Path, foreign: list[Path], damaged: dict[Path, str]) -> None:
    for path in foreign:
        note(f"{path} is not this run's, and is kept as {set_aside(path.resolve(), 'kept').name}")
    CheckpointFolder(folder).tidy(damaged)
    for name in RECORDS:
        (folder / name).touch()


def _install(folder: Path, config: Config, start: Start, source: Source | None) -> None:
    """Make the start the folder's newest checkpoint, and write the settings beside it."""
    checkpoint = _branch(folder, source) if source and start.origin == "source" else start.checkpoint
    if start.origin == "save path":
        note(f"resuming from SavePath {config.save_path}, which is ahead of the run folder")
    if checkpoint and start.origin != "folder":
        content = checkpoints.encode(checkpoint | {"settings": config.as_keys()})
        CheckpointFolder(folder).add(_update(checkpoint), content, config.keep_checkpoints)
    write_atomically(
        folder / "config.yaml", as_text(config.replace(run_dir=folder, state_dict=None).as_keys()).encode()
    )


def _note_moved_schedules(start: Checkpoint, config: Config) -> None:
    before, done = stored_config(start["settings"]), start["progress"]
    budgets = {settings.last_update(done["update"], done["agent_steps"]) for settings in (before, config)}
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
