"""PPO and A2C, as parts for the lockstep loop."""

from typing import Any

import torch

from rnd.agents.a2c import A2CAgent
from rnd.agents.core import Schedule
from rnd.agents.ppo import PPOSettings, RNDPPOAgent
from rnd.agents.streams import ActorCriticSettings
from training.actor_critic.actor import ACTING
from training.learner import Learner
from training.trainer import Lockstep


class PPOLearner(Learner):
    undoable = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # At lag 0 the correction would only find the actor's numbers again.
        correct = self._config.lag_correction and self._config.policy_lag > 0
        self._agent = RNDPPOAgent(self.core, self._config.section(PPOSettings, lag_correction=correct))

    def _learn(self, slot: int, schedule: Schedule, generator: torch.Generator) -> dict[str, float]:
        return self._agent.update(self._rollouts[slot], schedule, generator)


class A2CLearner(Learner):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        settings = self._config.section(ActorCriticSettings)
        self._agent = A2CAgent(self.core, settings, delayed=self._config.policy_lag > 0)

    def _learn(self, slot: int, schedule: Schedule, generator: torch.Generator) -> dict[str, float]:
        return self._agent.update(self._rollouts[slot], schedule, generator)


PPO, A2C = Lockstep(ACTING, PPOLearner), Lockstep(ACTING, A2CLearner)
