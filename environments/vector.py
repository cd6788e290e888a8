"""The one protocol for a batch of environments. `backends/` implements it, and the runner knows no more.

A back end is given the rollout slots (training/collect/buffers.py), which have a column for each environment.
It reads the actions there and writes what follows, so frames are stored once. An episode that a step ends is
begun anew within that step, and the last frame of a truncated one goes to the slot's `final_` arrays.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from rnd.environments.episodes import Episode
from rnd.environments.recording import Shot
from rnd.environments.starts import MakeStarts

SavedEpisode = dict[str, Any]  # builtins: a `snapshot`, the `episode` and `starts`, or `why_not_restorable`


class VectorEnvironment(Protocol):
    envs: range  # which of the run's environments it holds. Column 0 is the first of them
    blocks: Sequence[range]  # columns that only ever step together, in order

    def set_starts(self, make: MakeStarts) -> None:
        """Where episodes begin from now on, if not at the reset."""

    def reset(self, slot: int, purpose: str, columns: list[int] | None = None) -> None:
        """Begin new episodes at the slot's state 0, seeded by `purpose`. By default in all columns."""

    def send(self, slot: int, step: int, block: range) -> None:
        """Start taking step number `step` in a block."""

    def recv(self, seconds: float | None) -> dict[range, list[Episode]]:
        """The blocks that have taken their step, with the episodes that it ended.

        It returns as soon as there are any, or with none after `seconds`.
        """

    def snapshot(self) -> list[SavedEpisode]:
        """Of each column. No step may be under way."""

    def restore(self, saved: list[SavedEpisode]) -> dict[int, str]:
        """Returns the cause for each column where that could not be done. Those then need a reset."""

    def retire(self, columns: list[int]) -> None:
        """What these play is of no more interest."""

    def take_shots(self) -> list[Shot]:
        """For a video, if it was made with one: the steps of column 0's first episode since the last call."""
