"""A run's settings may be a stranger's text, and its folder may hold the code that they name."""

import sys
from collections.abc import Collection, Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from rnd.environments.user_modules import LIBRARIES, user_folders
from rnd.util.config.schema import Config, key_of
from rnd.util.errors import BadInput
from rnd.util.run_folder import is_run_folder


def refuse_strangers_code(opened: Path, config: Config, named: Collection[str]) -> None:
    """Raises BadInput if a setting would import code from the folder of `opened`, unless the user `named` it.

    `opened` is a run folder, a checkpoint or a run's config.yaml. Nothing is imported to find out.
    """
    folder = (opened if opened.is_dir() else opened.parent).absolute()
    folder = (folder.parent if folder.name == "checkpoints" else folder).resolve()
    if Path.cwd().is_relative_to(folder) and not is_run_folder(folder):
        return  # a file among the user's own
    for name in {"env_name", "env_wrappers", "bonus", "encoder"} - set(named):
        value = getattr(config, name)
        for entry in value if isinstance(value, list) else [value]:
            module = (entry if isinstance(entry, str) else next(iter(entry))).rpartition(":")[0]
            for file in _files_that_may_run(module) if module else ():
                if file.is_relative_to(folder) and not str(file).startswith(LIBRARIES):
                    raise BadInput(
                        f"its {key_of(name)} would run {file}, from the folder that is being opened. "
                        f"If you trust that code, give {key_of(name)} yourself, or open a copy of the "
                        "checkpoint in the current folder"
                    )


def _files_that_may_run(module: str) -> Iterator[Path]:
    """It, its packages, and the current folder's modules, which come first in the imports that it makes."""
    path = [*user_folders(), *sys.path]
    for part in module.split("."):
        if (spec := PathFinder.find_spec(part, path)) is None:
            break
        if spec.origin:
            yield from (Path(spec.origin).absolute(), Path(spec.origin).resolve())
        path = [str(Path(folder, part)) for folder in path]
    yield from (
        (*Path.cwd().glob("*.py"), *Path.cwd().glob("*/__init__.py")) if is_run_folder(Path.cwd()) else ()
    )
