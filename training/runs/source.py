"""`StateDict`: the checkpoint that the user asked to start from."""

from pathlib import Path
from typing import NamedTuple

from rnd.training.runs.identity import NETWORK_SETTINGS, default_folder, differences
from rnd.training.runs.inputs import as_spelled_in
from rnd.training.runs.trust import refuse_strangers_code
from rnd.training.settings import Request, stored_config
from rnd.util import checkpoints
from rnd.util.checkpoints import Checkpoint, CheckpointFolder, UnreadableCheckpoint
from rnd.util.config.schema import Config
from rnd.util.console import note, warn
from rnd.util.errors import BadInput
from rnd.util.run_folder import is_run_folder


class Source(NamedTuple):
    checkpoint: Checkpoint
    path: Path
    home: Path | None  # the run folder that it lies in, if any
    named_by_folder: bool

    def led_to(self, checkpoint: Checkpoint) -> bool:
        """Whether `checkpoint` is of a run that began here. A folder may have trained on since."""
        field = "run" if self.named_by_folder else "id"
        return checkpoint["origin"] is not None and checkpoint["origin"][field] == self.checkpoint[field]


def resolve(request: Request) -> tuple[Config, Source | None]:
    """The run's final settings, and the checkpoint to start from, unless an ordinary resume finds it."""
    config = request.on_preset()
    path = config.state_dict
    if request.opened:
        refuse_strangers_code(request.opened, config, named=request.flags)
    if path is None:
        if config.run_dir and (config.init_from or config.demonstrations):
            own, _ = CheckpointFolder(config.run_dir).load_newest()
            config = as_spelled_in(own, config) if own else config
        return request.finalize(config), None
    is_save_path = config.save_path is not None and path.resolve() == config.save_path.resolve()
    if is_save_path and not path.exists():
        note(f"StateDict {path} is the SavePath and is not there yet: starting without it")
        return request.finalize(config), None
    try:
        source = load_source(path, f"StateDict {path}")
    except UnreadableCheckpoint:
        if (
            is_save_path
            and CheckpointFolder(config.run_dir or default_folder(request.finalize(config))).newest_first()
        ):
            return request.finalize(config), None  # the run folder has an earlier one
        raise
    config = request.finalize(request.on_checkpoint(source.checkpoint["settings"]))
    refuse_strangers_code(path, config, named=request.file | request.flags)
    config = as_spelled_in(source.checkpoint, config)
    theirs = stored_config(source.checkpoint["settings"])
    if mismatch := differences(theirs, config, NETWORK_SETTINGS):
        advice = ". To take its networks to another environment, use InitFrom" * mismatch.startswith(
            "EnvName"
        )
        raise BadInput(f"the checkpoint {path} does not fit this run: {mismatch}{advice}")
    if changes := differences(theirs, config):
        note(f"continuing {path} as another run, with other settings: {changes}")
    return config, None if is_save_path and not changes else source


def has_policy(checkpoint: Checkpoint) -> bool:
    return "policy" in checkpoint["state"]["learner"]


def require_policy(checkpoint: Checkpoint, prefix: str = "") -> None:
    if not has_policy(checkpoint):
        name = checkpoint["settings"]["Algorithm"]
        raise BadInput(f"{prefix}a {name} has no policy. `rnd eval` replays the best that it found")


def load_checkpoint(path: Path, best: bool) -> Checkpoint:
    """A checkpoint file, or a run folder's newest or best."""
    if best and path.is_file():
        raise BadInput(f"the best checkpoint is picked from a run folder, and {path} is a file")
    store = CheckpointFolder(path.parent if path.name == "checkpoints" else path)
    if best and store.newest_first() and not store.best.exists():
        raise BadInput(
            f"{path} has no best checkpoint yet. That takes an evaluation in a run with EvalEverySteps, and "
            "otherwise a save after an episode has ended. Its newest checkpoint can be played"
        )
    return load_source(store.best if best and store.best.exists() else path).checkpoint


def load_source(path: Path, name: str = "") -> Source:
    """A checkpoint file, or the newest of a run folder. Errors call it `name`, or by its path."""
    name = name or str(path)
    if not path.exists():
        raise BadInput(f"{name} does not exist")
    if not path.is_dir():
        at_home = path.parent.name == "checkpoints" and is_run_folder(path.parent.parent)
        return Source(
            checkpoints.load(path), path, path.parent.parent if at_home else None, named_by_folder=False
        )
    folder = path.parent if path.name == "checkpoints" else path
    checkpoint, damaged = CheckpointFolder(folder).load_newest()
    if checkpoint is None:
        inner = min(folder.glob("*/checkpoints"), default=None)
        advice = f". Name one of the runs in it, such as {inner.parent}" if inner else ""
        raise UnreadableCheckpoint(next(iter(damaged.values()), f"{name} holds no checkpoints{advice}"))
    for problem in damaged.values():
        warn(f"{problem}; taking an earlier one")
    return Source(checkpoint, path, folder if is_run_folder(folder) else None, named_by_folder=True)
