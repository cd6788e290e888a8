"""The search's bonus: RND, trained as the particles go, on a small share of their frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from rnd.bonus import RNDBonus
from rnd.environments.contract import EnvSpec, Frame
from rnd.training.extensions import build_bonus
from rnd.training.search.archive import Archive
from rnd.util.checkpoints import copy_to_host
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput
from rnd.util.seeds import derive_seed

_GRADIENT_STEPS, _BATCH_SIZE = 3, 64  # in each round


class Novelty:
    def __init__(self, config: Config, spec: EnvSpec) -> None:
        torch.manual_seed(derive_seed(config.seed, "weights"))
        bonus = build_bonus(config, spec, num_envs=1)
        assert isinstance(bonus, RNDBonus)
        self.bonus = bonus
        self._optimizer = torch.optim.Adam(bonus.predictor.parameters(), config.learning_rate, fused=True)

    def score(self, frames: Sequence[Frame]) -> np.ndarray:
        """The predictor's error on each frame, [frames] float32."""
        return self.bonus(_stack(frames)).numpy()

    def learn(self, frames: Sequence[Frame], archive: Archive, rng: np.random.Generator) -> float:
        """Returns the mean loss. Half of a minibatch is from the archive, or old rooms would seem new."""
        self.bonus.update_statistics(_stack(frames))
        losses = []
        for _ in range(_GRADIENT_STEPS):
            batch = [frames[index] for index in rng.integers(len(frames), size=_BATCH_SIZE // 2)]
            batch += [archive.frame(row) for row in rng.integers(len(archive), size=_BATCH_SIZE // 2)]
            self._optimizer.zero_grad()
            (loss := self.bonus.loss(_stack(batch))).backward()
            self._optimizer.step()
            losses.append(loss.item())
        return sum(losses) / len(losses)

    def state_dict(self) -> dict[str, Any]:
        moments = self._optimizer.state_dict()["state"]
        return copy_to_host({"bonus": dict(self.bonus.state_dict()), "optimizer": moments})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The learning rate stays that of the settings."""
        try:
            self.bonus.load_state_dict(state["bonus"])
        except RuntimeError as error:
            raise BadInput(
                f"the checkpoint does not fit the bonus: {' '.join(str(error).split()):.400}"
            ) from error
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state["optimizer"]})


def _stack(frames: Sequence[Frame]) -> dict[str, np.ndarray]:
    return {name: np.stack([frame[name] for frame in frames]) for name in frames[0]}
