"""What a bonus or an encoder is told about the run that builds it."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import NamedTuple


class Grid(NamedTuple):
    """A small array of integer symbols, such as MiniGrid's view, within the flattened vector."""

    start: int  # the index of its first number
    shape: tuple[int, ...]  # (H, W) or (H, W, C)


@dataclass(frozen=True)
class Spec:
    # Of one frame, by part: an "image" (C, H, W) of uint8, a "vector" (D,) of float32, or both.
    shapes: Mapping[str, tuple[int, ...]]
    actions: int  # how many: the discrete actions, the choices of all components, or the continuous numbers
    frame_stack: int = 1
    num_envs: int = 1  # the N of the transitions that a bonus with state will be given
    normalize_images: bool = False
    grids: tuple[Grid, ...] = ()
    bonus_size: int = 512
    bonus_outputs: int | None = None
    continuous: bool = False
    components: tuple[int, ...] = ()  # the choices of each, where an action is an index for each component
    panel_rows: int = 0  # so many of the image's last rows show a Closeup or a Clock, and not the screen


class ExtensionError(ValueError):
    """A bonus or an encoder breaks its contract. The message is complete without a traceback."""


def check_option(name: str, value: object, lowest: float, highest: float) -> None:
    """A bonus's option must be a number in this range, and whole if the bounds are."""
    is_whole = isinstance(lowest, int)
    if not isinstance(value, Integral if is_whole else Real) or not lowest <= float(value) <= highest:
        kind = "a whole number" if is_whole else "a number"
        raise ExtensionError(f"{name} must be {kind} from {lowest:,} to {highest:,}, not {value!r:.60}")
