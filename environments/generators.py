"""The random generators that an environment may draw from: seeding, saving and restoring them."""

import json
import random
import sys
from typing import Any

import gymnasium
import numpy as np

from util.seeds import derive_seed

_SPACES = ("action_space", "observation_space")  # an opponent or a noisy sensor often samples from these
_marked: list[int] = []


def seed_globals(seed: int) -> None:
    """Many environments draw from these, and not from their own `np_random`."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def mark_globals() -> None:
    _marked[:] = [_state_of_globals()]


def globals_have_moved() -> bool:
    """Whether anything in this process has drawn from them since `mark_globals`."""
    return _marked != [_state_of_globals()]


def _state_of_globals() -> int:
    """It changes with each draw. torch's is left out, since a learner in this process draws from it."""
    _, keys, *rest = np.random.get_state()
    return hash((random.getstate(), np.asarray(keys).tobytes(), *rest))


def seed_around(env: gymnasium.Env, seed: int) -> None:
    """Seed all that `env.reset(seed=seed)` does not."""
    seed_globals(derive_seed(seed, "global generators"))
    for name in _SPACES:
        getattr(env, name).seed(derive_seed(seed, name))


def save(env: gymnasium.Env) -> list[Any]:
    """The states of its `np_random`, which comes first, and of its spaces'."""
    return [generator and generator.state for generator in _bit_generators(env)]


def as_text(states: list[Any]) -> str:
    return json.dumps(states, default=np.ndarray.tolist)


def restore(env: gymnasium.Env, text: str) -> None:
    for generator, state in zip(_bit_generators(env), json.loads(text), strict=True):
        if generator and state:
            generator.state = state


def _bit_generators(env: gymnasium.Env) -> list[Any]:
    owners = (env, *(getattr(env, name) for name in _SPACES))
    return [getattr(owner.np_random, "bit_generator", None) for owner in owners]
