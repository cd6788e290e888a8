"""Whether a run is alive, and how far it has come. It is free of torch, so that `rnd status` is quick.

No file says "running", since a kill would leave it stale. The folder's lock does, which the system releases.
"""

import os
import platform
import re
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from tqdm import tqdm

from rnd.training.settings import written_config
from rnd.util.config.schema import Config
from rnd.util.console import format_table, logging_to
from rnd.util.errors import BadInput, RunFailed, Stopped
from rnd.util.files import is_locked
from rnd.util.jsonl import Line, last_lines
from rnd.util.run_folder import CLAIM, CONSOLE, FAILURE, LOCK, METRICS, saved_updates

State = Literal["running", "stopped", "failed", "finished"]


class Status(NamedTuple):
    """The fields of `rnd status --json`."""

    run: str
    state: State
    agent_steps: int
    total_steps: int | None
    steps_per_second: float | None  # over its last updates
    seconds_left: float | None
    score: float | None
    error: str | None
    route_score: float | None  # of a run that finds routes, and has no `score`


@contextmanager
def recording(folder: Path) -> Iterator[None]:
    """Keep in the folder what the block prints, and the error that ends it. The folder must be locked."""
    (folder / FAILURE).unlink(missing_ok=True)
    _add_to_console(folder, f"--- {time.strftime('%F %T %z')}, process {os.getpid()} on {platform.node()}")
    with logging_to(folder / CONSOLE):
        try:
            yield
        except Stopped:
            raise
        except Exception as error:
            expected = isinstance(error, BadInput | RunFailed | OSError)
            record_failure(folder, str(error) if expected else traceback.format_exc().rstrip())
            raise


def record_failure(folder: Path, message: str) -> None:
    _add_to_console(folder, f"error: {message}")
    with suppress(OSError):  # the failure may be a full disk
        (folder / FAILURE).write_text(message, "utf-8", "backslashreplace")


def _add_to_console(folder: Path, line: str) -> None:
    with suppress(OSError), (folder / CONSOLE).open("a", encoding="utf-8", errors="backslashreplace") as file:
        print(line, file=file)


def read_failure(folder: Path) -> str | None:
    with suppress(FileNotFoundError):
        return (folder / FAILURE).read_text("utf-8", "replace") or "the error could not be written"
    return None


def last_line(folder: Path) -> Line:
    return ({"update": 0, "agent_steps": 0}, *last_lines(folder / METRICS))[-1]


def steps_left(line: Line, config: Config) -> int:
    update = line.get("update", 0)
    return max(0, config.last_update(update, line["agent_steps"]) - update) * config.steps_per_update


def has_finished(folder: Path, config: Config) -> bool:
    """Its last update must be saved as well as logged, unless the checkpoints were cleared away."""
    line, saved = last_line(folder), saved_updates(folder)
    return not steps_left(line, config) and (not saved or saved[0][0] >= line.get("update", 0))


def read_status(folder: Path) -> Status:
    # The lock first: a run that ends meanwhile has by then left all that is read below.
    is_alive = is_locked(folder / LOCK) or is_locked(folder / CLAIM)
    config, line, error = written_config(folder), last_line(folder), read_failure(folder)
    state: State = "finished" if config and has_finished(folder, config) else "stopped"
    state = "running" if is_alive else "failed" if error and state != "finished" else state
    left, rate = steps_left(line, config) if config else None, _rate(last_lines(folder / METRICS))
    return Status(
        run=str(folder),
        state=state,
        agent_steps=line["agent_steps"],
        total_steps=None if left is None else line["agent_steps"] + left,
        steps_per_second=rate,
        seconds_left=left / rate if rate and left is not None else None,
        score=line.get("episode/score"),
        error=error if state == "failed" else None,
        route_score=line.get("route/score"),
    )


def _rate(lines: Sequence[Line]) -> float | None:
    if not lines:
        return None
    first, last = lines[0], lines[-1]
    seconds = last.get("time/elapsed_seconds", 0) - first.get("time/elapsed_seconds", 0)
    steps = last["agent_steps"] - first["agent_steps"]
    return steps / seconds if seconds > 0 else last.get("time/steps_per_second")


def describe(statuses: Sequence[Status]) -> str:
    rows = [["Run", "State", "Steps", "Budget", "Steps/s", "Time left", "Score"]]
    for status in statuses:
        counts = (status.agent_steps, status.total_steps, status.steps_per_second)
        rows.append(
            [
                status.run,
                status.state,
                *("-" if count is None else f"{count:,.0f}" for count in counts),
                tqdm.format_interval(status.seconds_left) if status.seconds_left else "-",
                _shown_score(status),
            ]
        )
    errors = [f"\n{status.run} failed: {gist(status.error)}" for status in statuses if status.error]
    return "\n".join([format_table(rows, text_columns=2), *errors])


def _shown_score(status: Status) -> str:
    if status.score is None and status.route_score is not None:
        return f"route {status.route_score:,.6g}"
    return "-" if status.score is None else f"{status.score:,.5g}"


def gist(error: str) -> str:
    """On one line, and of a traceback only what follows its last frame."""
    return " ".join(re.split(r'(?m)^  File ".*\n(?: .*\n)*', error)[-1].split())[:300]
