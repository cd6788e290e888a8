"""Importing the module of `module:EnvId` or `module:Class`, from the user's own folders first."""

import importlib
import inspect
import site
import sys
import sysconfig
import traceback
from pathlib import Path
from typing import Any

from rnd.util.errors import BadInput

LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PACKAGE = f"{Path(__file__).parent.parent}/"


def import_user_class(name: str, base: Any, base_name: str, or_function: bool = False) -> Any:
    """The class that `module:Class` names. Settings may be a stranger's, so it must derive from `base`.

    With `or_function`, it may also be a function that the user's own folders define.
    """
    module, _, path = name.partition(":")
    found = import_user_module(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    if found is None:
        raise BadInput(f"the module {module} has no {path}")
    if not (issubclass(found, base) if isinstance(found, type) else or_function and _is_users_own(found)):
        other = ", nor a function in a file of your own" * or_function
        raise BadInput(f"{path} is not a class that derives from {base_name}{other}, so it was not called")
    return found


def _is_users_own(function: Any) -> bool:
    if not inspect.isfunction(function := inspect.unwrap(function)):
        return False
    file, package = Path(function.__code__.co_filename).resolve(), Path(_PACKAGE)
    others = [*map(Path, (*LIBRARIES, *site.getsitepackages(), site.getusersitepackages())), package]
    others += package.iterdir()  # in a clone, links lead out of the package
    return file.is_file() and not any(file.is_relative_to(other.resolve()) for other in others)


def import_user_module(name: str) -> Any:
    """The user's folders come first during the import, and stay last for what the module imports later."""
    if "__main__" in name.split("."):
        raise BadInput(f"importing {name} would run a program. Put your code into a module of its own")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    sys.path[:0] = folders = user_folders()
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise BadInput(f"importing {name} failed: {describe_error(error)}") from error
    finally:
        for folder in folders:
            sys.path.remove(folder)


def user_folders() -> list[str]:
    """The current folder, and those on the path that hold no library."""
    return [str(Path.cwd()), *(entry for entry in sys.path if not entry.startswith(LIBRARIES))]


def describe_error(error: BaseException) -> str:
    """On one line, with the innermost place that is neither ours nor a library's."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((*LIBRARIES, _PACKAGE, "<"))
    ]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {' '.join(str(error).split()):.500}{where}"
