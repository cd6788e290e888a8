"""Finding, locking and preparing the run folder, so that its newest checkpoint is the one to resume."""

import itertools
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rnd.environments.contract import EnvSpec
from rnd.training.runs.algorithm import Algorithm
from rnd.training.runs.identity import (
    default_folder,
    differences,
    library_versions,
    registration_changes,
    schedules_of,
    spec_as_trained,
)
from rnd.training.runs.init_from import load_initial_weights
from rnd.training.runs.save_path import claim_save_path, load_copy
from rnd.training.runs.source import Source
from rnd.training.runs.start import Found, Start, choose_start, owns_copy, update_of
from rnd.training.settings import stored_config, written_config
from rnd.util import checkpoints
from rnd.util.checkpoints import Checkpoint, CheckpointFolder
from rnd.util.config.files import as_text
from rnd.util.config.schema import Config
from rnd.util.console import format_count, note
from rnd.util.errors import BadInput
from rnd.util.files import locked, set_aside, write_atomically
from rnd.util.run_folder import CONFIG, EVALUATIONS, LOCK, MAP, RECORDS, ROUTES, is_run_folder


class _Plan(NamedTuple):
    found: Found
    damaged: dict[Path, str]
    start: Start
    checkpoint: Checkpoint | None  # to start from
    spec: EnvSpec


@contextmanager
def open_folder(
    algorithm: Algorithm, config: Config, spec: EnvSpec, source: Source | None
) -> Iterator[tuple[Path, EnvSpec]]:
    """Yield the run's folder, locked, and its spec. All that can be refused is, before anything changes."""
    with claim_save_path(config.save_path):
        for folder in _candidates(config, spec, source):
            store = CheckpointFolder(folder)
            _refuse_foreign_files(folder)
            plan = (
                None if folder.exists() else _plan(algorithm, folder, config, spec, source)
            )  # locking makes the folder
            with locked(folder / LOCK, f"the run folder {folder}"):
                if plan is None or store.newest_first():
                    plan = _plan(algorithm, folder, config, spec, source)
                if plan.start is not Start.ELSEWHERE:
                    _carry_out(plan, folder, config)
                    spec = plan.spec
                    del source, plan  # this frame lives as long as the run
                    yield folder, spec
                    return
            note(f"{folder} has gone its own way since that checkpoint, and stays as it is")


def check_folder(
    algorithm: Algorithm, folder: Path, config: Config, spec: EnvSpec, source: Source | None
) -> None:
    """Refuse what `open_folder` would, but lock and change nothing. The run must not branch elsewhere."""
    _refuse_foreign_files(folder)
    if _plan(algorithm, folder, config, spec, source).start is Start.ELSEWHERE:
        raise BadInput(f"{folder} holds a run that did not begin from that StateDict. Choose another RunDir")


def _refuse_foreign_files(folder: Path) -> None:
    if (taken := _foreign_files(folder)) and not CheckpointFolder(folder).newest_first():
        raise BadInput(f"RunDir {folder} holds no run, and one would overwrite its {taken[0].name}")


def _candidates(config: Config, spec: EnvSpec, source: Source | None) -> Iterator[Path]:
    """The folder that the settings name, then those for branches from the source's checkpoint."""
    folder = config.run_dir or default_folder(config)
    if source is None:
        return iter([folder])
    if changes := registration_changes(source.checkpoint, spec):
        note(f"continuing as another run, on another task: {changes}")
    if source.home and not config.run_dir:
        unchanged = not differences(stored_config(source.checkpoint["settings"]), config)
        folder = source.home if unchanged else folder
    branch = f"{folder.resolve()}-from-{update_of(source.checkpoint)}"
    return map(Path, itertools.chain([str(folder), branch], (f"{branch}-{n}" for n in itertools.count(2))))


def _plan(algorithm: Algorithm, folder: Path, config: Config, spec: EnvSpec, source: Source | None) -> _Plan:
    """Read the folder, and decide or refuse."""
    store = CheckpointFolder(folder)
    own, damaged = store.load_newest()
    changes = _changes(own, config, spec) if own else ""
    has_history = bool(damaged) or any(
        map(_has_content, [store.best, *(folder / name for name in (*RECORDS, *ROUTES))])
    )
    found = Found(own, load_copy(config), source, has_history, bool(changes), config.run_dir is not None)
    start, place = choose_start(found), folder
    if start is Start.SAVE_PATH and found.copy and config.save_path:
        changes, place = _changes(found.copy, config, spec), config.save_path
    if changes and start is not Start.ELSEWHERE:
        raise BadInput(
            f"{place} holds a run with other settings: {changes}. It goes on with the {CONFIG} in its folder "
            "as --config. For a new run, choose another RunDir (--run-dir); to start that from this one's "
            "weights, also name this one as StateDict"
        )
    if start is Start.REFUSED:
        cause = next(iter(damaged.values()), "its checkpoints are gone")
        raise BadInput(
            f"{folder} cannot be resumed: {cause}. Name another checkpoint, such as its best.pt, as "
            "StateDict, or choose another RunDir to start from zero"
        )
    checkpoint = {Start.FOLDER: own, Start.SAVE_PATH: found.copy}.get(start)
    if start is Start.SOURCE and source:
        _refuse_spent_branch(source, config, spec)
        checkpoint = _branch(source)
    if start is Start.ZERO and spec.faults:
        raise BadInput(spec.faults[0])
    if start is Start.ZERO and config.init_from and algorithm.policy:
        _, spec, origin, _ = load_initial_weights(algorithm.policy, config, spec)
        note(origin)
    if start in (Start.ZERO, Start.SOURCE):
        algorithm.check_start(config, checkpoint["state"] if checkpoint else {})
    return _Plan(
        found, damaged, start, checkpoint, spec_as_trained(checkpoint, config, spec) if checkpoint else spec
    )


