"""A round of the search: select the states that particles start from, and take in what they found."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import ale_py
import numpy as np
import torch

from rnd.agents.optimizer import Optimizer
from rnd.bonus import RNDBonus
from rnd.bonus.intrinsic import describe_bonuses
from rnd.environments.contract import EnvSpec
from rnd.environments.frames import Frame, join_frames
from rnd.training.extensions import build_bonus
from rnd.training.search.archive import Archive
from rnd.training.search.cells import CellEncoder, Description
from rnd.training.search.particles import ParticleRollout, Start, State
from rnd.training.search.routes import Finish, Route, ShortestRoutes, describe_route
from rnd.util.checkpoints import copy_to_host
from rnd.util.config.schema import Config
from rnd.util.console import note
from rnd.util.errors import BadInput
from rnd.util.seeds import derive_seed

_CANDIDATES_EACH, _ONE_REVISIT_IN = 4, 8  # of the selected states
_GRADIENT_STEPS, _BATCH_SIZE = 3, 64  # of the bonus, in each round
_TIE_BREAK = 0.01


class Round(NamedTuple):
    number: int
    rows: list[int]  # in the archive, of each particle's start
    starts: list[Start]
    routes: list[Route]  # to each start
    metrics: dict[str, float]


class Search:
    """It changes only in `absorb`, so it can be saved while particles are under way."""

    def __init__(self, config: Config, spec: EnvSpec, first_frame: Frame) -> None:
        self.config, self._origin = config, State(first_frame, b"", length=0, score=0.0, positive_return=0.0)
        self.archive, self._cell_encoder = Archive(spec.shapes, config.archive_size), CellEncoder()
        self.bonus = search_bonus(config, spec)
        if self.bonus:
            self._optimizer = Optimizer(list(self.bonus.predictor.parameters()), "adam", 1e-8, fused=True)
        self.shortest = ShortestRoutes()
        self.rooms: list[int] = []  # for the logs, in the order in which they were found

    def choose(self, number: int) -> Round:
        """The starts of round `number`. In the first, all particles begin at the reset."""
        rng = np.random.default_rng(derive_seed(self.config.seed, "winners", number))
        selected, metrics = self._select(rng) if len(self.archive) else ([0], {})
        rows = [selected[index % len(selected)] for index in range(self.config.num_workers)]
        starts, routes = [], []
        for row in rows:
            state, route = self.archive.at(row) if len(self.archive) else (self._origin, Route())
            actions = route.tail[-1:] if state.emulator else route.actions()
            starts.append(Start(int(rng.integers(2**63)), state, actions))
            routes.append(route)
        return Round(number, rows, starts, routes, metrics)

    def _select(self, rng: np.random.Generator) -> tuple[list[int], dict[str, float]]:
        """The selected rows, and metrics. A share is of lower positive returns, which are drawn evenly.

        By weight alone, a door that was passed by would wait until all behind the other one is explored.
        """
        count, returns = self.config.num_workers, self.archive.positive_returns()
        weights = self.archive.weights() * (1 + _TIE_BREAK * rng.random(len(returns)))
        lower = np.unique(returns)[:-1]
        revisits, rest = divmod(count, _ONE_REVISIT_IN)
        revisits += rest and count > 1 and rng.random() < rest / _ONE_REVISIT_IN
        revisited = rng.choice(lower, revisits) if len(lower) else lower
        selected, bonuses = self._pick(np.arange(len(returns)), weights, count - len(revisited), rng)
        for level in revisited:
            selected += self._pick(np.flatnonzero(returns == level), weights, 1, rng)[0]
        return selected, describe_bonuses(torch.from_numpy(bonuses)) if self.bonus else {}

    def _pick(
        self, rows: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[list[int], np.ndarray]:
        """The heaviest of `rows` are the candidates, and weight times bonus picks `count` of them.

        It also returns the candidates' bonuses. Without a bonus, random numbers take their place.
        """
        candidates = rows[_largest(weights[rows], _CANDIDATES_EACH * count)]
        if self.bonus:
            bonuses = self.bonus(join_frames([self.archive.frame(row) for row in candidates])).numpy()
        else:
            bonuses = rng.random(len(candidates))
        return candidates[_largest(bonuses * weights[candidates], count)].tolist(), bonuses

    def absorb(
        self, played: Round, rollouts: Sequence[ParticleRollout], agent_steps: int
    ) -> dict[str, float]:
        """Take in a round's rollouts, which end at `agent_steps`, and return its metrics."""
        starts = [start.state for start in played.starts]
        seen = [rollout.states + rollout.near_death for rollout in rollouts]
        frames = [state.frame for states in (starts, *seen) for state in states]
        if not len(self.archive):
            self._cell_encoder.calibrate(frames)
            self.archive.admit(self._origin, Route(), self._cell_encoder.encode(self._origin.frame, 0.0))
        described = [
            [self._cell_encoder.encode(each.frame, each.positive_return) for each in states]
            for states in seen
        ]
        # All are counted before any is admitted, which may replace or move the row of a start.
        for row, rollout, descriptions in zip(played.rows, rollouts, described, strict=True):
            self.archive.count(row, 1 + rollout.deaths_at_start, descriptions)
        for start, route, rollout, descriptions in zip(
            starts, played.routes, rollouts, described, strict=True
        ):
            self._admit(start, route, rollout, descriptions)
            for score, actions in rollout.finishes:
                # An end without points is a route only where other ends cost some.
                if score or ((best := self.shortest.best) and best.score < 0):
                    length = start.length + len(actions)
                    self.shortest.offer(Finish(score, length, agent_steps, Route(route, actions)))
            self.rooms = list(dict.fromkeys([*self.rooms, *(room for room, *_ in rollout.positions)]))
        metrics = self._metrics(rollouts) | played.metrics
        if self.bonus:
            rng = np.random.default_rng(derive_seed(self.config.seed, "minibatches", played.number))
            metrics["loss/predictor"] = self.train_bonus(frames, rng)
        return metrics

    def train_bonus(self, frames: Sequence[Frame], rng: np.random.Generator) -> float:
        """Returns the mean loss. Half of a minibatch is from the archive, or old places would seem new."""
        assert self.bonus is not None
        self.bonus.update_statistics(join_frames(frames))
        losses = []
        for _ in range(_GRADIENT_STEPS):
            batch = [frames[index] for index in rng.integers(len(frames), size=_BATCH_SIZE // 2)]
            batch += map(self.archive.frame, rng.integers(len(self.archive), size=_BATCH_SIZE // 2))
            (loss := self.bonus.loss(join_frames(batch))).backward()
            self._optimizer.step(self.config.learning_rate)
            losses.append(loss.item())
        return sum(losses) / len(losses)

    def _admit(
        self, start: State, route: Route, rollout: ParticleRollout, descriptions: Sequence[Description]
    ) -> None:
        """The states that the particle survived. `route` leads to its start."""
        began, before = start.length, start
        for state, description in zip(rollout.states, descriptions, strict=False):
            route = Route(route, tuple(rollout.actions[before.length - began : state.length - began]))
            if state.positive_return > before.positive_return:
                self.archive.surpassed.add(before.positive_return)
            before = state
            self.archive.admit(state, route, description)

    def _metrics(self, rollouts: Sequence[ParticleRollout]) -> dict[str, float]:
        best = self.shortest.best
        return {
            **({"route/score": best.score, "route/length": best.length} if best else {}),
            **({"search/rooms_found": len(self.rooms)} if self.rooms else {}),
            "search/states": len(self.archive),
            "search/deaths": sum(rollout.deaths for rollout in rollouts) / len(rollouts),
        }

    def status(self) -> str:
        best = self.shortest.best
        route = f"best route {describe_route(best.score, best.length)}" if best else "no route yet"
        return f"{route}, rooms {len(self.rooms)}" if self.rooms else route

    def state_dict(self) -> dict[str, Any]:
        learner = {}
        if self.bonus:
            learner = {
                "bonus": dict(self.bonus.state_dict()),
                "optimizer": self._optimizer.state,
            }
        return {
            "learner": copy_to_host(learner),
            "routes": self.shortest.state_dict(),
            "archive": self.archive.state_dict(),
            "cell_encoder": self._cell_encoder.state_dict(),
            "rooms": self.rooms.copy(),
            "ale-py": ale_py.__version__,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        is_readable = state["ale-py"] == ale_py.__version__
        if not is_readable and len(state["archive"]["snapshots"]["content"]):
            note(f"the snapshots are of ale-py {state['ale-py']}, so routes are replayed, which is slower")
        self.archive.load_state_dict(state["archive"], with_snapshots=is_readable)
        self._cell_encoder.load_state_dict(state["cell_encoder"])
        self.shortest, self.rooms = ShortestRoutes.from_state_dict(state["routes"]), state["rooms"]
        if self.bonus:
            load_bonus(self.bonus, state)
            self._optimizer.load(state["learner"]["optimizer"])


def search_bonus(config: Config, spec: EnvSpec) -> RNDBonus | None:
    torch.manual_seed(derive_seed(config.seed, "weights"))
    bonus = build_bonus(config, spec, num_envs=1)
    assert isinstance(bonus, RNDBonus | None)
    return bonus


def load_bonus(bonus: RNDBonus, state: dict[str, Any]) -> None:
    try:
        bonus.load_state_dict(state["learner"]["bonus"])
    except RuntimeError as error:
        raise BadInput(
            f"the checkpoint does not fit the bonus: {' '.join(str(error).split()):.400}"
        ) from error


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """Their indices, the largest first."""
    least = np.partition(values, -count)[-count] if count < len(values) else values.min()
    indices = np.flatnonzero(values >= least)
    return indices[np.argsort(-values[indices], kind="stable")[:count]]
