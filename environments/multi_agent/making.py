"""Making the `pettingzoo.ParallelEnv` that EnvName and EnvKwargs describe. PettingZoo is imported late."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from typing import Any

import gymnasium

from rnd.environments.contract import PARALLEL_ENV, EnvSettings
from rnd.environments.making import TURN_BASED, fitted, is_turn_based, naming_the_cause, reset_with_options
from rnd.environments.user_modules import import_user_module
from rnd.util.errors import BadInput


def require_pettingzoo() -> None:
    if not find_spec("pettingzoo"):
        raise BadInput("several agents need PettingZoo, which is not installed: pip install pettingzoo")


def make_parallel(settings: EnvSettings, render_mode: str | None = None) -> Any:
    """Settings may be a stranger's, so nothing is called but the module's `parallel_env`."""
    require_pettingzoo()
    if settings.env_wrappers:
        raise BadInput(
            f"EnvWrappers are Gymnasium's. Wrap a PettingZoo environment in a {PARALLEL_ENV} of your own"
        )
    if settings.env_backend != "workers":
        raise BadInput("a PettingZoo environment runs in workers. Leave out EnvBackend")
    name = settings.env_name.rpartition(":")[0]
    from pettingzoo import AECEnv, ParallelEnv

    module = import_user_module(name)
    if not callable(make := getattr(module, PARALLEL_ENV, None)):
        remedy = f". {TURN_BASED}" if is_turn_based(module, "env") else ""
        raise BadInput(f"the module {name} has no function {PARALLEL_ENV}{remedy}")
    try:
        with naming_the_cause("Its arguments are set by EnvKwargs", bool(settings.env_kwargs)):
            env = make(**fitted(settings.env_kwargs, make, render_mode))
    except (AssertionError, BadInput) as error:
        if "is_parallelizable" in f"{error} {error.__cause__}":
            raise BadInput(f"PettingZoo cannot convert it. {TURN_BASED}") from error
        raise
    if isinstance(env, AECEnv):
        env.close()
        raise BadInput(f"{PARALLEL_ENV} returned an AECEnv. {TURN_BASED}")
    if not isinstance(env, ParallelEnv):
        raise BadInput(f"{PARALLEL_ENV} must return a pettingzoo.ParallelEnv, and returned {env!r:.60}")
    with ExitStack() as on_failure:
        on_failure.callback(env.close)
        agents_of(env)
        on_failure.pop_all()
    if settings.reset_options:
        env.reset = partial(reset_with_options, env.reset, settings.reset_options)
    return env


def agents_of(env: Any) -> dict[str, Any]:
    """Each possible agent's id, by its name in logs and checkpoints."""
    if not (ids := list(getattr(env, "possible_agents", None) or ())):
        raise BadInput("its possible_agents must list every agent that may ever act, before the first reset")
    if len(named := {str(agent): agent for agent in ids}) < len(ids):
        raise BadInput(f"its possible_agents must differ as text, and are {ids!r:.200}")
    return named


def inner_environments(env: Any) -> list[Any]:
    """It and the environments within: under wrappers and conversions, or otherwise held as attributes."""
    from pettingzoo import AECEnv, ParallelEnv

    found: dict[int, Any] = {}

    def held_by(outer: Any) -> Iterator[Any]:
        for value in vars(outer).values():
            members = value.values() if isinstance(value, dict) else value
            yield from members if isinstance(value, dict | list | tuple) else [value]

    def visit(each: Any) -> None:
        found[id(each)] = each
        simulator = vars(each).get("env")  # PettingZoo's own often keep a plain object under this name
        for inner in held_by(each):
            is_env = isinstance(inner, AECEnv | ParallelEnv | gymnasium.Env) or inner is simulator
            if is_env and hasattr(inner, "__dict__") and id(inner) not in found:
                visit(inner)

    visit(env)
    return list(found.values())
