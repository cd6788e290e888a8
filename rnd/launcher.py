"""`rnd.train` and the `rnd` command: both run `training` in a fresh interpreter.

`rnd.train` relays its output, errors and interrupts. Its other end is `training/commands/launched.py`.
"""

import json
import os
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

PATH_VARIABLE = "RND_CALLER_PATH"  # environments/user_modules.py looks for the user's modules there


def train(config: str | os.PathLike[str] | Mapping[str, Any] | None = None, **overrides: Any) -> Path:
    """Train, or resume when the run folder holds this run, and return the run folder.

    Args:
        config: a preset's name, the path of a YAML file, or a mapping of settings.
        overrides: settings in snake_case, which win over `config`.

    Raises:
        ValueError: a setting, an environment or a checkpoint was refused.
        RuntimeError: the training failed, or another process stopped it.
        KeyboardInterrupt: on an interrupt, once the run is saved.
    """
    if not isinstance(config, str | os.PathLike | Mapping | None):
        raise ValueError(f"config must be a preset's name, a path or a mapping, not {config!r}")
    with tempfile.TemporaryFile("w+") as answer:
        request = {"config": config, "overrides": overrides, "path": sys.path, "answer": answer.fileno()}
        status = _run(json.dumps(request, default=_plain), answer.fileno())
        answer.seek(0)
        outcome = json.loads(answer.read() or "{}")
    if status == 0:
        return Path(outcome["folder"])
    message = outcome.get("error", f"training ended with status {status}")
    raise ValueError(message) if status == 2 else RuntimeError(message)


def command() -> None:
    """The `rnd` command. It starts afresh too, or a util.py on PYTHONPATH would hide our package."""
    environment = {
        **os.environ,
        "PYTHONPATH": _python_path(),
        PATH_VARIABLE: os.environ.get("PYTHONPATH", ""),
    }
    os.execve(sys.executable, [sys.executable, "-P", "-m", "training", *sys.argv[1:]], environment)


def _plain(value: Any) -> Any:
    """What JSON cannot hold: paths and numpy numbers travel as text, which the schema reads."""
    return dict(value) if isinstance(value, Mapping) else str(value)


def _python_path() -> str:
    """The caller's, less any folder that would hide our packages. Environment workers still get those."""
    root = Path(__file__).resolve().parent.parent
    generic = [
        name + ending for name in ("environments", "training", "util") for ending in (".py", "/__init__.py")
    ]
    theirs = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    paths = [entry for entry in theirs if not any(Path(entry, name).exists() for name in generic)]
    # On PYTHONPATH, site-packages would come before the standard library.
    installed = root in (
        Path(each).resolve() for each in (*site.getsitepackages(), site.getusersitepackages())
    )
    return os.pathsep.join(paths if installed else [str(root), *paths])


def _run(request: str, answer_descriptor: int) -> int:
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "training", "launched"],
        env={**os.environ, "PYTHONPATH": _python_path(), "PYTHONIOENCODING": "utf-8"},
        stdin=subprocess.PIPE,
        # A notebook shows only what passes through sys.stdout; a terminal gets the progress bar.
        stdout=None if sys.stdout.isatty() else subprocess.PIPE,
        stderr=None if sys.stdout.isatty() else subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        pass_fds=[answer_descriptor],
        start_new_session=True,  # or Ctrl-C would arrive twice, and the second one skips the save
    ) as process:
        assert process.stdin is not None
        print(request, file=process.stdin, flush=True)
        interrupted = False
        while True:
            try:
                for line in process.stdout or ():
                    print(line, end="", flush=True)
                process.wait()
                break
            except KeyboardInterrupt:
                interrupted = True
                process.send_signal(signal.SIGINT)
    if interrupted:
        raise KeyboardInterrupt
    return process.returncode
