"""Where a run starts in a folder. This reads and writes nothing."""

from enum import Enum, auto
from typing import NamedTuple

from rnd.training.runs.source import Source
from rnd.util.checkpoints import Checkpoint


class Found(NamedTuple):
    own: Checkpoint | None = None  # the folder's newest that is whole
    copy: Checkpoint | None = None  # at SavePath, if it has the settings that were asked for
    source: Source | None = None  # what StateDict names
    has_history: bool = False  # the folder holds logs, a best.pt or damaged checkpoints
    has_other_settings: bool = False  # those of `own` are not what was asked for
    is_named: bool = False  # by RunDir


class Start(Enum):
    ZERO = auto()
    FOLDER = auto()  # from `own`
    SAVE_PATH = auto()  # from `copy`
    SOURCE = auto()  # as a new run, from the source's checkpoint
    ELSEWHERE = auto()  # it would overwrite other progress, so it branches beside this folder
    REFUSED = auto()


def choose_start(found: Found) -> Start:
    own, source = found.own, found.source
    if found.has_other_settings:
        return Start.ELSEWHERE if source and not found.is_named else Start.REFUSED
    continues_source = source and own and (own["id"] == source.checkpoint["id"] or source.led_to(own))
    if source and (own or found.has_history) and not continues_source:
        return Start.ELSEWHERE
    if found.copy and owns_copy(found) and (not own or update_of(found.copy) > update_of(own)):
        return Start.SAVE_PATH
    if own:
        return Start.FOLDER
    if source:
        return Start.SOURCE
    return Start.REFUSED if found.has_history else Start.ZERO


def owns_copy(found: Found) -> bool:
    """Whether the checkpoint at SavePath is of this run, and not of a twin with the same settings."""
    if found.copy is None:
        return False
    if found.own:
        return found.copy["run"] == found.own["run"]
    return found.source is None or found.source.led_to(found.copy)


def update_of(checkpoint: Checkpoint) -> int:
    return checkpoint["progress"]["update"]
