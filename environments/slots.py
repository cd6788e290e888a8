"""Reading and writing a rollout slot, in which several agents are more columns.

With several, each policy has the arrays of an ordinary slot, with an axis for its A agents after that of the
environments. There are two views of it: one policy's, and one agent's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from rnd.environments.contract import EnvSpec
from rnd.environments.frames import PART_DTYPES, Frame
from rnd.util.shared import Layout, SharedArrays


def state_writer(slot: SharedArrays, state: int) -> Callable[[int | slice, Frame, Any], None]:
    """A function that writes the frame and the age of a column, or of several, into the rows of `state`."""
    ages, from_end = slot["ages"][state], state - len(slot["ages"])  # frames begin with rows of history
    rows = {name: slot[name][from_end] for name in PART_DTYPES if name in slot}

    def write(column: int | slice, frame: Frame, age: Any) -> None:
        ages[column] = age
        for name, row in rows.items():
            row[column] = frame.get(name, 0)

    return write


def frame_at(slot: SharedArrays, state: int, column: int) -> Frame:
    return {
        name: slot[name][state - len(slot["ages"]), column].copy() for name in PART_DTYPES if name in slot
    }


def joint_layout(spec: EnvSpec, layouts: list[Layout]) -> Layout:
    """From an ordinary layout for each of the spec's policies."""
    steps, envs = layouts[0]["rewards"][0]
    joint: Layout = {
        "truncated": ((steps, envs), "bool"),  # for any agent
        "rewards": ((steps, envs), "float32"),  # the largest in size, by which the learner explains a NaN
    }
    for number, (policy, layout) in enumerate(zip(spec.policies, layouts, strict=True)):
        present: Layout = {"present": ((steps + 1, envs), "bool")}  # the agent acts in this state
        for name, (shape, dtype) in (layout | present).items():
            joint[f"{number}/{name}"] = ((*shape[:2], len(policy.agents), *shape[2:]), dtype)
    return joint


class SlotView(SharedArrays):
    """Some of a slot's memory as an ordinary slot. It stays in the process that made it."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self._arrays = arrays


def policy_views(slot: SharedArrays, spec: EnvSpec) -> list[tuple[SharedArrays, EnvSpec, int]]:
    """Each policy's view and spec, and the columns that it has for each environment."""
    views = [
        (policy_view(slot, number), own.spec, len(own.agents)) for number, own in enumerate(spec.policies)
    ]
    return [*views] or [(slot, spec, 1)]


def policy_view(slot: SharedArrays, policy: int) -> SlotView:
    """[T, N A, ...]: column n A + a is the policy's agent a in environment n."""
    return SlotView(
        {
            name: array.reshape(len(array), array.shape[1] * array.shape[2], *array.shape[3:])
            for name, array in _arrays_of(slot, policy).items()
        }
    )


def agent_views(slot: SharedArrays, spec: EnvSpec) -> dict[str, SlotView]:
    """[T, N, ...], by the agents' names."""
    views = {}
    for number, policy in enumerate(spec.policies):
        arrays = _arrays_of(slot, number)
        for place, agent in enumerate(policy.agents):
            views[agent] = SlotView({name: array[:, :, place] for name, array in arrays.items()})
    return views


def _arrays_of(slot: SharedArrays, policy: int) -> dict[str, np.ndarray]:
    prefix = f"{policy}/"
    return {name.removeprefix(prefix): slot[name] for name in slot if name.startswith(prefix)}
