"""The run folder's `routes/`. A route is written only once it has replayed to its score, with no restore."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rnd.environments.contract import EnvSettings
from rnd.environments.probe import Probe, start_probes
from rnd.training.search.playback import play_route
from rnd.training.search.routes import Finish, describe_route
from rnd.util.child import Children
from rnd.util.config.schema import Config
from rnd.util.errors import RunFailed
from rnd.util.files import write_together
from rnd.util.run_folder import BEST, SHORTEST


def route_settings(config: Config, seed: int, trained_on: dict[str, Any] | None = None) -> EnvSettings:
    """Those under which a route repeats. `seed` is of the run that began the search: a branch keeps it."""
    return config.section(
        EnvSettings, use_sticky_action=False, noop_starts=0, seed=seed, trained_on=trained_on
    )


def replay(config: Config, settings: EnvSettings, finishes: Sequence[Finish]) -> list[dict[str, Any]]:
    """The routes as their files have them, played side by side, each in a new process."""
    with Children(config.in_process, config.hang_seconds) as children:
        players = start_probes(children, settings, len(finishes), name="route player")
        for player, finish in zip(players.members, finishes, strict=True):
            player.request(Probe.apply, play_route, settings, finish.route.actions())
        return list(map(partial(_checked, config.env_name), finishes, players.replies()))


def _checked(env_name: str, finish: Finish, played: dict[str, Any]) -> dict[str, Any]:
    score, length = 0.0, len(played["rewards"])
    for reward in played["rewards"]:  # as the particles added them: `sum` rounds otherwise
        score += reward
    if (score, length) != (finish.score, finish.length):
        raise RunFailed(
            f"a route that scored {describe_route(finish.score, finish.length)} scored "
            f"{describe_route(score, length)} on a new {env_name}. The environment does not repeat exactly, "
            "or its restores are not exact"
        )
    claims = {"score": score, "length": length, "agent_steps": finish.agent_steps}
    return {"env_name": env_name, **claims, "actions": finish.route.actions()} | played


class RouteFiles:
    def __init__(self, folder: Path, config: Config, settings: EnvSettings, processes: int) -> None:
        self._folder, self._config, self._settings, self._processes = folder, config, settings, processes
        self._lines: dict[Finish, bytes] = {}  # of the routes that are written

    def write(self, finishes: Sequence[Finish]) -> None:
        """The best is the last."""
        if not (new := [finish for finish in finishes if finish not in self._lines]):
            return
        for first in range(0, len(new), self._processes):
            batch = new[first : first + self._processes]
            for finish, route in zip(batch, replay(self._config, self._settings, batch), strict=True):
                self._lines[finish] = json.dumps(route).encode() + b"\n"
        self._lines = {finish: self._lines[finish] for finish in finishes}
        (self._folder / BEST).parent.mkdir(exist_ok=True)
        every = b"".join(self._lines.values())
        write_together({self._folder / SHORTEST: every, self._folder / BEST: self._lines[finishes[-1]]})