def _changes(checkpoint: Checkpoint, config: Config, spec: EnvSpec) -> str:
    return differences(stored_config(checkpoint["settings"]), config) or registration_changes(
        checkpoint, spec
    )


def _refuse_spent_branch(source: Source, config: Config, spec: EnvSpec) -> None:
    """It would look like a finished run of its own. A file alone may still bring its run to a new folder."""
    update, steps = (source.checkpoint["progress"][name] for name in ("update", "agent_steps"))
    if update >= config.last_update(update, steps) and (
        source.home or _changes(source.checkpoint, config, spec)
    ):
        raise BadInput(
            f"a new run from {source.path} would train nothing: the budget includes its {steps:,} steps, or "
            f"{format_count(update, 'update')}. Raise TotalSteps or NumEpochs, "
            f"as with --total-steps {2 * steps}"
        )


def _branch(source: Source) -> Checkpoint:
    """The source's checkpoint as the first of a new run."""
    parent = source.checkpoint
    origin = {"id": parent["id"], "run": parent["run"], "path": str(source.home or source.path)}
    origin["agent_steps"] = parent["progress"]["agent_steps"]
    return parent | {"id": uuid.uuid4().hex, "run": uuid.uuid4().hex, "origin": origin}


def _carry_out(plan: _Plan, folder: Path, config: Config) -> None:
    """Make the start the folder's newest checkpoint, and write the settings beside it."""
    store, source = CheckpointFolder(folder), plan.found.source
    _make_room(folder, config, plan.found)
    store.tidy(plan.damaged)
    for name in RECORDS:
        (folder / name).touch()
    if plan.start is Start.SOURCE and source and source.home:
        for log in filter(Path.exists, (source.home / name for name in (*RECORDS, EVALUATIONS))):
            write_atomically(folder / log.name, partial(_copy, log))
    if plan.start is Start.SAVE_PATH:
        note(f"resuming from SavePath {config.save_path}, which is ahead of the run folder")
    if plan.checkpoint:
        _note_what_moved(plan.checkpoint, config)
    if plan.checkpoint and plan.start is not Start.FOLDER:
        first = plan.checkpoint | {"settings": config.as_keys(), "registration": plan.spec.registration}
        store.add(update_of(first), checkpoints.encode(first), config.keep_checkpoints)
    settings = config.replace(run_dir=folder, state_dict=None).as_keys()
    write_atomically(folder / CONFIG, as_text(settings).encode())


def _copy(source: Path, target: BinaryIO) -> None:
    with source.open("rb") as file:
        shutil.copyfileobj(file, target)


def _make_room(folder: Path, config: Config, found: Found) -> None:
    foreign = _foreign_files(folder)
    if config.save_path and config.save_path.exists() and not owns_copy(found):
        foreign.append(config.save_path)
    for path in foreign:
        note(f"{path} is not this run's, and is kept as {set_aside(path.resolve(), 'kept').name}")
    if _has_content(path := folder / CONFIG) and not _is_as_written(path, found.own):
        note(f"{path} was edited, and is kept as {set_aside(path, 'kept').name}")


def _is_as_written(path: Path, own: Checkpoint | None) -> bool:
    if (written := written_config(path.parent)) is None:
        return False
    has_comments = re.search(rb"(?m)^([^'\"\n]*\s)?#", path.read_bytes())
    return not (has_comments or (own and differences(written, stored_config(own["settings"]))))


def _note_what_moved(start: Checkpoint, config: Config) -> None:
    before, done = stored_config(start["settings"]), start["progress"]
    budgets = {settings.last_update(done["update"], done["agent_steps"]) for settings in (before, config)}
    if done["update"] and len(budgets) > 1 and (names := schedules_of(config)):
        note(f"the budget has changed, so what follows it jumps to its new schedule: {', '.join(names)}")
    now = library_versions()
    if others := [f"{name} {then}" for name, then in start["versions"].items() if now.get(name) != then]:
        note(f"the checkpoint was saved with {', '.join(others)}, so this resume may not be exact")


def _foreign_files(folder: Path) -> list[Path]:
    """The user's own files that a run would write over."""
    names = () if is_run_folder(folder) else (CONFIG, *RECORDS, EVALUATIONS, MAP, *ROUTES)
    return list(filter(_has_content, (folder / name for name in names)))


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0
