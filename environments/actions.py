"""From the policy's choices to the actions of a Gymnasium space, and from its masks to the policy's."""

import functools
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from rnd.environments.contract import Choice, EnvSpec
from rnd.environments.frames import Frame
from rnd.environments.observations import as_array, leaves
from rnd.util.errors import BadInput

MAX_JOINT_ACTIONS = 10_000  # with more combinations, each component gets a head of its own
MAX_OUTPUTS = 65_536
MASK = "action_mask"
_UNBOUNDED = 1e15  # many spaces declare the largest number of their type in place of infinity


def action_writer(space: spaces.Space) -> "DiscreteActions | BoxActions":
    parts = [leaf for _, leaf in leaves(space)]
    if parts and all(isinstance(leaf, spaces.Box) for leaf in parts):
        return BoxActions(space)
    if parts and all(
        isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) for leaf in parts
    ):
        return DiscreteActions(space)
    raise BadInput(
        f"its actions are {space}. Supported are Box, or Discrete, MultiDiscrete and MultiBinary, and a "
        "Tuple or Dict of either kind alone. A gymnasium.ActionWrapper in EnvWrappers can convert others"
    )


def random_action(spec: EnvSpec, frame: Frame, rng: np.random.Generator) -> Choice:
    """Uniform over those that are allowed."""
    if spec.continuous:  # a checkpoint must hold it exactly
        return tuple(rng.uniform(-1, 1, spec.actions).astype(np.float32).tolist())
    if not (spec.masked or spec.components):
        return int(rng.integers(spec.actions))
    mask = frame["vector"][-spec.actions :] if spec.masked else np.ones(spec.actions)
    parts = np.split(mask, np.cumsum(spec.components[:-1], dtype=int))
    indices = tuple(int(rng.choice(np.flatnonzero(part))) for part in parts)
    return indices if spec.components else indices[0]


def checked_choice(writer: "DiscreteActions | BoxActions", action: Any) -> Choice:
    """The choice of an action that a user has recorded."""
    with suppress(LookupError, TypeError, ValueError, OverflowError):
        choice = writer.choice_of(action)
        given, back = (
            [value for _, value in _values(writer.space, each)] for each in (action, writer(choice))
        )
        if writer(choice) in writer.space and all(
            ours.size == theirs.size and np.allclose(ours, theirs, 0, 1e-4 * writer.continuous)
            for ours, theirs in zip(back, given, strict=True)
        ):
            return choice
    raise BadInput(f"the action {action!r:.60} is not in {writer.space}")


def batch_of(space: spaces.Space, actions: Sequence[Any], like: Any = None) -> Any:
    """The actions of several environments as a VectorEnv takes them."""
    out: Any = create_empty_array(space, len(actions))
    return _like(like, concatenate(space, actions, out))


def _like(array: Any, actions: Any) -> Any:
    """An environment whose observations are tensors gets tensors, on their device."""
    if not hasattr(array, "detach"):
        return actions
    if isinstance(actions, dict):
        return {key: _like(array, inner) for key, inner in actions.items()}
    if isinstance(actions, tuple):
        return tuple(_like(array, inner) for inner in actions)
    return sys.modules["torch"].as_tensor(actions, device=array.device)


class DiscreteActions:
    """A choice is the index of a combination, or with `components` an index for each of them."""

    continuous = False

    def __init__(self, space: spaces.Space) -> None:
        self.space, self._counts = space, [count for _, leaf in leaves(space) for count in _counts(leaf)]
        self._start = int(space.start) if isinstance(space, spaces.Discrete) else None
        joint = math.prod(self._counts)
        self.components = tuple(self._counts) if joint > MAX_JOINT_ACTIONS and self._counts[1:] else ()
        self.outputs, self.choices = sum(self.components) or joint, tuple(self._counts)
        _check_size(space, len(self._counts) * max(self._counts))

    def __call__(self, choice: Choice) -> Any:
        """A new object, which the environment may change."""
        if self._start is not None and isinstance(choice, int):
            return self._start + choice
        indices: list[int] = []
        if isinstance(choice, int):
            for count in reversed(self._counts):
                choice, index = divmod(choice, count)
                indices.insert(0, index)
        return _assemble(self.space, _discrete_leaves(self.space, indices or np.ravel(choice).tolist()))

    def batch(self, choices: np.ndarray, like: Any = None) -> Any:
        """For a VectorEnv, from [N, *action shape]. `like` is an array of its observations."""
        if self._start is not None:
            return _like(like, (self._start + choices).astype(self.space.dtype))
        return batch_of(self.space, list(map(self, choices.tolist())), like)

    def choice_of(self, action: Any) -> Choice:
        """The inverse of calling it."""
        if self._start is not None:
            return int(np.asarray(action).item()) - self._start
        parts = [value - np.ravel(getattr(leaf, "start", 0)) for leaf, value in _values(self.space, action)]
        indices = np.concatenate(parts).astype(int).tolist()
        return indices if self.components else int(np.ravel_multi_index(indices, self._counts))

    def mask(self, given: Any) -> np.ndarray:
        """A flag for each output, from the flags of all components: in one row, or in a row each."""
        try:
            flags = np.concatenate([as_array(row).ravel() for row in _rows(self.space, given)]).astype(
                np.float32
            )
        except (TypeError, ValueError, KeyError):
            flags = np.zeros(0, np.float32)
        if len(flags) != sum(self._counts) or not ((flags == 0) | (flags == 1)).all():
            raise BadInput(
                f"its {MASK} is {given!r:.80}, and must be {sum(self._counts):,} booleans for {self.space}, "
                "true where a choice is allowed"
            )
        parts = np.split(flags, np.cumsum(self._counts[:-1], dtype=int))
        if not all(part.any() for part in parts):
            raise BadInput(f"its {MASK} allows no action, though the episode goes on")
        return flags if self.components else functools.reduce(np.multiply.outer, parts).ravel()

    def first_allowed(self, mask: np.ndarray) -> Choice:
        if self.components:
            return [int(part.argmax()) for part in np.split(mask, np.cumsum(self._counts[:-1]))]
        return int(mask.argmax())

    def allows(self, mask: np.ndarray, choice: Choice) -> bool:
        starts = np.cumsum([0, *self._counts[:-1]]) if self.components else 0
        return bool(mask[starts + np.asarray(choice, int)].all())


