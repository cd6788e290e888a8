"""What a rollout has for the logs."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rnd.environments.episodes import MEASURES, Episode
from rnd.training.positions import Tally


class EpisodeLog(NamedTuple):
    """What happened in some environments during one update. `agent_steps` count from its start."""

    episodes: list[Episode]
    visits: list[Tally]
    seconds: dict[str, float]  # by phase
    states: np.ndarray = np.zeros(0, np.uint64)  # a hash of each observation that was acted on
    positions: np.ndarray = np.zeros((0, 3), np.float32)  # under PositionKeys: see `positions_of`

    @classmethod
    def join(cls, parts: Sequence["EpisodeLog"]) -> "EpisodeLog":
        """Of runners that ran side by side."""
        episodes = [episode for part in parts for episode in part.episodes]
        episodes.sort(key=lambda episode: (episode["agent_steps"], episode["env"]))
        phases = parts[0].seconds if parts else ()
        seconds = {phase: fmean(part.seconds[phase] for part in parts) for phase in phases}
        log = cls(episodes, [tally for part in parts for tally in part.visits], seconds)
        return log._replace(
            states=np.concatenate([each.states for each in (log, *parts)]),
            positions=np.concatenate([each.positions for each in (log, *parts)]),
        )

    def scored_episodes(self) -> list[Episode]:
        """Those that began at the reset."""
        return [episode for episode in self.episodes if MEASURES not in episode]

    def mean_measures(self) -> dict[str, float]:
        """Of the others."""
        values = defaultdict(list)
        for episode in self.episodes:
            for name, value in episode.get(MEASURES, {}).items():
                values[name].append(value)
        return {name: fmean(own) for name, own in values.items()}
