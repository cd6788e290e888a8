"""How a Q-learner plays: epsilon-greedy, on Q or on Q + c sigma."""

import torch
from torch import Tensor

from rnd.agents.exploration import ladder
from rnd.environments.actions import MAX_JOINT_ACTIONS
from rnd.environments.contract import EnvSpec
from rnd.environments.frames import PART_DTYPES
from rnd.networks.encoders import Encoder
from rnd.networks.q_network import QNetwork, epsilon_greedy, values_of
from rnd.networks.trunk import TrunkSettings
from rnd.training.collect.actor import LocalActor
from rnd.training.collect.buffers import slot_layout
from rnd.training.collect.states import States
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput
from rnd.util.shared import Layout

EVALUATION_EPSILON = 0.01


def build_network(encoder: Encoder, config: Config, spec: EnvSpec) -> QNetwork:
    if spec.action_shape:
        kind = "are continuous" if spec.continuous else f"have more than {MAX_JOINT_ACTIONS:,} combinations"
        raise BadInput(
            f"Algorithm {config.algorithm} needs a Q-value for each action, and those of {config.env_name} "
            f"{kind}. Use ppo, a2c or a3c, or make them few with a wrapper in EnvWrappers"
        )
    trunk, with_sigma = config.section(TrunkSettings), config.exploration != "epsilon"
    return QNetwork(encoder, spec.actions, trunk, config.rescale_values, with_sigma, spec.masked)


def layout(config: Config, spec: EnvSpec, hidden_state_size: int, envs: int) -> Layout:
    """A rollout's `values` are those of each state's best action."""
    steps = (config.rollout_steps, envs)
    return slot_layout(config, spec, hidden_state_size, envs) | {
        # Written by the workers: the replay buffer keeps the last frame of every truncated episode.
        **{f"final_{name}": ((*steps, *shape), PART_DTYPES[name]) for name, shape in spec.shapes.items()},
        # Written by the actor.
        "previous": ((config.rollout_steps + 1, envs, 2), "float32"),  # the action and reward before a state
        "taken": ((*steps, 2), "float32"),  # the values of the actions taken
        "non_greedy": (steps, "bool"),
        # Written by the learner: TD errors for the first priorities.
        "errors": (steps, "float32"),
    }


class QActor(LocalActor):
    def load(self, weights: Tensor) -> None:
        super().load(weights)
        epsilon, sigma_coeff = self.network.exploration.tolist()
        powers = ladder(self._envs, self._config.num_workers, self._config.epsilon_ladder)
        self._epsilons = torch.full_like(powers, EVALUATION_EPSILON) if self._evaluating else epsilon**powers
        self._sigma_coeff = 0.0 if self._evaluating else sigma_coeff

    def _act(self, states: States) -> None:
        if self.network.hidden_state_size and not states.are_first:
            states.write(
                "previous", torch.stack([states.read("actions", -1), states.read("rewards", -1)], dim=1)
            )
        streams, combined, sigmas, hidden_state = self._infer(
            self._stacks(states), states.starts, states.read("hidden_states"), states.read("previous")
        )
        actions = best = combined.argmax(-1)
        states.write("values", values_of(best, streams))
        if not states.are_final:
            if self._sigma_coeff:
                actions = (combined + self._sigma_coeff * sigmas.abs()).argmax(-1)
            if not self.greedy:
                epsilons = self._epsilons[states.columns]
                actions = epsilon_greedy(actions, epsilons, states.read("draws"), combined != -torch.inf)
            states.write("actions", actions)
            states.write("taken", values_of(actions, streams))
            states.write("non_greedy", actions != best)
            states.write("hidden_states", hidden_state, ahead=1)
