"""Where an episode begins. A back end plays each environment through its `Starts`."""

from collections.abc import Callable
from typing import Any

from rnd.environments.contract import Environment, Step
from rnd.environments.frames import Frame


class Starts:
    """At the reset. A subclass restores snapshots instead, and may end episodes early.

    Attributes:
        measures: None, unless the episode began elsewhere. It then counts in no score and on no map, and
            only the means of these are logged.
    """

    def __init__(self, env: Environment) -> None:
        self.env = env
        self.measures: dict[str, float] | None = None

    def begin(self, seed: int | None = None) -> Frame:
        self.measures = None
        return self.env.reset(seed)

    def step(self, action: Any) -> Step:
        return self.env.step(action)

    def state_dict(self) -> dict[str, Any]:
        return {"measures": self.measures}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """In a branch, the state may be that of another kind of Starts."""
        self.measures = state["measures"]


MakeStarts = Callable[[Environment, int], Starts]  # for the run's environment of that number
