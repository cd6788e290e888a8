"""How far a run has come, and how well it has been doing."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from rnd.environments.episodes import (
    MAX_INFO_KEYS,
    SUCCESS,
    areas_of,
    info_counts,
    info_means,
    mean_wrapped_return,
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
    areas: dict[str, list[int]] = field(default_factory=dict)  # those of all episodes, as in `areas_of`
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
        for name, entered in (pair for episode in episodes for pair in areas_of(episode).items()):
            self.areas[name] = list(dict.fromkeys(self.areas.get(name, []) + entered))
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
        for name, found in self.areas.items():
            metrics[f"episode/{name}"] = fmean(len(episode[name]) for episode in self.recent)
            metrics[f"episode/{name}_found"] = len(found)
        if (wrapped := mean_wrapped_return(self.recent)) is not None:
            metrics["episode/wrapped_return"] = wrapped
        means = info_means(self.recent, self.info_keys)
        metrics |= {f"info/{key}": mean for key, mean in means.items()}
        return metrics | {
            f"info_episodes/{key}": count for key, count in info_counts(self.recent, means).items()
        }

    def status(self) -> str:
        score = "no episode yet" if self.score is None else f"score {self.score:,.5g}"
        if SUCCESS in self.info_keys:
            score += f", success {info_means(self.recent, [SUCCESS])[SUCCESS]:.0%}"
        return ", ".join([score, *(f"{name} {len(found)}" for name, found in self.areas.items())])
