"""Making the environment, or the batch of them, that EnvName, EnvKwargs and EnvWrappers describe."""

import copy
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
from gymnasium.vector import VectorEnv, VectorWrapper

from rnd.arguments import as_arguments
from rnd.environments import atari_ids
from rnd.environments.batches import Unbatched
from rnd.environments.contract import PARALLEL_ENV, EnvSettings
from rnd.environments.envpool_env import EnvPool
from rnd.environments.user_modules import describe_error, import_user_class, import_user_module
from rnd.util.errors import BadInput

_WRAPPER = (gymnasium.Wrapper, "gymnasium.Wrapper")
TURN_BASED = (
    f"Turn-based (AEC) environments are not supported: name a module's {PARALLEL_ENV}, in which all agents "
    "act at once. pettingzoo.utils.aec_to_parallel converts one whose world moves once a cycle. For strict "
    "turns, write a ParallelEnv in which those who wait have only an idle action, and set UseActionMasks"
)


def user_modules(settings: EnvSettings) -> list[str]:
    names = [name for name, _ in _wrappers(settings)]
    names[:0] = [settings.env_name] * (settings.env_backend != "envpool")  # which has its own ids
    return [module for name in names if (module := name.rpartition(":")[0])]


def make_gymnasium(
    settings: EnvSettings, render_mode: str | None = None, task_rewards: list[Any] | None = None
) -> gymnasium.Env:
    """One environment, even of a kind that comes in batches."""
    made = make_single_or_batch(settings, 1, render_mode, task_rewards)
    env: Any = Unbatched(made) if isinstance(made, VectorEnv) else made
    if settings.reset_options:
        env.reset = partial(reset_with_options, env.reset, settings.reset_options)
    return env


def reset_with_options(
    reset: Callable[..., Any], ours: dict[str, Any], seed: Any = None, options: dict[str, Any] | None = None
) -> Any:
    return reset(seed=seed, options=as_arguments(ours) | (options or {}))


def make_single_or_batch(
    settings: EnvSettings, envs: int, render_mode: str | None, task_rewards: list[Any] | None
) -> Any:
    """A `gymnasium.Env`, or a VectorEnv of `envs` environments.

    Each reward that it pays within its EnvWrappers is added to `task_rewards`.
    """
    with ExitStack() as on_failure:
        with naming_the_cause("Its arguments are set by EnvKwargs", bool(settings.env_kwargs)):
            env = _make_bare(settings, envs, render_mode)
        on_failure.callback(env.close)
        if is_batch := isinstance(env, VectorEnv):
            _check_batch(env, envs)
        elif settings.env_backend != "workers":
            raise BadInput(f"it is one environment, and EnvBackend {settings.env_backend} needs a batch")
        if render_mode and env.unwrapped.render_mode is None:  # its constructor did not take or keep it
            env.unwrapped.render_mode = render_mode
        if task_rewards is not None:  # a wrapper of ours would hide its attributes from the user's wrappers
            env.step = partial(_step_and_note, env.step, task_rewards)
        base = (VectorWrapper, "gymnasium.vector.VectorWrapper") if is_batch else _WRAPPER
        for name, own in _wrappers(settings):
            try:
                with naming_the_cause(f"Give its arguments as {{{name}: {{argument: value}}}}", True):
                    kind = import_user_class(name, *base)
                    env = kind(env, **fitted(own, kind))
            except BadInput as error:
                raise BadInput(f"the wrapper {name}: {error}") from error
        on_failure.pop_all()
    return env


def _check_batch(env: VectorEnv, envs: int) -> None:
    for name in ("num_envs", "single_observation_space", "single_action_space"):
        if not hasattr(env, name):
            raise BadInput(f"a VectorEnv must set its {name}")
    if env.num_envs != envs:
        raise BadInput(
            f"it made {env.num_envs} environments, and must take the argument num_envs, here {envs}"
        )


def _step_and_note(step: Callable[[Any], Any], rewards: list[Any], action: Any) -> Any:
    if isinstance(result := step(action), tuple | list):
        rewards.extend(map(copy.copy, result[1:2]))  # a wrapper may change an array in place
    return result


def layers(env: Any) -> list[Any]:
    """The bare environment, then its wrappers."""
    return [*layers(env.env), env] if isinstance(env, gymnasium.Wrapper | VectorWrapper) else [env]


def _wrappers(settings: EnvSettings) -> list[tuple[str, dict[str, Any]]]:
    return [
        (entry, {}) if isinstance(entry, str) else next(iter(entry.items()))
        for entry in settings.env_wrappers
    ]


def _make_bare(settings: EnvSettings, envs: int, render_mode: str | None) -> Any:
    (module, _, env_id), options = settings.env_name.rpartition(":"), settings.env_kwargs
    if settings.env_backend == "envpool":
        return EnvPool(env_id, envs, **fitted(options, EnvPool, render_mode))
    if module and _means_a_class(imported := import_user_module(module), env_id):
        _refuse_pettingzoo(imported, env_id)
        return _call(settings.env_name, options, envs, render_mode)
    spec = gymnasium.registry.get(env_id)
    is_batch = settings.env_backend == "vector" or (spec is not None and spec.entry_point is None)
    entry = spec and (spec.vector_entry_point if is_batch else spec.entry_point)
    if spec and entry is None:
        raise BadInput("this id has no vectorized implementation of its own. Leave out EnvBackend")
    arguments = fitted(options, load_env_creator(entry) if isinstance(entry, str) else entry, render_mode)
    try:
        if is_batch:
            return gymnasium.make_vec(env_id, envs, "vector_entry_point", **_without_num_envs(arguments))
        # The checker only warns, and only at first; ObservationReader checks every step.
        return gymnasium.make(env_id, **arguments | {"disable_env_checker": True})
    except gymnasium.error.UnregisteredEnv as error:
        raise BadInput(_explain_unknown(env_id)) from error


def _call(name: str, options: dict[str, Any], envs: int, render_mode: str | None) -> Any:
    """A class or a function. One that makes a batch is told its size."""
    kinds = gymnasium.Env | VectorEnv
    make = import_user_class(name, kinds, "gymnasium.Env or gymnasium.vector.VectorEnv", or_function=True)
    arguments = fitted(options, make, render_mode)
    if (
        issubclass(make, VectorEnv)
        if isinstance(make, type)
        else "num_envs" in inspect.signature(make).parameters
    ):
        arguments = _without_num_envs(arguments) | {"num_envs": envs}
    if not isinstance(env := make(**arguments), kinds):
        raise BadInput(f"it must return a gymnasium.Env or a VectorEnv, and returned {env!r:.60}")
    return env


def _without_num_envs(arguments: dict[str, Any]) -> dict[str, Any]:
    if "num_envs" in arguments:
        raise BadInput("NumWorkers is its num_envs, so leave that out of EnvKwargs")
    return arguments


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
