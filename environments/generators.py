"""The random generators that an environment may draw from: seeding, saving and restoring them."""

import json
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np

from rnd.environments.making import layers
from rnd.environments.observations import leaves
from rnd.util.seeds import derive_seed

_KINDS = (np.random.Generator, np.random.RandomState, random.Random)
_marked: list[int] = []
Places = dict[
    str, tuple[Any, str]
]  # of generators, by their keys in a snapshot: the owner, and its attribute


def seed_globals(seed: int) -> None:
    """Many environments draw from these, and not from their own `np_random`."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def save_globals() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


def restore_globals(states: tuple[Any, Any]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])


@contextmanager
def keeping_globals() -> Iterator[None]:
    """Afterwards, `random` and `np.random` go on as if the block had not seeded them."""
    states = save_globals()
    yield
    restore_globals(states)


def mark_globals() -> None:
    _marked[:] = [_state_of_globals()]


def globals_have_moved() -> bool:
    """Whether anything in this process has drawn from them since `mark_globals`."""
    return _marked != [_state_of_globals()]


def _state_of_globals() -> int:
    """It changes with each draw. torch's is left out, since a learner in this process draws from it."""
    _, keys, *rest = np.random.get_state()
    return hash((random.getstate(), np.asarray(keys).tobytes(), *rest))


def seed_around(spaces: Sequence[gymnasium.Space], seed: int) -> None:
    """Seed all that `env.reset(seed=seed)` does not."""
    seed_globals(derive_seed(seed, "global generators"))
    for number, space in enumerate(spaces):
        space.seed(derive_seed(seed, "spaces", number))


class OwnGenerators:
    """Those that the environment and its wrappers now hold as attributes, and those of their spaces."""

    def __init__(self, attributes: Places, spaces: Sequence[gymnasium.Space]) -> None:
        self._attributes = attributes
        self._all: Places = attributes | {
            f"space {number}": (space, "np_random") for number, space in enumerate(spaces)
        }

    @classmethod
    def of(cls, env: gymnasium.Env) -> "OwnGenerators":
        others = {key: place for key, place in held_by(layers(env)).items() if place[1] != "_np_random"}
        return cls({"np_random": (env.unwrapped, "np_random")} | others, spaces_of(layers(env)))

    def save(self, spaces: bool = True) -> dict[str, Any]:
        places = self._all if spaces else self._attributes
        return {key: _state(getattr(*place, None)) for key, place in places.items()}

    def restore(self, text: str) -> None:
        for key, state in json.loads(text).items():
            generator = getattr(*self._all[key], None) if key in self._all and state else None
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = state
            elif isinstance(generator, np.random.RandomState):
                generator.set_state(state)
            elif isinstance(generator, random.Random):
                generator.setstate((state[0], tuple(state[1]), state[2]))


def held_by(owners: Sequence[Any]) -> Places:
    return {
        f"{name} {depth}": (owner, name)
        for depth, owner in enumerate(owners)
        for name, value in vars(owner).items()
        if isinstance(value, _KINDS)
    }


def as_text(states: Any) -> str:
    return json.dumps(states, default=np.ndarray.tolist)


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    has_state = isinstance(generator, random.Random) and not isinstance(generator, random.SystemRandom)
    return generator.getstate() if has_state else None


def spaces_of(owners: Sequence[gymnasium.Env]) -> list[gymnasium.Space]:
    """The leaves of their spaces, each once. An opponent or a noisy sensor may sample from them."""
    spaces = (
        getattr(owner, name, None) for owner in owners for name in ("action_space", "observation_space")
    )
    found = (leaf for space in spaces if isinstance(space, gymnasium.Space) for _, leaf in leaves(space))
    return list({id(leaf): leaf for leaf in found}.values())
