"""`SavePath`: a copy of the newest checkpoint, which may outlive the run folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rnd.training.runs.identity import differences
from rnd.training.settings import stored_config
from rnd.util import checkpoints
from rnd.util.checkpoints import Checkpoint, UnreadableCheckpoint
from rnd.util.config.schema import Config
from rnd.util.console import warn
from rnd.util.errors import BadInput
from rnd.util.files import locked


@contextmanager
def claim_save_path(path: Path | None) -> Iterator[None]:
    """Refuse now what could not be written later, and keep other runs from writing there meanwhile."""
    if path is None:
        yield
        return
    if path.is_dir():
        raise BadInput(f"SavePath {path} is a folder; name a file, such as {path / 'newest.pt'}")
    if path.exists() and not path.is_file():
        raise BadInput(f"SavePath {path} is not an ordinary file")
    with locked(path.resolve().with_name(f".{path.resolve().name}.lock"), f"SavePath {path}"):
        yield


def load_copy(config: Config) -> Checkpoint | None:
    """The checkpoint at SavePath, if it has these learning settings."""
    if config.save_path is None or not config.save_path.exists():
        return None
    try:
        copy = checkpoints.load(config.save_path)
    except UnreadableCheckpoint as error:
        warn(str(error))
        return None
    return None if differences(stored_config(copy["settings"]), config) else copy
