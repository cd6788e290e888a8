"""A moment of an episode that an environment can return to. `Environment.restore` is the one way back.

An emulator loads its state (atari_env.py). Any other environment plays the episode again (replay.py): from
its reset, or from a copy on the way (copies.py).
"""

from typing import Any, NamedTuple

from rnd.environments.frames import Frame, pack_frame


class NotRestorable(Exception):
    """Its message is the cause."""


class Snapshot(NamedTuple):
    """Builtins only. It has the emulator's state, or else what a replay needs."""

    emulator: bytes = b""
    generators: str = ""  # as JSON: an emulator's for sticky actions, or a replay's from before the reset
    seed: int | None = None  # of the last reset that had one
    is_first: bool = True  # that reset began this episode
    actions: tuple[Any, ...] = ()
    # A replay must arrive at both of these, where they are given.
    frame: bytes = b""  # packed
    checksum: int | None = None  # of the frame, the score and the generators

    def as_start(self, frame: Frame) -> "Snapshot":
        """To begin episodes from: with the frame, and with new sticky actions each time."""
        return self._replace(frame=pack_frame(frame), generators="" if self.emulator else self.generators)

    def fields(self) -> dict[str, Any]:
        """For a checkpoint. `weights_only` cannot load empty bytes, so defaults are left out."""
        return {name: value for name, value in self._asdict().items() if value != self._field_defaults[name]}
