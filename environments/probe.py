"""A child with one environment, for whatever needs no batch: it runs any function on that environment."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from rnd.environments import generators
from rnd.environments.actions import MASK
from rnd.environments.contract import Environment, EnvSettings, EnvSpec
from rnd.environments.factory import blaming, close_or_warn, make_environment, prepare_process
from rnd.util.child import ChildGroup, Children, Heartbeat
from rnd.util.machine import resident_bytes
from rnd.util.signals import StopFlag

if TYPE_CHECKING:  # pydantic would add to each child's memory
    from rnd.util.config.schema import Config

Result = TypeVar("Result")
_UNUSED_MASK = (
    f"the environment gives an {MASK}, and its forbidden actions are taken too: add --use-action-masks"
)


class Probe:
    def __init__(self, heartbeat: Heartbeat, settings: EnvSettings, renders: bool) -> None:
        self._name = f"EnvName {settings.env_name}"
        self._globals = generators.save_globals()
        with self._at_work():
            prepare_process(settings)
            self._env = make_environment(settings, 0, heartbeat, renders=renders)

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        """With InProcess too, it has its own `random` and `np.random`, and leaves the workers' alone."""
        with blaming(lambda: self._name), generators.keeping_globals():
            generators.restore_globals(self._globals)
            yield
            self._globals = generators.save_globals()

    def apply(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(env, *arguments)`. Its module must not import torch."""
        with self._at_work():
            return function(self._env, *arguments)

    def close(self) -> None:
        close_or_warn(self._env, self._name)


def start_probes(
    children: Children,
    settings: EnvSettings,
    count: int = 1,
    stop: StopFlag | None = None,
    renders: bool = False,
    name: str = "probe",
) -> ChildGroup[Probe]:
    """With `stop`, a stop request ends any wait for them."""
    members = [children.start(f"{name} {number}", Probe, settings, renders) for number in range(count)]
    probes = ChildGroup(members, settings.env_name, stop)
    probes.replies()
    return probes


def ask_probe(
    config: "Config", settings: EnvSettings, function: Callable[..., Result], *arguments: Any
) -> Result:
    """The result of `function` on a new environment, in a child that lives for nothing else."""
    with Children(config.in_process, config.hang_seconds) as children:
        return start_probes(children, settings).call(Probe.apply, function, *arguments)[0]


def probe_environment(config: "Config", trained_on: dict[str, Any] | None = None) -> tuple[EnvSpec, int]:
    """Try the environment before anything is allocated for it. Returns its spec, and a worker's bytes."""
    return ask_probe(config, config.section(EnvSettings, trained_on=trained_on), _describe)


def _describe(env: Environment) -> tuple[EnvSpec, int]:
    env.reset(seed=0)
    step, spec = env.step(env.any_choice()), env.spec
    by_agent = getattr(getattr(env, "inner", None), "outcomes", {})
    for own, info in [(spec.agents[name], each.info) for name, each in by_agent.items()] or [
        (spec, step.info)
    ]:
        if (MASK in info or any(f"[{MASK!r}]" in part for part in own.parts)) and not (
            own.masked or own.continuous
        ):
            return replace(spec, notes=(*spec.notes, _UNUSED_MASK)), resident_bytes()
    return spec, resident_bytes()
