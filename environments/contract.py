"""What every environment offers: single frames, raw rewards, and snapshots where it can."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from rnd.environments.frames import Frame, Shapes
from rnd.environments.snapshot import Snapshot

Choice = int | Sequence[int] | Sequence[float]  # an action as the policy has it: see EnvSpec
PARALLEL_ENV = "parallel_env"  # the function of a module that makes a PettingZoo environment


def is_multi_agent(env_name: str) -> bool:
    return env_name.endswith(f":{PARALLEL_ENV}")


@dataclass(frozen=True)
class EnvSettings:
    """The settings of the same names in docs/settings.md."""

    env_name: str
    env_kwargs: dict[str, Any]
    env_wrappers: list[Any]
    use_action_masks: bool
    max_steps_per_episode: int
    image_height: int
    image_width: int
    use_sticky_action: bool
    sticky_action_prob: float
    frame_skip: int
    noop_starts: int
    terminal_on_life_loss: bool
    seed: int
    clock: bool = False
    closeup: bool = False
    env_backend: str = "workers"
    reset_options: dict[str, Any] = field(default_factory=dict)
    position_keys: Sequence[str] = ()
    share_policy: bool = False
    trained_on: dict[str, Any] | None = None  # a spec's `signature`, which the spaces are read to fit


@dataclass(frozen=True)
class EnvSpec:
    """What the trainer must know of an environment before it makes buffers and networks."""

    shapes: Shapes
    actions: int  # how many: the discrete actions, the choices of all components, or the continuous numbers
    frames_per_step: int
    notes: tuple[str, ...] = ()
    area: str = ""  # what logs call the areas of its world, if its steps have a Position
    map_shape: tuple[int, ...] = ()  # areas, rows and columns, if a Position has all three
    position_keys: tuple[
        str, ...
    ] = ()  # of the info that gives its Position, as a column and a row in area 0
    grids: tuple[tuple[int, tuple[int, ...]], ...] = ()  # the start and shape of integer arrays in the vector
    renders: bool = False  # it has the render mode rgb_array
    registration: dict[str, str] | None = None  # what a Gymnasium id stands for
    parts: tuple[str, ...] = ()  # each array of its observations and actions in words, in the order read
    faults: tuple[str, ...] = ()  # a new run is refused for them, and one that exists goes on with a warning
    continuous: bool = False
    components: tuple[int, ...] = ()  # the choices of each, where an action is an index for each component
    choices: tuple[int, ...] = ()  # of each component of a discrete Gymnasium space, joint head or not
    masked: bool = False  # the vector ends with a flag for each of `actions`, 1 where it is allowed
    agents: dict[str, "EnvSpec"] = field(default_factory=dict)  # a PettingZoo environment's, by name
    share_policy: bool = False
    batched: bool = False  # it comes as a VectorEnv, which has no snapshots
    spends_steps_on_resets: bool = False  # and cannot reset one environment but by stepping all

    @property
    def has_image(self) -> bool:
        return "image" in self.shapes

    @property
    def signature(self) -> dict[str, Any]:
        """What a checkpoint's networks depend on, in builtins. A key that is missing is unknown."""
        if self.agents:  # a list, since their order is that of the slots and the actor's weights
            return {"agents": [[name, own.signature] for name, own in self.agents.items()]}
        return {
            "shapes": {name: list(shape) for name, shape in self.shapes.items()},
            "actions": self.actions,
            "continuous": self.continuous,
            "components": list(self.components),
            **({"choices": list(self.choices)} if self.choices else {}),
            **({"parts": list(self.parts)} if self.parts else {}),
        }

    @property
    def policies(self) -> list["PolicySpec"]:
        """Those that a PettingZoo environment's agents need."""
        if self.share_policy and self.agents:
            return [PolicySpec("shared", tuple(self.agents), next(iter(self.agents.values())))]
        return [PolicySpec(name, (name,), spec) for name, spec in self.agents.items()]

    @property
    def action_shape(self) -> tuple[int, ...]:
        return (self.actions,) if self.continuous else (len(self.components),) if self.components else ()

    @property
    def action_dtype(self) -> str:
        return "float32" if self.continuous else "int64"


class PolicySpec(NamedTuple):
    name: str
    agents: tuple[str, ...]  # those that it acts for
    spec: EnvSpec  # of any of them


class Position(NamedTuple):
    """Where the player is, for the logs and the map. The agent never sees it."""

    area: int
    row: float = 0
    column: float = 0


class Step(NamedTuple):
    frame: Frame
    reward: float
    terminated: bool
    truncated: bool
    life_lost: bool = False
    info: Mapping[str, Any] = {}  # for the logs, never for the agent: see environments/episodes.py
    position: Position | None = None
    task_reward: float | None = None  # before EnvWrappers, if there are any. Scores are of this one

    @property
    def points(self) -> float:
        return self.reward if self.task_reward is None else self.task_reward


class Environment(Protocol):
    spec: EnvSpec
    heartbeat: Callable[[], None]  # it calls this at every step, to tell a long replay from a hang

    def reset(self, seed: int | None = None) -> Frame: ...

    def step(self, action: Any) -> Step: ...

    def allows(self, action: Any) -> bool: ...

    def any_choice(self) -> Any:
        """An action that is allowed now."""

    def render(self) -> np.ndarray:
        """The screen in color, [H, W, 3] uint8, for a video."""

    def emulator_state(self) -> bytes:
        """A Snapshot's `emulator`, which is empty where the way back is a replay."""

    def snapshot(self) -> Snapshot:
        """From it, `restore` continues exactly. Raises NotRestorable."""

    def restore(self, snapshot: Snapshot) -> None:
        """After a NotRestorable, the environment needs a reset."""

    def close(self) -> None: ...
