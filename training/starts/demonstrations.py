"""`Demonstrations`: a search's best route, or a user's own episodes.

A run's checkpoints keep a route, so the search may go on or go away. Of a user's episodes they keep a digest.
"""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from rnd.environments.atari_ids import find_rom
from rnd.environments.probe import ask_probe
from rnd.training.runs.inputs import content_digest, describe_input, route_digest
from rnd.training.runs.run import Run
from rnd.training.search.route_files import route_settings
from rnd.training.search.routes import describe_route
from rnd.training.starts.following import Followed, follow_recordings, follow_route
from rnd.training.starts.recordings import find_recordings, read_recordings
from rnd.util.config.schema import Config
from rnd.util.console import note, say
from rnd.util.errors import BadInput
from rnd.util.run_folder import BEST

# The `source` that the settings gave, with the fields of a _RouteFile or with a `digest` and a `path`.
Saved = dict[str, Any]


class _RouteFile(BaseModel):
    env_name: str
    agent_steps: int
    reset_seed: int = 0
    actions: list[int | list[int] | list[float]]
    rewards: list[float]


def check_demonstrations(config: Config, state: dict[str, Any]) -> None:
    if config.demonstrations:
        demonstrate(config, _saved_or_new(config, state))


def load_demonstrations(run: Run) -> Followed:
    """All checkpoints from now on know what it was."""
    config = run.config
    with run.ranks.together():
        found = _saved_or_new(config, run.saved_state or {}) if run.ranks.leads else {}
    run.constants["demonstration"] = saved = run.ranks.follow(found)
    if (known := run.inputs.get("demonstrations")) is None or known["digest"] != route_digest(saved):
        run.inputs["demonstrations"] = describe_input(saved["source"], route_digest(saved))
    with run.ranks.together():
        followed = demonstrate(config, saved, run.spec.signature)
    _introduce(config, saved, followed)
    return followed


def _introduce(config: Config, saved: Saved, followed: Followed) -> None:
    scores = [sum(rewards) for rewards in followed.rewards if rewards is not None]
    if "digest" in saved:
        mean = f", which score {sum(scores) / len(scores):,.4g} on average" if scores else ""
        say(f"Episodes:    {len(followed.rewards):,} of {len(followed.actions):,} steps in all{mean}")
    else:
        source = f"after {saved['agent_steps']:,} steps of {saved['source']}"
        say(f"Route:       {_outcome(saved['rewards'])}, {source}")
    if cloned := len(followed.rewards) - len(scores):
        note(f"{cloned:,} of the episodes do not replay here, so their recorded observations are only cloned")
    if scores and not followed.points:
        note("this environment cannot be restored, so the demonstrations are only cloned")
    if (
        len(followed.waypoints.steps) if followed.waypoints else max(followed.ages)
    ) >= config.max_steps_per_episode:
        note(f"MaxStepsPerEpisode {config.max_steps_per_episode:,} ends every episode before the route's end")


def _saved_or_new(config: Config, state: dict[str, Any]) -> Saved:
    """What a checkpoint's `state` has, unless a branch names another source."""
    if (kept := state.get("demonstration")) and kept["source"] == config.demonstrations:
        return kept
    if path := find_recordings(config.demonstrations or ""):
        return {"source": config.demonstrations, "digest": content_digest(path), "path": str(path.resolve())}
    return read_route(config)


def read_route(config: Config) -> Saved:
    name, path = f"Demonstrations {config.demonstrations}", Path(config.demonstrations or "") / BEST
    try:
        route = _RouteFile.model_validate_json(path.read_bytes())
    except OSError as error:
        raise BadInput(
            f"{name} must be the run folder of a search that has a route, a JSON file of episodes, or a "
            f"Minari dataset on this machine: {path}: {error.strerror}"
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


def demonstrate(config: Config, saved: Saved, trained_on: dict[str, Any] | None = None) -> Followed:
    """Raises BadInput unless the demonstrations fit these settings."""
    settings, name = route_settings(config, config.seed, trained_on), f"Demonstrations {saved['source']}"
    if "digest" in saved:
        places = filter(None, map(find_recordings, (saved["source"], saved["path"])))
        if not (path := next((each for each in places if content_digest(each) == saved["digest"]), None)):
            raise BadInput(
                f"{name} is gone or has changed since this run began. Put it back, or use another folder"
            )
        try:
            return ask_probe(config, settings, follow_recordings, settings, read_recordings(path))
        except BadInput as error:
            raise BadInput(f"{name}: {error}") from error
    followed = ask_probe(
        config, settings, follow_route, settings, saved["actions"], saved["reset_seed"], config.waypoints
    )
    if (rewards := followed.rewards[0] or []) != saved["rewards"]:
        raise BadInput(
            f"the route of {name} scores {_outcome(saved['rewards'])} there, and {_outcome(rewards)} here. "
            "Use the search's FrameSkip, EnvKwargs, EnvWrappers and UseActionMasks"
        )
    return followed


def _outcome(rewards: list[float]) -> str:
    return describe_route(sum(rewards), len(rewards))
