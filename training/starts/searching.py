"""`SearchSteps`: a search that takes turns with the policy in one run, and hands it its routes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rnd.environments.atari_ids import find_rom
from rnd.environments.probe import Probe, ask_probe, start_probes
from rnd.training.runs.run import Run
from rnd.training.search.loop import check_search, play_round
from rnd.training.search.particles import prepare
from rnd.training.search.playback import episode_seed
from rnd.training.search.route_files import RouteFiles, route_settings
from rnd.training.search.routes import Finish, ShortestRoutes, describe_route
from rnd.training.search.search import Search
from rnd.training.starts.following import Followed, follow_route
from rnd.util.child import Children
from rnd.util.config.schema import Config
from rnd.util.console import note, say
from rnd.util.errors import BadInput

ONE_OF_THE_POLICY_IN = 8  # updates, while the search lasts. Much of an early route is soon out of date
STAGES = 10  # of the search. After each, the policy takes up a route that scores more
LEAST_GAIN = 0.05  # a long way to a small reward would take steps from the rest of the route
_ROUNDS = 4  # in an update: small ones follow a frontier more closely
_LOOPS = 4  # a route may be so many times as long as an episode, where Waypoints cuts its loops


def search_config(config: Config) -> Config:
    """Those of the run's search. A bonus gains it nothing, and a clock would make every state new."""
    return config.replace(
        algorithm="search",
        bonus="none",
        clock=False,
        closeup=False,
        num_workers=config.num_workers // math.gcd(config.num_workers, _ROUNDS),
        max_steps_per_episode=min(
            10**9,
            config.max_steps_per_episode * (_LOOPS if config.waypoints and find_rom(config.env_name) else 1),
        ),
    )


def _updates_while_searching(config: Config) -> int:
    """With the policy's own among them, and without the few that replay a route."""
    return config.search_steps // config.steps_per_update * ONE_OF_THE_POLICY_IN // (ONE_OF_THE_POLICY_IN - 1)


def check_turns(config: Config) -> None:
    if not config.search_steps:
        return
    if config.demonstrations:
        raise BadInput(
            "SearchSteps and Demonstrations each give a route. Leave one out, or add --search-steps 0"
        )
    if config.policy_lag:
        raise BadInput("SearchSteps takes turns with the policy, so it needs --policy-lag 0")
    if _updates_while_searching(config) >= config.last_update():
        note("SearchSteps spans the whole budget, which leaves the policy few updates. Lower it")
    check_search(search_config(config))


class SearchTurns:
    """The replays of a route that is taken up count in the budget, as updates that play nothing else.

    Args:
        teach: has the policy learn a route from now on.
        reset: begins new episodes, seeded by its argument.
    """

    def __init__(
        self, run: Run, children: Children, teach: Callable[[Followed], None], reset: Callable[[str], None]
    ) -> None:
        self._run, self._teach, self._reset = run, teach, reset
        config, saved = search_config(run.config), (run.saved_state or {}).get("search")
        self._settings = route_settings(config, saved["seed"] if saved else config.seed, run.spec.signature)
        processes = min(run.placement.env_processes, config.num_workers)
        self._workers = start_probes(children, self._settings, processes, name="searcher")
        first = self._workers.call(Probe.apply, prepare, self._settings)[0][0]
        shapes = {name: part.shape for name, part in first.items()}  # without a close-up
        self._search = Search(config, replace(run.spec, shapes=shapes), first)
        self._files = RouteFiles(run.folder, config, self._settings, processes)
        self.updates = _updates_while_searching(run.config)
        self._taught: Finish | None = None
        self._searched = self._stage = self._unpaid = 0  # the first and the last are steps
        if saved:
            self._search.load_state_dict(saved)
            self._searched, self._stage, self._unpaid = saved["searched"], saved["stage"], saved["unpaid"]
            self._taught = ShortestRoutes.from_state_dict(saved["taught"]).best
        elif run.saved_state:
            note("the checkpoint holds no search, so one begins now")
        if self._taught:
            self._follow(self._taught)

    def play(self, update: int) -> dict[str, float] | None:
        config, best = self._run.config, self._search.shortest.best
        self._run.stop.check()
        stage = min(STAGES * self._searched // config.search_steps, STAGES)
        least = self._taught.score + LEAST_GAIN * abs(self._taught.score) if self._taught else -math.inf
        is_better = best and best.length > 1 and best.score > least
        if best and is_better and (stage != self._stage or not self._taught):
            self._follow(best)
            self._reset(f"episodes after update {update}")
            say(f"Route:       {describe_route(best.score, best.length)}, which the policy now learns")
            self._taught, self._unpaid = best, self._unpaid + 3 * best.length
        self._stage = stage
        if self._unpaid:
            self._unpaid = max(0, self._unpaid - config.steps_per_update)
            return {}
        if stage == STAGES or (self._taught and update % ONE_OF_THE_POLICY_IN == 0):
            return None
        return self._explore(update)

    def _explore(self, update: int) -> dict[str, float]:
        config, search, due = self._run.config, self._search, self._run.steps_after(update)
        rounds = range(_ROUNDS * update, _ROUNDS * update + config.num_workers // search.config.num_workers)
        played = [play_round(search, self._workers, self._settings, number, due)[0] for number in rounds]
        self._searched += config.steps_per_update
        if self._searched >= config.search_steps and not search.shortest.best:
            note("the search found no reward, so the policy trains from the reset alone")
        return played[-1] | {
            name: sum(each[name] for each in played) for name in played[0] if "time/" in name
        }

    def _follow(self, finish: Finish) -> None:
        settings = replace(self._settings, clock=self._run.config.clock, closeup=self._run.config.closeup)
        self._files.write([finish])
        actions, seed = list(finish.route.actions()), episode_seed(settings)
        self._teach(
            ask_probe(
                self._run.config, settings, follow_route, settings, actions, seed, self._run.config.waypoints
            )
        )

    def summary(self) -> tuple[dict[str, float], str]:
        if not (best := self._search.shortest.best):
            return {}, "no route yet"
        return {"route/score": best.score, "route/length": best.length}, f"best route {best.score:,.6g}"

    def state_dict(self) -> dict[str, Any]:
        own = {
            "seed": self._settings.seed,
            "searched": self._searched,
            "stage": self._stage,
            "unpaid": self._unpaid,
            "taught": ShortestRoutes([self._taught] if self._taught else []).state_dict(),
        }
        return {"search": self._search.state_dict() | own}
