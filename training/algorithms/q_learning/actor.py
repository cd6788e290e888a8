"""How a Q-learner plays: epsilon-greedy, on Q or on Q + c sigma."""

import torch
from torch import Tensor

from environments.actions import MAX_JOINT_ACTIONS
from environments.contract import PART_DTYPES, EnvSpec
from rnd.agents.exploration import ladder
from rnd.networks.encoders import Encoder
from rnd.networks.q_network import QNetwork, epsilon_greedy, values_of
from rnd.networks.trunk import TrunkSettings
from training.actor import LocalActor, stacks_at
from training.buffers import slot_layout
from util.config.schema import Config
from util.errors import BadInput
from util.shared import Layout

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
        # Written by the learner: TD errors for the first priorities, and the raw intrinsic rewards.
        "errors": (steps, "float32"),
        "intrinsic": (steps, "float32"),
    }


class QActor(LocalActor):
    carried = (*LocalActor.carried, "previous")

    def load(self, weights: Tensor) -> None:
        super().load(weights)
        epsilon, sigma_coeff = self.network.exploration.tolist()
        powers = ladder(self._envs, self._config.num_workers, self._config.epsilon_ladder)
        self._epsilons = torch.full_like(powers, EVALUATION_EPSILON) if self._evaluating else epsilon**powers
        self._sigma_coeff = 0.0 if self._evaluating else sigma_coeff

    def act(self, slot: int, step: int) -> None:
        rollout, arrays = self._rollouts[slot], self._slots[slot]
        previous = arrays["previous"][step]
        if step and self.network.hidden_state_size:
            previous[:, 0], previous[:, 1] = rollout.actions[step - 1], rollout.rewards[step - 1]
        streams, combined, sigmas, hidden_state = self._infer(
            stacks_at(rollout, step), rollout.ages[step] == 0, rollout.hidden_states[step], previous
        )
        actions = best = combined.argmax(-1)
        rollout.values[step] = values_of(best, streams)
        if step < len(rollout.actions):
            if self._sigma_coeff:
                actions = (combined + self._sigma_coeff * sigmas.abs()).argmax(-1)
            if not self.greedy:
                actions = epsilon_greedy(
                    actions, self._epsilons, arrays["draws"][step], combined != -torch.inf
                )
            rollout.actions[step], rollout.hidden_states[step + 1] = actions, hidden_state
            arrays["taken"][step], arrays["non_greedy"][step] = values_of(actions, streams), actions != best
