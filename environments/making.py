"""Making the `gymnasium.Env` that EnvName, EnvKwargs and EnvWrappers describe."""

import difflib
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from rnd.arguments import as_arguments
from rnd.environments import atari_ids
from rnd.environments.contract import PARALLEL_ENV, EnvSettings
from rnd.environments.user_modules import describe_error, import_user_class, import_user_module
from rnd.util.errors import BadInput

TURN_BASED = (
    f"Turn-based (AEC) environments are not supported: name a module's {PARALLEL_ENV}, in which all agents "
    "act at once. pettingzoo.utils.aec_to_parallel converts one whose world moves once a cycle. For strict "
    "turns, write a ParallelEnv in which those who wait have only an idle action, and set UseActionMasks"
)


def user_modules(settings: EnvSettings) -> list[str]:
    names = [settings.env_name, *(name for name, _ in _wrappers(settings))]
    return [module for name in names if (module := name.rpartition(":")[0])]


def make_gymnasium(
    settings: EnvSettings, render_mode: str | None = None, task_rewards: list[Any] | None = None
) -> gymnasium.Env:
    """Each reward that the environment pays within its EnvWrappers is added to `task_rewards`."""
    with ExitStack() as on_failure:
        with naming_the_cause("Its arguments are set by EnvKwargs", bool(settings.env_kwargs)):
            env = _make_bare(settings.env_name, settings.env_kwargs, render_mode)
        on_failure.callback(env.close)
        if render_mode and env.unwrapped.render_mode is None:  # its constructor did not take or keep it
            env.unwrapped.render_mode = render_mode
        if task_rewards is not None:  # a wrapper of ours would hide its attributes from the user's wrappers
            env.step = partial(_step_and_note, env.step, task_rewards)  # type: ignore[method-assign]
        for name, own in _wrappers(settings):
            try:
                with naming_the_cause(f"Give its arguments as {{{name}: {{argument: value}}}}", True):
                    kind = import_user_class(name, gymnasium.Wrapper, "gymnasium.Wrapper")
                    env = kind(env, **fitted(own, kind))
            except BadInput as error:
                raise BadInput(f"the wrapper {name}: {error}") from error
        on_failure.pop_all()
    return env


def _step_and_note(step: Callable[[Any], Any], rewards: list[Any], action: Any) -> Any:
    if isinstance(result := step(action), tuple | list):
        rewards.extend(result[1:2])
    return result


def layers(env: gymnasium.Env) -> list[gymnasium.Env]:
    """The bare environment, then its wrappers."""
    return [*layers(env.env), env] if isinstance(env, gymnasium.Wrapper) else [env]


def _wrappers(settings: EnvSettings) -> list[tuple[str, dict[str, Any]]]:
    return [
        (entry, {}) if isinstance(entry, str) else next(iter(entry.items()))
        for entry in settings.env_wrappers
    ]


def _make_bare(env_name: str, options: dict[str, Any], render_mode: str | None) -> gymnasium.Env:
    module, _, env_id = env_name.rpartition(":")
    if module and _means_a_class(imported := import_user_module(module), env_id):
        _refuse_pettingzoo(imported, env_id)
        kind = import_user_class(env_name, gymnasium.Env, "gymnasium.Env")
        return kind(**fitted(options, kind, render_mode))
    entry = spec.entry_point if (spec := gymnasium.registry.get(env_id)) else None
    arguments = fitted(options, load_env_creator(entry) if isinstance(entry, str) else entry, render_mode)
    try:
        # The checker only warns, and only at first; ObservationReader checks every step.
        return gymnasium.make(env_id, **arguments | {"disable_env_checker": True})
    except gymnasium.error.UnregisteredEnv as error:
        raise BadInput(_explain_unknown(env_id)) from error


def is_turn_based(module: Any, name: str) -> bool:
    """Whether `name` is an AECEnv, or by PettingZoo's convention makes one. Nothing is called to find out."""
    if not (pettingzoo := sys.modules.get("pettingzoo")) or (found := getattr(module, name, None)) is None:
        return False
    return issubclass(found, pettingzoo.AECEnv) if isinstance(found, type) else name in ("env", "raw_env")


