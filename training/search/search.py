"""A round of the search: choose the winners that particles start from, and take in what they found."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import ale_py
import numpy as np

from rnd.environments.contract import EnvSpec, Frame
from rnd.environments.particles import Flight, Start, State
from rnd.training.search.archive import Archive
from rnd.training.search.features import Describer, Description
from rnd.training.search.novelty import Novelty
from rnd.training.search.routes import Finish, Route, ShortestRoutes, describe_route
from rnd.util.config.schema import Config
from rnd.util.console import note
from rnd.util.seeds import derive_seed

_PARTICLES_PER_WINNER, _CANDIDATES_PER_WINNER, _WINNERS_PER_REVISIT = 2, 4, 4
_TIE_BREAK = 0.01


class Round(NamedTuple):
    number: int
    rows: list[int]  # in the archive, of each particle's start
    starts: list[Start]
    routes: list[Route]  # to each start
    metrics: dict[str, float]


class Search:
    """It changes only in `absorb`, so it can be saved while particles are in flight."""

    def __init__(self, config: Config, spec: EnvSpec, first_frame: Frame) -> None:
        self._config, self._origin = config, State(first_frame, b"", length=0, score=0.0, gain=0.0)
        self.archive, self._describer = Archive(spec.shapes, config.archive_size), Describer()
        self.novelty = None if config.bonus == "none" else Novelty(config, spec)
        self.shortest = ShortestRoutes()
        self.rooms: list[int] = []  # for the logs, in the order in which they were found

    def choose(self, number: int) -> Round:
        """The starts of round `number`. In the first, all particles begin at the reset."""
        rng = np.random.default_rng(derive_seed(self._config.seed, "winners", number))
        winners, metrics = self._winners(rng) if len(self.archive) else ([0], {})
        rows = [winners[index % len(winners)] for index in range(self._config.num_workers)]
        starts, routes = [], []
        for row in rows:
            state, route = self.archive.at(row) if len(self.archive) else (self._origin, Route())
            actions = route.segment[-1:] if state.snapshot else route.actions()
            starts.append(Start(int(rng.integers(2**63)), tuple(state), actions))
            routes.append(route)
        return Round(number, rows, starts, routes, metrics)

    def _winners(self, rng: np.random.Generator) -> tuple[list[int], dict[str, float]]:
        """Their rows, and metrics. A share of them is of lower gains, which are drawn evenly.

        By weight alone, a door that was passed by would wait until all behind the other one is explored.
        """
        count, gains = -(-self._config.num_workers // _PARTICLES_PER_WINNER), self.archive.gains()
        weights = self.archive.weights() * (1 + _TIE_BREAK * rng.random(len(gains)))
        lower = np.unique(gains)[:-1]
        revisited = rng.choice(lower, count // _WINNERS_PER_REVISIT) if len(lower) else lower
        winners, bonuses = self._pick(np.arange(len(gains)), weights, count - len(revisited), rng)
        for gain in revisited:
            winners += self._pick(np.flatnonzero(gains == gain), weights, 1, rng)[0]
        return winners, {"bonus/raw": float(bonuses.mean())} if self.novelty else {}

    def _pick(
        self, rows: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[list[int], np.ndarray]:
        """The heaviest of `rows` are the candidates, and weight times bonus picks `count` of them.

        It also returns the candidates' bonuses. Without a bonus, random numbers take their place.
        """
        candidates = rows[_largest(weights[rows], _CANDIDATES_PER_WINNER * count)]
        if self.novelty:
            bonuses = self.novelty.score([self.archive.frame(row) for row in candidates])
        else:
            bonuses = rng.random(len(candidates))
        return candidates[_largest(bonuses * weights[candidates], count)].tolist(), bonuses

    def absorb(self, played: Round, flights: Sequence[Flight], agent_steps: int) -> dict[str, float]:
        """Take in a round's flights, which end at `agent_steps`, and return its metrics."""
        starts = [State(*start.state) for start in played.starts]
        seen = [[State(*fields) for fields in (*flight.states, *flight.doomed)] for flight in flights]
        frames = [state.frame for states in (starts, *seen) for state in states]
        if not len(self.archive):
            self._describer.calibrate(frames)
            self.archive.admit(self._origin, Route(), self._describer.describe(self._origin.frame, 0.0))
        described = [[self._describer.describe(each.frame, each.gain) for each in states] for states in seen]
        # All are counted before any is admitted, which may replace or move the row of a start.
        for row, flight, descriptions in zip(played.rows, flights, described, strict=True):
            self.archive.count(row, 1 + flight.deaths_at_start, descriptions)
        for start, route, flight, descriptions in zip(starts, played.routes, flights, described, strict=True):
            self._admit(start.length, route, flight, descriptions)
            for score, actions in flight.finishes:
                length = start.length + len(actions)
                self.shortest.offer(Finish(score, length, agent_steps, Route(route, actions)))
            self.rooms = list(dict.fromkeys([*self.rooms, *(room for room, *_ in flight.places)]))
        metrics = self._metrics(flights) | played.metrics
        if self.novelty:
            rng = np.random.default_rng(derive_seed(self._config.seed, "minibatches", played.number))
            metrics["loss/predictor"] = self.novelty.learn(frames, self.archive, rng)
        return metrics

    def _admit(self, began: int, route: Route, flight: Flight, descriptions: Sequence[Description]) -> None:
        """The states that the particle survived. Its start was `began` steps along `route`."""
        done = 0
        for fields, description in zip(flight.states, descriptions, strict=False):
            state = State(*fields)
            route = Route(route, tuple(flight.actions[done : state.length - began]))
            done = state.length - began
            self.archive.admit(state, route, description)

    def _metrics(self, flights: Sequence[Flight]) -> dict[str, float]:
        best = self.shortest.best
        return {
            **({"route/score": best.score, "route/length": best.length} if best else {}),
            **({"search/rooms_found": len(self.rooms)} if self.rooms else {}),
            "search/states": len(self.archive),
            "search/deaths": sum(flight.deaths for flight in flights) / len(flights),
        }

    def status(self) -> str:
        best = self.shortest.best
        route = f"best route {describe_route(best.score, best.length)}" if best else "no route yet"
        return f"{route}, rooms {len(self.rooms)}" if self.rooms else route

    def state_dict(self) -> dict[str, Any]:
        return {
            "learner": self.novelty.state_dict() if self.novelty else {},
            "routes": self.shortest.state_dict(),
            "archive": self.archive.state_dict(),
            "describer": self._describer.state_dict(),
            "rooms": self.rooms.copy(),
            "ale-py": ale_py.__version__,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # A snapshot's layout has no version of its own, and another release may misread it in silence.
        is_readable = state["ale-py"] == ale_py.__version__
        if not is_readable and len(state["archive"]["snapshots"]["content"]):
            note(f"the snapshots are of ale-py {state['ale-py']}, so routes are replayed, which is slower")
        self.archive.load_state_dict(state["archive"], with_snapshots=is_readable)
        self._describer.load_state_dict(state["describer"])
        self.shortest, self.rooms = ShortestRoutes.from_state_dict(state["routes"]), state["rooms"]
        if self.novelty:
            self.novelty.load_state_dict(state["learner"])


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """Their indices, the largest first."""
    least = np.partition(values, -count)[-count] if count < len(values) else values.min()
    indices = np.flatnonzero(values >= least)
    return indices[np.argsort(-values[indices], kind="stable")[:count]]
