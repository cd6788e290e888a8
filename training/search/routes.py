"""Routes as a tree, in which they share their beginnings, and the shortest that are known to each score."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from rnd.environments.contract import Choice
from rnd.util.console import format_count

MOST_ROUTES = 12


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Route:
    """Actions from the reset. It lives only as long as some route that is kept runs through it."""

    parent: "Route | None" = None
    tail: tuple[Choice, ...] = ()  # its actions after the parent's

    def actions(self) -> tuple[Choice, ...]:
        links, route = [self.tail], self
        while route.parent:
            route = route.parent
            links.append(route.tail)
        return tuple(action for link in reversed(links) for action in link)


def pack_routes(routes: Iterable[Route]) -> dict[str, Any]:
    """Tensors with each link once, after its parent."""
    numbers: dict[Route | None, int] = {None: -1}
    ends = []
    for route in routes:
        new: list[Route] = []
        ancestor: Route | None = route
        while ancestor and ancestor not in numbers:
            new.append(ancestor)
            ancestor = ancestor.parent
        for link in reversed(new):
            numbers[link] = len(numbers) - 1
        ends.append(numbers[route])
    links = [link for link in numbers if link]
    return {
        "parents": torch.tensor([numbers[link.parent] for link in links]),
        "sizes": torch.tensor([len(link.tail) for link in links]),
        "actions": torch.tensor([action for link in links for action in link.tail]),
        "ends": torch.tensor(ends),
    }


def unpack_routes(packed: dict[str, Any]) -> list[Route]:
    actions = (tuple(action) if isinstance(action, list) else action for action in packed["actions"].tolist())
    links: list[Route] = []
    for parent, size in zip(packed["parents"].tolist(), packed["sizes"].tolist(), strict=True):
        links.append(Route(links[parent] if parent >= 0 else None, tuple(next(actions) for _ in range(size))))
    return [links[end] for end in packed["ends"].tolist()]


def describe_route(score: float, length: int) -> str:
    return f"{score:,.6g} in {format_count(length, 'step')}"


class Finish(NamedTuple):
    score: float
    length: int
    agent_steps: int  # the run's, when it was found
    route: Route


class ShortestRoutes:
    """Those that no other matches in both score and length, from the shortest to the best."""

    def __init__(self, finishes: Sequence[Finish] = ()) -> None:
        self.finishes = list(finishes)

    @property
    def best(self) -> Finish | None:
        return self.finishes[-1] if self.finishes else None

    def offer(self, new: Finish) -> None:
        if any(old.score >= new.score and old.length <= new.length for old in self.finishes):
            return
        kept = [old for old in self.finishes if old.score > new.score or old.length < new.length]
        self.finishes = kept = sorted([*kept, new], key=lambda finish: finish.length)
        if len(kept) > MOST_ROUTES:  # drop the one that ends nearest before the next, so never the best
            del kept[min(range(MOST_ROUTES), key=lambda index: kept[index + 1].length - kept[index].length)]

    def state_dict(self) -> dict[str, Any]:
        numbers = [[finish.score, finish.length, finish.agent_steps] for finish in self.finishes]
        return {"numbers": numbers, "routes": pack_routes(finish.route for finish in self.finishes)}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> "ShortestRoutes":
        pairs = zip(state["numbers"], unpack_routes(state["routes"]), strict=True)
        return cls([Finish._make([*numbers, route]) for numbers, route in pairs])