class BoxActions:
    """A choice has a number for each of the space's, with -1 and 1 at the bounds, and is clipped to them.

    Where a side has no bound, it keeps the environment's unit, and 0 is the allowed value nearest to 0.
    """

    continuous, components, choices = True, (), ()

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self._boxes: list[Any] = [leaf for _, leaf in leaves(space)]
        low, high = (
            np.concatenate([getattr(box, side).ravel() for box in self._boxes], dtype=float)
            for side in ("low", "high")
        )
        is_bounded = (low > -_UNBOUNDED) & (high < _UNBOUNDED)
        ends = np.where(is_bounded, [low, high], np.add.outer([-1, 1], np.clip(0, low, high)))
        self.center, self.scale = ends.mean(axis=0), (ends[1] - ends[0]) / 2
        self.outputs = len(low)
        _check_size(space, self.outputs)

    def __call__(self, choice: Choice | np.ndarray) -> Any:
        return _assemble(self.space, self._leaves(self.center + self.scale * choice))

    def batch(self, choices: np.ndarray, like: Any = None) -> Any:
        return _like(like, self(choices))

    def choice_of(self, action: Any) -> Choice:
        """The inverse of calling it."""
        numbers = np.concatenate([value for _, value in _values(self.space, action)])
        return ((numbers - self.center) / np.where(self.scale, self.scale, 1)).tolist()

    def _leaves(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        for box in self._boxes:
            own = numbers[..., : box.low.size].reshape(numbers.shape[:-1] + box.shape)
            numbers = numbers[..., box.low.size :]
            own = own if box.dtype.kind == "f" else np.rint(own)
            yield np.array(np.minimum(np.maximum(own, box.low), box.high), box.dtype)


def _counts(leaf: Any) -> list[int]:
    if isinstance(leaf, spaces.MultiBinary):
        return [2] * math.prod(leaf.shape)
    return np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec).tolist()


def _values(space: spaces.Space, action: Any) -> list[tuple[spaces.Space, np.ndarray]]:
    return [(leaf, np.ravel(functools.reduce(getitem, path, action))) for path, leaf in leaves(space)]


def _rows(space: spaces.Space, mask: Any) -> list[Any]:
    """A mask's parts in the space's order, which for a Dict need not be the mask's own."""
    if isinstance(space, spaces.Dict) and isinstance(mask, dict):
        return [row for key, inner in space.items() for row in _rows(inner, mask[key])]
    if isinstance(space, spaces.Tuple) and isinstance(mask, tuple | list) and len(mask) == len(space):
        return [row for inner, part in zip(space, mask, strict=True) for row in _rows(inner, part)]
    return list(mask) if isinstance(mask, tuple | list) else [mask]


def _discrete_leaves(space: spaces.Space, indices: list[int]) -> Iterator[Any]:
    leaf: Any
    for _, leaf in leaves(space):
        own, indices = indices[: (size := math.prod(leaf.shape))], indices[size:]
        action = np.array(np.reshape(own, leaf.shape) + getattr(leaf, "start", 0), leaf.dtype)
        yield int(action) if isinstance(leaf, spaces.Discrete) else action


def _assemble(space: spaces.Space, parts: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _assemble(inner, parts) for key, inner in space.items()}
    return (
        tuple([_assemble(inner, parts) for inner in space])
        if isinstance(space, spaces.Tuple)
        else next(parts)
    )


def _check_size(space: spaces.Space, outputs: int) -> None:
    if not 0 < outputs <= MAX_OUTPUTS:
        raise BadInput(
            f"{space!s:.100} needs {outputs:,} outputs of the policy; the limits are 1 and {MAX_OUTPUTS:,}"
        )
