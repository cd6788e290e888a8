"""Importing the module of `module:EnvId` or `module:Class`, from the user's own folders first."""

import importlib
import sys
import sysconfig
import traceback
from pathlib import Path
from typing import Any

from rnd.util.errors import BadInput

LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PACKAGE = f"{Path(__file__).parent.parent}/"


def import_user_class(name: str, base: type, base_name: str) -> type:
    """The class that `module:Class` names. Settings may be a stranger's, so it must derive from `base`."""
    module, _, path = name.partition(":")
    found = import_user_module(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    if found is None:
        raise BadInput(f"the module {module} has no {path}")
    if not (isinstance(found, type) and issubclass(found, base)):
        raise BadInput(f"{path} is not a class that derives from {base_name}, so it was not called")
    return found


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
