"""The algorithms by the names that the Algorithm setting gives them."""

from training.algorithms.a3c.loop import A3C
from training.algorithms.actor_critic import A2C, PPO
from training.algorithms.q_learning.records import DQN, R2D2

ALGORITHMS = {"ppo": PPO, "a2c": A2C, "a3c": A3C, "dqn": DQN, "r2d2": R2D2}
