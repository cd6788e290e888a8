"""The sizes of a replay, of its windows and of its batches.

Each environment writes a lane of rows, a row for each state, round and round. An item is a window that begins
at every `period`-th row of a lane: `burn_in` steps, the `length` steps to learn from, and `ahead` more states
to bootstrap from. A transition of DQN is the window of length 1.
"""

from dataclasses import dataclass

from environments.contract import PART_DTYPES, EnvSpec
from util.config import Config
from util.shared import Layout, layout_bytes


@dataclass(frozen=True)
class Geometry:
    shapes: dict[str, tuple[int, ...]]
    lanes: int
    items_per_lane: int
    period: int
    stack: int
    burn_in: int
    length: int
    ahead: int
    memory_size: int

    @classmethod
    def of(cls, config: Config, spec: EnvSpec, memory_size: int) -> "Geometry":
        lanes, period = config.num_workers, config.sequence_period
        window = (config.frame_stack, config.burn_in_steps, config.sequence_steps, config.return_steps)
        return cls(
            spec.shapes, lanes, -(-config.replay_size // (lanes * period)), period, *window, memory_size
        )

    @property
    def rows(self) -> int:
        return self.items_per_lane * self.period

    @property
    def span(self) -> int:
        """The states in a window."""
        return self.burn_in + self.length + self.ahead

    @property
    def history(self) -> int:
        """The rows that a window needs before it: for its first stack, and the action that led there."""
        return max(1, self.stack - 1)

    @property
    def bytes(self) -> int:
        return layout_bytes(self.layout()) + 9 * self.lanes * self.items_per_lane  # with the sum tree

    def layout(self) -> Layout:
        rows = (self.rows, self.lanes)
        return {
            **{name: ((*rows, *shape), PART_DTYPES[name]) for name, shape in self.shapes.items()},
            "ages": (rows, "int32"),
            "actions": (rows, "int16"),
            "rewards": (rows, "float32"),
            "terminated": (rows, "bool"),
            "errors": (rows, "float32"),  # of the actor's Q-values
            "memory": ((self.items_per_lane, self.lanes, self.memory_size), "float32"),
        }

    def batch_layout(self, size: int) -> Layout:
        """`rnd.rollout.Batch` explains the arrays that the learner reads."""
        steps, frames = (self.span - 1, size), (self.stack - 1 + self.span, size)
        return {
            **{name: ((*frames, *shape), PART_DTYPES[name]) for name, shape in self.shapes.items()},
            "ages": ((self.span, size), "int32"),
            "previous": ((self.span, size, 2), "float32"),
            "memory": ((1, size, self.memory_size), "float32"),
            "actions": (steps, "int64"),
            "rewards": (steps, "float32"),
            "terminated": (steps, "bool"),
            "is_step": (steps, "bool"),
            "weights": ((size,), "float32"),
            # Written by the learner: uniform random numbers that choose the items, and what it made of them.
            "draws": ((size,), "float64"),
            "errors": ((self.length, size), "float32"),
        }
