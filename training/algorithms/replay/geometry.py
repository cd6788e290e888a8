"""The sizes of a replay, of its windows and of its batches.

Each environment writes a lane of rows, a row for each state, round and round. An item is a window that begins
at every `period`-th row of a lane: `burn_in` steps, the `length` steps to learn from, and `ahead` more states
to bootstrap from. A transition of DQN is the window of length 1.
"""

from dataclasses import dataclass

from rnd.environments.contract import EnvSpec
from rnd.environments.frames import PART_DTYPES
from rnd.util.config.schema import Config
from rnd.util.shared import Layout, layout_bytes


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
    hidden_state_size: int
    stores_intrinsic: bool = False  # for a bonus that cannot score replayed steps

    @classmethod
    def of(
        cls, config: Config, spec: EnvSpec, hidden_state_size: int, stores_intrinsic: bool = False
    ) -> "Geometry":
        lanes, period = config.num_workers, config.sequence_period
        window = (config.frame_stack, config.burn_in_steps, config.sequence_steps, config.return_steps)
        return cls(
            spec.shapes,
            lanes,
            -(-config.replay_size // (lanes * period)),
            period,
            *window,
            hidden_state_size,
            stores_intrinsic,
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
            **({"intrinsic": (rows, "float32")} if self.stores_intrinsic else {}),
            "hidden_states": ((self.items_per_lane, self.lanes, self.hidden_state_size), "float32"),
        }

    def batch_layout(self, size: int) -> Layout:
        """`rnd.rollout.Batch` explains the arrays that the learner reads."""
        steps, frames = (self.span - 1, size), (self.stack - 1 + self.span, size)
        return {
            **{name: ((*frames, *shape), PART_DTYPES[name]) for name, shape in self.shapes.items()},
            "ages": ((self.span, size), "int32"),
            "previous": ((self.span, size, 2), "float32"),
            "hidden_states": ((1, size, self.hidden_state_size), "float32"),
            "actions": (steps, "int64"),
            "rewards": (steps, "float32"),
            "terminated": (steps, "bool"),
            "is_step": (steps, "bool"),
            **({"intrinsic": (steps, "float32")} if self.stores_intrinsic else {}),
            "weights": ((size,), "float32"),
            # Written by the learner: uniform random numbers that choose the items, and what it made of them.
            "draws": ((size,), "float64"),
            "errors": ((self.length, size), "float32"),
        }
