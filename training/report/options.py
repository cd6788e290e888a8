"""What a user chooses of a report. Values are read as settings are, from flags or from Python."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from rnd.util.config.layers import cause_of
from rnd.util.config.values import Float
from rnd.util.errors import BadInput


def _printable(text: str) -> str:
    if re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", text):
        raise ValueError("it holds a control character")
    return text


def _not_blank(label: str) -> str:
    if not label.strip():
        raise ValueError("a label is empty")
    return label


def _sides(size: Any) -> Any:
    sides = re.split("[xX\N{MULTIPLICATION SIGN}]", size) if isinstance(size, str) else size
    if not isinstance(sides, list | tuple) or len(sides) != 2:
        raise ValueError("expected a width and a height in inches, like 3.3x2.5")
    return sides


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("the value that counts as 0 must be below the one that counts as 1")
    return ends


_Text = Annotated[str, Field(max_length=200), AfterValidator(_printable)]
_Inches = Annotated[Float, Field(ge=1.5, le=20)]


class ReportOptions(BaseModel, frozen=True):
    """The flags of `rnd report` say what each means."""

    metric: str | None = None
    target: Float | None = None
    baseline: str | None = None
    normalize: dict[str, Annotated[tuple[Float, Float], AfterValidator(_rising)]] = {}
    labels: dict[str, Annotated[_Text, AfterValidator(_not_blank)]] = {}
    title: _Text | None = None
    xlabel: _Text | None = None
    ylabel: _Text | None = None
    size: Annotated[tuple[_Inches, _Inches], BeforeValidator(_sides)] | None = None

    @classmethod
    def read(cls, arguments: Mapping[str, Any]) -> "ReportOptions":
        """From a command's arguments, among which None is a default."""
        given = {name: arguments[name] for name in cls.model_fields if arguments.get(name) is not None}
        try:
            return cls(**given)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise BadInput(f"the report's {name} cannot be {given[name]!r:.80}: {cause_of(error)}") from None
