"""How far a run has come, and how well it has been doing."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from rnd.environments.episodes import (
    MAX_INFO_KEYS,
    SUCCESS,
    info_means,
    scores_by_agent,
    warn_of_too_many_keys,
)

RECENT_EPISODES = 100


@dataclass
class Progress:
    """Builtins only: a checkpoint holds these fields."""

    update: int = 0
    agent_steps: int = 0
    elapsed_seconds: float = 0.0
    episodes: int = 0
    recent: list[dict[str, Any]] = field(default_factory=list)
    rooms: list[int] = field(default_factory=list)  # in the order in which they were found
    info_keys: list[str] = field(default_factory=list)  # those whose means are logged

    @property
    def score(self) -> float | None:
        return fmean(episode["score"] for episode in self.recent) if self.recent else None

    def add_update(self, agent_steps: int, seconds: float, episodes: list[dict[str, Any]]) -> None:
        self.update += 1
        self.agent_steps += agent_steps
        self.elapsed_seconds += seconds
        self.episodes += len(episodes)
        self.recent = (self.recent + episodes)[-RECENT_EPISODES:]
        self.rooms = list(
            dict.fromkeys(self.rooms + [r for episode in episodes for r in episode.get("rooms", ())])
        )
        keys = dict.fromkeys(
            self.info_keys + [key for episode in episodes for key in episode.get("info", ())]
        )
        if len(keys) > MAX_INFO_KEYS:
            warn_of_too_many_keys()
        self.info_keys = sorted(keys, key=lambda key: key != SUCCESS)[:MAX_INFO_KEYS]

    def episode_metrics(self) -> dict[str, Any]:
        metrics: dict[str, Any] = {"episode/count": self.episodes}
        if self.recent:
            metrics["episode/score"] = self.score
            metrics["episode/length"] = fmean(episode["length"] for episode in self.recent)
        metrics |= {
            f"episode/scores/{name}": fmean(own) for name, own in scores_by_agent(self.recent).items()
        }
        if self.rooms:
            metrics["episode/rooms"] = fmean(len(episode["rooms"]) for episode in self.recent)
            metrics["episode/rooms_found"] = len(self.rooms)
        return metrics | {
            f"info/{key}": mean for key, mean in info_means(self.recent, self.info_keys).items()
        }

    def status(self) -> str:
        score = "no episode yet" if self.score is None else f"score {self.score:,.5g}"
        if SUCCESS in self.info_keys:
            score += f", success {info_means(self.recent, [SUCCESS])[SUCCESS]:.0%}"
        return f"{score}, rooms {len(self.rooms)}" if self.rooms else score
