"""`rnd.train` and the `rnd` command: both run `training` in a fresh interpreter.

`rnd.train` relays its output, errors and interrupts. Its other end is `training/commands/launched.py`.
"""

import fcntl
import json
import numbers
import os
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rnd.imports import GENERIC_NAMES, PATH_VARIABLE, ROOT


def train(config: str | os.PathLike[str] | Mapping[str, Any] | None = None, **overrides: Any) -> Path:
    """Train, or resume when the run folder holds this run, and return the run folder.

    Args:
        config: a preset's name, the path of a YAML file, or a mapping of settings.
        overrides: settings in snake_case, which win over `config`. A `module:Class` may be the class.

    Raises:
        ValueError: a setting, an environment or a checkpoint was refused.
        RuntimeError: the training failed, or another process stopped it.
        KeyboardInterrupt: on an interrupt, once the run is saved.
    """
    if not isinstance(config, str | os.PathLike | Mapping | None):
        raise ValueError(f"config must be a preset's name, a path or a mapping, not {config!r}")
    # Above the standard streams' numbers, one of which is free if the caller was started without it.
    with tempfile.TemporaryFile() as file, os.fdopen(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3)) as answer:
        request = {"config": config, "overrides": overrides, "path": sys.path, "answer": answer.fileno()}
        status = _run(json.dumps(_named(request), default=_plain), answer.fileno())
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


def _named(tree: Any, depth: int = 0) -> Any:
    """With plain dicts, and with names for the classes that are keys, as wrappers with arguments are.

    Within a setting's value, tuples and arrays get the tags of util/arguments.py, or JSON would make lists.
    """
    if isinstance(tree, Mapping):
        return {
            _importable_name(key) if isinstance(key, type) else key: _named(tree[key], depth + 1)
            for key in tree
        }
    is_within_a_value = depth > 2  # below the request, the settings, and the value itself
    if isinstance(tree, list | tuple):
        items = [_named(item, depth + 1) for item in tree]
        return {"tuple": items} if is_within_a_value and isinstance(tree, tuple) else items
    return {"array": tree.tolist()} if is_within_a_value and getattr(tree, "ndim", False) else tree


def _plain(value: Any) -> Any:
    """What JSON cannot hold: a class travels as its name, numpy as builtins, and a path as text."""
    if isinstance(value, type):
        return _importable_name(value)
    if hasattr(value, "state_dict") or hasattr(value, "action_space"):
        raise ValueError(
            f"pass the class {type(value).__name__} and not an instance, with its arguments in "
            "bonus_options, encoder_options or env_kwargs"
        )
    # A float32's digits are those that it prints, and not those of the nearest float64.
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Rational):
        return float(str(value))
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _importable_name(kind: type) -> str:
    name, module = kind.__qualname__, sys.modules.get(kind.__module__)
    if kind.__module__ == "__main__" or "<locals>" in name or not getattr(module, "__file__", None):
        raise ValueError(
            f"{kind.__name__} cannot be imported for the training, as it is defined in a script, a "
            f"notebook or a function. Put it at the top level of a file such as my_module.py (in a notebook, "
            f"with %%writefile), and use `from my_module import {kind.__name__}`"
        )
    return f"{kind.__module__}:{name}"


def _python_path() -> str:
    """The caller's, less any folder that would hide our packages. Environment workers still get those."""
    generic = [name + ending for name in GENERIC_NAMES for ending in (".py", "/__init__.py")]
    theirs = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    paths = [entry for entry in theirs if not any(Path(entry, name).exists() for name in generic)]
    # On PYTHONPATH, site-packages would come before the standard library.
    installed = ROOT in (
        Path(folder).resolve() for folder in (*site.getsitepackages(), site.getusersitepackages())
    )
    return os.pathsep.join(paths if installed else [str(ROOT), *paths])


def _run(request: str, answer_descriptor: int) -> int:
    on_terminal = sys.stdout is not None and sys.stdout.isatty()
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "training", "launched"],
        env={**os.environ, "PYTHONPATH": _python_path(), "PYTHONIOENCODING": "utf-8"},
        stdin=subprocess.PIPE,
        # A notebook shows only what passes through sys.stdout; a terminal gets the progress bar.
        stdout=None if on_terminal else subprocess.PIPE,
        stderr=None if on_terminal else subprocess.STDOUT,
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
                    with suppress(OSError):  # nobody reads it any more
                        print(line, end="", flush=True)
                process.wait()
                break
            except KeyboardInterrupt:
                interrupted = True
                process.send_signal(signal.SIGINT)
    if interrupted:
        raise KeyboardInterrupt
    return process.returncode
