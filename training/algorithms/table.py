"""The algorithms by the names that the Algorithm setting gives them."""

from rnd.environments.contract import is_multi_agent
from rnd.training.algorithms.a3c.loop import A3C
from rnd.training.algorithms.actor_critic import A2C, A2C_POLICY, PPO, PPO_POLICY, build_a2c, build_ppo
from rnd.training.algorithms.multi_agent.records import for_several_agents
from rnd.training.algorithms.q_learning.records import DQN, R2D2
from rnd.training.runs.algorithm import Algorithm
from rnd.training.search.loop import SEARCH
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput

ALGORITHMS = {"ppo": PPO, "a2c": A2C, "a3c": A3C, "dqn": DQN, "r2d2": R2D2, "search": SEARCH}
MULTI_AGENT = {
    "ppo": for_several_agents(PPO_POLICY, build_ppo),
    "a2c": for_several_agents(A2C_POLICY, build_a2c),
}


def algorithm_of(config: Config) -> Algorithm:
    """The record for a run's Algorithm and its kind of environment."""
    table = MULTI_AGENT if is_multi_agent(config.env_name) else ALGORITHMS
    if config.algorithm not in table:
        raise BadInput(
            f"{config.env_name} has several agents, which Algorithm {config.algorithm} does not train; only "
            f"{' and '.join(table)} do"
        )
    return table[config.algorithm]