def _refuse_pettingzoo(module: Any, name: str) -> None:
    found, pettingzoo = getattr(module, name, None), sys.modules.get("pettingzoo")
    if is_turn_based(module, name):
        has_twin = hasattr(module, PARALLEL_ENV)
        raise BadInput(
            f"{name} is turn-based (AEC). Name {module.__name__}:{PARALLEL_ENV}" if has_twin else TURN_BASED
        )
    if pettingzoo and isinstance(found, type) and issubclass(found, pettingzoo.ParallelEnv):
        raise BadInput(
            f"a PettingZoo environment is named {module.__name__}:{PARALLEL_ENV}. If the module has none, "
            f"add the line {PARALLEL_ENV} = {name}"
        )


def _means_a_class(module: Any, name: str) -> bool:
    """An id may be given without its version, and comes first, unless it is Gymnasium's or ALE's own."""
    specs = [spec for spec in gymnasium.registry.values() if (spec.namespace, spec.name) == (None, name)]
    is_registered = any(not str(spec.entry_point).startswith(("gymnasium.", "ale_py.")) for spec in specs)
    return hasattr(module, name.partition(".")[0]) and not is_registered


def fitted(options: Mapping[str, Any], constructor: Any, render_mode: str | None = None) -> dict[str, Any]:
    """One environment's arguments. A list becomes a tuple where the constructor asks for one."""
    arguments = as_arguments(options)
    with suppress(TypeError, ValueError):  # it has no signature
        parameters = inspect.signature(constructor).parameters
        for name in parameters.keys() & arguments.keys():
            kinds, default = str(parameters[name].annotation).lower(), parameters[name].default
            if ("tuple" in kinds and "list" not in kinds) or isinstance(default, tuple):
                arguments[name] = _as_tuple(arguments[name])
        if not any(
            each.name == "render_mode" or each.kind is each.VAR_KEYWORD for each in parameters.values()
        ):
            render_mode = None
    return arguments | ({"render_mode": render_mode} if render_mode else {})


def _as_tuple(value: Any) -> Any:
    return tuple(map(_as_tuple, value)) if isinstance(value, list) else value


@contextmanager
def naming_the_cause(remedy: str, has_arguments: bool) -> Iterator[None]:
    """Arguments that a constructor refuses are bad input. Its other errors keep their traceback."""
    try:
        yield
    except (gymnasium.error.Error, ImportError) as error:
        raise BadInput(str(error)) from error
    except (TypeError, ValueError, AssertionError, LookupError) as error:
        if "gymnasium.Env" in str(error):  # its class is of the old Gym, or of neither
            raise BadInput(str(error)) from error
        if wrong := re.search(
            r"\S+\(\) (missing \d+ required|got an unexpected).*?(?= was raised|$)", str(error)
        ):
            raise BadInput(f"{wrong[0]}. {remedy}") from error
        if has_arguments:
            raise BadInput(f"{describe_error(error)}. {remedy}") from error
        raise


def _explain_unknown(env_id: str) -> str:
    if "-ram" in env_id and (rom := atari_ids.find_rom(env_id.replace("-ram", ""))):
        return (
            f"this id asks for the game's RAM, and Atari games are played from pixels here. Use "
            f"{atari_ids.usual_id(rom)}, or ale_py:AtariEnv with EnvKwargs {{game: {rom}, obs_type: ram}}"
        )
    known = [name for name in gymnasium.registry if not atari_ids.find_rom(name)]
    known += [atari_ids.usual_id(rom).removesuffix("NoFrameskip-v4") for rom in atari_ids.games().values()]
    stem = env_id.removeprefix("ALE/").replace("NoFrameskip", "")
    nearest = difflib.get_close_matches(stem, known, n=1, cutoff=0.7)
    hint = f"Did you mean {nearest[0]}? " if nearest else ""
    return (
        f"no Atari game or Gymnasium environment has this id. {hint}One that a module registers or defines "
        "is written module:EnvId or module:Class, as in minigrid:MiniGrid-Empty-8x8-v0"
    )
