"""`rnd eval` of a search: its best route, played again from the reset, with no restore."""

from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from rnd.environments.contract import Choice, EnvSettings
from rnd.environments.probe import Probe, start_probes
from rnd.training.evaluation.video import Painter, recording
from rnd.training.runs.identity import spec_as_trained
from rnd.training.search.playback import film
from rnd.training.search.route_files import replay, route_settings
from rnd.training.search.routes import ShortestRoutes, describe_route
from rnd.training.search.search import load_bonus, search_bonus
from rnd.training.settings import stored_config
from rnd.util.checkpoints import Checkpoint
from rnd.util.child import Children
from rnd.util.config.layers import Layer
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput
from rnd.util.video import Video

_OF_A_POLICY = {
    "eval_episodes": "--episodes",
    "eval_frames": "--frames",
    "eval_greedy": "--greedy",
    "seed": "--seed",
    "env_name": "--env-name",
    "env_kwargs": "--env-kwargs",
}
_SHOTS_AT_ONCE = 32


def replay_best_route(checkpoint: Checkpoint, video: Video | None, settings: Layer) -> dict[str, Any]:
    """The JSON's object. It has no `mean`, so that no script takes a route's score for a policy's."""
    for name, flag in _OF_A_POLICY.items():
        if settings.get(name) is not None and settings[name] is not False:
            raise BadInput(f"{flag} is for a policy. This is a search, whose best route is always the same")
    config, state, progress = (
        stored_config(checkpoint["settings"]),
        checkpoint["state"],
        checkpoint["progress"],
    )
    if (best := ShortestRoutes.from_state_dict(state["routes"]).best) is None:
        raise BadInput(
            f"the search had found no route when it was saved, at {progress['agent_steps']:,} steps"
        )
    played_as = route_settings(config, state["seed"], checkpoint["environment"])
    (played,) = replay(config, played_as, [best])
    if video:
        _film(best.route.actions(), video, config, played_as, checkpoint)
    return {
        "env_name": config.env_name,
        "env_kwargs": config.env_kwargs,
        "update": progress["update"],
        "agent_steps": progress["agent_steps"],
        "route": {name: played[name] for name in ("score", "length", "rooms") if name in played},
    }


def _film(
    actions: Sequence[Choice], video: Video, config: Config, played_as: EnvSettings, checkpoint: Checkpoint
) -> None:
    spec = spec_as_trained(checkpoint, config)
    if bonus := search_bonus(config, spec):
        load_bonus(bonus, checkpoint["state"])
    with (
        recording(video, Painter(bonus)) as record,
        Children(config.in_process, config.hang_seconds) as children,
        tqdm(desc="recording", total=len(actions), unit=" steps", leave=False, disable=None) as bar,
    ):
        player, before = start_probes(children, played_as, renders=spec.renders, name="route player"), None
        for first in range(0, len(actions), _SHOTS_AT_ONCE):
            (shots,) = player.call(
                Probe.apply, film, played_as, before, actions[first : first + _SHOTS_AT_ONCE]
            )
            before = shots[-1]["frame"]
            record(shots)
            bar.update(len(shots))


def route_rows(result: dict[str, Any]) -> dict[str, str]:
    route = result["route"]
    rows = {
        "Played": f"{result['env_name']}, the best route of a search of {result['agent_steps']:,} steps",
        "Route": f"{describe_route(route['score'], route['length'])}. It was found with restores and "
        "replayed with no randomness, so this is not a policy's score",
    }
    return rows | ({"Rooms": " ".join(map(str, route["rooms"]))} if "rooms" in route else {})
