"""Importing our packages and a user's modules side by side, although both may be called `util`."""

import importlib.util
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parent.parent  # the folder that holds our packages
GENERIC_NAMES = ("environments", "training", "util")
PATH_VARIABLE = "RND_CALLER_PATH"  # the sys.path of whoever called rnd.train, or PYTHONPATH of `rnd`
_set_aside: dict[Path | None, dict[str, ModuleType]] = {}  # what earlier blocks imported, by its location


@contextmanager
def generic_names_from(folders: Sequence[str]) -> Iterator[None]:
    """Within this block, each of the GENERIC_NAMES that `folders` hold means what they hold.

    What was imported keeps working afterwards, but its own later imports see the names' usual meaning.
    """
    found = {name: spec for name in GENERIC_NAMES if (spec := PathFinder.find_spec(name, folders))}
    clashing = {name: spec for name, spec in found.items() if _location(spec) != _location(_usual(name))}

    class Finder:
        """sys.path alone is not enough: a user's folder without __init__.py loses to any package."""

        @staticmethod
        def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
            return clashing.get(name)

    hidden = {key: module for name in clashing for key, module in _remove(name).items()}
    for spec in clashing.values():
        sys.modules.update(_set_aside.get(_location(spec), {}))
    sys.meta_path.insert(0, Finder)
    try:
        yield
    finally:
        sys.meta_path.remove(Finder)
        _set_aside.update({_location(spec): _remove(name) for name, spec in clashing.items()})
        sys.modules.update(hidden)


def _usual(name: str) -> ModuleSpec | None:
    return sys.modules[name].__spec__ if name in sys.modules else importlib.util.find_spec(name)


def _location(spec: ModuleSpec | None) -> Path | None:
    place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    return Path(place).resolve() if place else None


def _remove(package: str) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == package}
