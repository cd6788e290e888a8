"""PPO and A2C, as parts for the lockstep loop."""

from functools import partial

from rnd.a2c import A2CAgent
from rnd.agent import PPOSettings, RNDPPOAgent
from rnd.core import Core
from rnd.streams import ActorCriticSettings
from training.actor_critic.actor import ACTING
from training.learner import Learner
from training.trainer import Lockstep
from util.config import Config


def _build_ppo(core: Core, config: Config) -> RNDPPOAgent:
    correct = config.lag_correction and config.policy_lag > 0  # at lag 0 it would find the same numbers
    return RNDPPOAgent(core, config.section(PPOSettings, lag_correction=correct))


def _build_a2c(core: Core, config: Config) -> A2CAgent:
    return A2CAgent(core, config.section(ActorCriticSettings), delayed=config.policy_lag > 0)


A2C = Lockstep(ACTING, partial(Learner, build_agent=_build_a2c))
PPO = Lockstep(ACTING, partial(Learner, build_agent=_build_ppo, undoable=True))
