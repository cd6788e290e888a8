"""The extrinsic reward stream: the environment's rewards, clipped and scaled for learning."""

from dataclasses import dataclass

from torch import Tensor

from rnd.normalizers import RewardScaler
from rnd.peers import Peers
from rnd.rollout import Rollout

SCALED_REWARD_LIMIT = 10.0  # the first reward of a sparse task is many standard deviations large


@dataclass(frozen=True)
class ExtrinsicSettings:
    """The settings of the same names in docs/settings.md."""

    ext_reward_discount: float
    clip_rewards: bool
    scale_rewards: bool


class ExtrinsicRewards:
    """`modules` is what to checkpoint."""

    def __init__(self, settings: ExtrinsicSettings, peers: Peers) -> None:
        self._settings, self._peers = settings, peers
        self._scaler = RewardScaler(settings.ext_reward_discount)
        self.modules = {"reward_scaler": self._scaler}

    def rewards(self, rollout: Rollout) -> Tensor:
        """Update the scale from a fresh rollout, and return its rewards as they are learned from, [T, N]."""
        if self._settings.scale_rewards:
            join = self._peers.join
            self._scaler(join(self.clip(rollout.rewards)), join(rollout.ends), rollout.padding)
        return self.scale(self.clip(rollout.rewards))

    def scale(self, rewards: Tensor) -> Tensor:
        """By the current scale, if the settings ask for it. It changes no state."""
        if not self._settings.scale_rewards:
            return rewards
        return self._scaler.divide(rewards).clamp(-SCALED_REWARD_LIMIT, SCALED_REWARD_LIMIT)

    def clip(self, rewards: Tensor) -> Tensor:
        return rewards.clamp(-1, 1) if self._settings.clip_rewards else rewards
