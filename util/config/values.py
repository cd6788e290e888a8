"""The types of the settings. Each reads a value as people type it, from a file, a flag or Python."""

import os
import re
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

_BOOLS = dict.fromkeys(["true", "yes", "y", "on", "1"], True)
_BOOLS |= dict.fromkeys(["false", "no", "n", "off", "0"], False)
_NOTHING = ("none", "null", "~")


def _word(value: Any) -> str:
    return str(value).strip().lower()


def _decimal(value: Any) -> Decimal:
    text = _word(value).replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"[-+]?[\d.]*\d[, '][\d., ']+(e[-+]?\d+)?", text):
        raise ValueError("write a number with a decimal point and no separators, like 0.0001 or 10000")
    try:
        number = Decimal(text)
    except InvalidOperation:
        raise ValueError("expected a number") from None
    if not number.is_finite() or (number and number.adjusted() > 30):
        raise ValueError("expected a finite number below 1e30")
    return number


def _float(value: Any) -> float:
    return float(_decimal(value))


def _int(value: Any) -> int:
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", _word(value)):  # ten, or ten thousand?
        raise ValueError("expected a whole number, with no separator between thousands")
    number = _decimal(value)
    if number != number.to_integral_value():
        raise ValueError("expected a whole number")
    return int(number)


def read_bool(value: Any) -> bool:
    if _word(value) not in _BOOLS:
        raise ValueError("expected true or false")
    return _BOOLS[_word(value)]


def _device(value: Any) -> str:
    name = _word(value).replace(" ", "")
    if not re.fullmatch(r"auto|cpu|xla|cuda(:(0|[1-9]\d?))?", name):
        raise ValueError("expected auto, cpu, cuda, cuda:<n> or xla")
    return name


def _name(value: Any) -> str:
    if not isinstance(value, str) or _word(value) in _NOTHING:
        raise ValueError("expected a name")
    return value.strip()


def read_class_name(value: Any, ours: tuple[str, ...] = ()) -> str:
    """One of `ours` in any case, or `module:Class`."""
    if _word(value) in ours:
        return _word(value)
    if not isinstance(value, str) or not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name := value.strip()):
        raise ValueError(
            f"expected {', '.join(ours)} or module:Class"
            if ours
            else f"expected module:Class, not {value!s:.60}"
        )
    if name.partition(":")[0].endswith(".py"):
        raise ValueError("expected module:Class, without the .py")
    return name


def class_name(*ours: str) -> BeforeValidator:
    return BeforeValidator(lambda value: read_class_name(value, ours))


def _portable_path(value: Any) -> str:
    """Relative where it lies in the current folder, so that it names the same run when that has moved."""
    path = _path(value)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or re.search(r"[\x00-\x1f]", str(value)):
        raise ValueError("expected a path")
    try:
        os.fsencode(value)
    except UnicodeEncodeError:
        raise ValueError("this locale cannot spell it; set PYTHONUTF8=1") from None
    if isinstance(value, Path):
        return value.expanduser().absolute()
    text = str(value).strip()
    # A $ in the name of a folder that exists is no variable.
    there = next((path for path in (Path(text), *Path(text).parents) if os.path.lexists(path)), Path())
    head, tail = (f"{there}/", str(Path(text).relative_to(there))) if "$" in str(there) else ("", text)
    for braced, bare in re.findall(r"\$\{(\w+)\}|\$(\w+)", tail):
        if not os.environ.get(braced or bare):
            raise ValueError(f"the environment variable {braced or bare} is not set")
    try:
        return Path(head + os.path.expandvars(tail)).expanduser().absolute()
    except RuntimeError:
        raise ValueError("its ~ names no known home folder") from None


def _or_nothing(*words: str) -> BeforeValidator:
    return BeforeValidator(lambda value: None if _word(value) in (*_NOTHING, *words) else value)


Int = Annotated[int, BeforeValidator(_int)]
Float = Annotated[float, BeforeValidator(_float)]
Bool = Annotated[bool, BeforeValidator(read_bool)]
Name = Annotated[str, BeforeValidator(_name)]
Device = Annotated[str, BeforeValidator(_device)]
OptionalPath = Annotated[Annotated[Path, BeforeValidator(_path)] | None, _or_nothing()]
PortablePath = Annotated[Annotated[str, BeforeValidator(_portable_path)] | None, _or_nothing()]
OptionalInt = Annotated[Int | None, _or_nothing()]
AutoInt = Annotated[Int | None, _or_nothing("auto")]
AutoFloat = Annotated[Float | None, _or_nothing("auto")]
FloatOrOff = Annotated[Float | None, _or_nothing("off", "false", "no")]
ANY_CASE = BeforeValidator(_word)
