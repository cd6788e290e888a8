"""`Demonstrations`: a search's best route, played again as this run sees it.

A run's checkpoints keep the route, so the search may go on or go away.
"""

from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from rnd.environments.atari_ids import find_rom
from rnd.environments.frames import Frame
from rnd.environments.probe import ask_probe
from rnd.environments.starts import MakeStarts
from rnd.training.runs.inputs import describe_input, route_digest
from rnd.training.runs.run import Run
from rnd.training.search.route_files import route_settings
from rnd.training.search.routes import describe_route
from rnd.training.starts.along_route import Points, follow_route, mostly_along_route
from rnd.util.config.schema import Config
from rnd.util.console import note, say
from rnd.util.errors import BadInput
from rnd.util.run_folder import BEST

SavedRoute = dict[str, Any]  # the fields of a _RouteFile, and the `source` that the settings gave


class _RouteFile(BaseModel):
    env_name: str
    agent_steps: int
    reset_seed: int = 0
    actions: list[int | list[int] | list[float]]
    rewards: list[float]


def check_demonstration(config: Config, state: dict[str, Any]) -> None:
    if config.demonstrations:
        demonstrate(config, _route_of(config, state))


def load_demonstration(run: Run) -> tuple[Frame, list[Any], MakeStarts]:
    """The route's frames and actions, and the starts along it. All checkpoints from now on keep the route."""
    config = run.config
    with run.ranks.together():
        found = _route_of(config, run.saved_state or {}) if run.ranks.leads else {}
    run.constants["demonstration"] = route = run.ranks.follow(found)
    if (known := run.inputs.get("demonstrations")) is None or known["digest"] != route_digest(route):
        run.inputs["demonstrations"] = describe_input(route["source"], route_digest(route))
    source = f"after {route['agent_steps']:,} steps of {route['source']}"
    say(f"Route:       {_outcome(route['rewards'])}, {source}")
    if len(route["actions"]) > config.max_steps_per_episode:
        note(f"MaxStepsPerEpisode {config.max_steps_per_episode:,} ends every episode before the route's end")
    with run.ranks.together():
        frames, points = demonstrate(config, route, run.spec.signature)
    return frames, route["actions"], partial(mostly_along_route, points, route["rewards"], config.seed)


def _route_of(config: Config, state: dict[str, Any]) -> SavedRoute:
    """The one in a checkpoint's `state`, unless a branch names another search."""
    kept = state.get("demonstration")
    return kept if kept and kept["source"] == config.demonstrations else read_route(config)


def read_route(config: Config) -> SavedRoute:
    name, path = f"Demonstrations {config.demonstrations}", Path(config.demonstrations or "") / BEST
    try:
        route = _RouteFile.model_validate_json(path.read_bytes())
    except OSError as error:
        raise BadInput(
            f"{name} must be the run folder of a search that has saved a route: {path}: {error.strerror}"
        ) from error
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join([*map(str, problem["loc"][:1]), problem["msg"]])
        raise BadInput(f"{name}: {path} is not a route: {cause}") from error
    if len({find_rom(each) or each for each in (route.env_name, config.env_name)}) > 1:
        raise BadInput(f"{name} is a search of {route.env_name}, and EnvName is {config.env_name}")
    if len(route.actions) < 2:
        raise BadInput(f"{name} has found no route of more than one step. Let it search longer")
    return route.model_dump() | {"source": config.demonstrations}


def demonstrate(
    config: Config, route: SavedRoute, trained_on: dict[str, Any] | None = None
) -> tuple[Frame, Points]:
    """The frames before its actions, [steps, *shape], and the points to restart from.

    Raises BadInput unless the route earns its rewards under these settings.
    """
    settings = route_settings(config, config.seed, trained_on)
    rewards, frames, points = ask_probe(
        config, settings, follow_route, settings, route["actions"], route["reset_seed"]
    )
    if rewards != route["rewards"]:
        raise BadInput(
            f"the route of Demonstrations {route['source']} scores {_outcome(route['rewards'])} there, and "
            f"{_outcome(rewards)} here. Use the search's FrameSkip, EnvKwargs, EnvWrappers and UseActionMasks"
        )
    return frames, points


def _outcome(rewards: list[float]) -> str:
    return describe_route(sum(rewards), len(rewards))
