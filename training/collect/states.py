"""An actor's view of a slot, in which each environment stands at a step of its own."""

import numpy as np
import torch
from torch import Tensor

from rnd.environments.frames import PART_DTYPES
from rnd.rollout import gather, stack_indices
from rnd.util.devices import Device
from rnd.util.shared import SharedArrays


class States:
    """One state of each of the B environments in `columns`. All are read, and the `ready` ones are written.

    `steps` and `ready` are [N], for all the slot's columns.
    """

    def __init__(self, slot: SharedArrays, columns: range, steps: np.ndarray, ready: np.ndarray) -> None:
        self._slot, self.columns = slot, np.arange(columns.start, columns.stop)
        self._all_steps, self.steps, self.ready = steps, steps[self.columns], ready[self.columns]
        self._written = self.steps[self.ready], self.columns[self.ready]
        self.are_first, self.are_final = self._written[0][0] == 0, self._written[0][0] == len(slot["actions"])
        self._frames = {name: slot[name] for name in PART_DTYPES if name in slot}
        self.stack = len(next(iter(self._frames.values()))) - len(slot["actions"])

    @property
    def starts(self) -> Tensor:
        """[B] bool: the state is the first of its episode."""
        return torch.from_numpy(self._slot["ages"][self.steps, self.columns] == 0)

    def read(self, name: str, ahead: int = 0) -> Tensor:
        """A copy, [B, ...], of the rows `ahead` steps later. Past the array's end, the last row stands in."""
        array = self._slot[name]
        return torch.from_numpy(array[np.minimum(self.steps + ahead, len(array) - 1), self.columns])

    def write(self, name: str, values: Tensor, ahead: int = 0) -> None:
        steps, columns = self._written
        self._slot[name][steps + ahead, columns] = values.numpy()[self.ready]

    def newest_frames(self) -> dict[str, Tensor]:
        """Each part [B, 1, *shape]."""
        return {name: self.read(name, self.stack - 1).unsqueeze(1) for name in self._frames}

    def stacks(self) -> dict[str, Tensor]:
        """Each part [B, stack, *shape], as a copy that an encoder may change."""
        if self.stack == 1:  # on a small task, gathering would take a fifth of the actor's time
            return self.newest_frames()
        steps = self._all_steps
        ages = torch.from_numpy(self._slot["ages"][steps, np.arange(len(steps))])
        indices = stack_indices(ages.unsqueeze(0), self.stack, torch.from_numpy(steps).view(1, -1, 1))
        frames = {name: torch.from_numpy(part) for name, part in self._frames.items()}
        return gather(frames, indices[0, self.columns[0] : self.columns[-1] + 1])


class DeviceStacks:
    """The frame stacks on an accelerator. From one step to the next, only the newest frames are uploaded."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._stacks: dict[str, Tensor] = {}
        self._steps = np.zeros(0, np.int64)

    def at(self, states: States) -> dict[str, Tensor]:
        """As `states.stacks()`, in the rows that are ready."""
        upload, ready = self._device.upload, states.ready
        if self._stacks and np.array_equal(self._steps[ready] + 1, states.steps[ready]):
            frames = {name: upload(frame) for name, frame in states.newest_frames().items()}
            moves, restarts = upload(torch.stack([torch.from_numpy(ready), states.starts]))
            self._stacks = {
                name: _push(stack, frames[name], moves, restarts) for name, stack in self._stacks.items()
            }
            self._steps[ready] += 1
        else:
            self._stacks = {name: upload(stack) for name, stack in states.stacks().items()}
            self._steps = states.steps.copy()
        self._device.run_pending()  # so that XLA compiles the network once, for both ways
        return {name: stack.clone() for name, stack in self._stacks.items()}


def _push(stacks: Tensor, frames: Tensor, moves: Tensor, restarts: Tensor) -> Tensor:
    """Add `frames` to the `stacks` whose row `moves`. One that also `restarts` is filled with its frame."""
    rows = (-1, *[1] * (stacks.dim() - 1))
    pushed = frames.where(restarts.view(rows), torch.cat([stacks[:, 1:], frames], dim=1))
    return pushed.where(moves.view(rows), stacks)
