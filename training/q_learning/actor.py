"""How a Q-learner plays: by its best action, but for a random one with the chance epsilon."""

from collections.abc import Sequence

import torch
from torch import Tensor

from environments.contract import PART_DTYPES, EnvSpec
from rnd.agents.exploration import ladder
from rnd.networks.q_network import QNetwork, epsilon_greedy, values_of
from rnd.networks.trunk import TrunkSettings
from training.actor import Acting, Inference, stacks_at
from training.buffers import as_rollout, slot_layout
from util.config import Config
from util.devices import Device
from util.shared import Layout, SharedArrays

EVALUATION_EPSILON = 0.01


def build_network(config: Config, spec: EnvSpec) -> QNetwork:
    trunk, with_sigma = config.section(TrunkSettings), config.exploration != "epsilon"
    return QNetwork(spec.shapes, spec.actions, trunk, config.rescale_values, with_sigma)


def layout(config: Config, spec: EnvSpec, memory_size: int, envs: int) -> Layout:
    """A rollout's `values` are those of each state's best action."""
    steps = (config.rollout_steps, envs)
    return slot_layout(config, spec, memory_size, envs) | {
        # Written by the workers: the replay keeps the last frame of every episode that is cut off.
        **{f"final_{name}": ((*steps, *shape), PART_DTYPES[name]) for name, shape in spec.shapes.items()},
        # Written by the actor.
        "previous": ((config.rollout_steps + 1, envs, 2), "float32"),  # the action and reward before a state
        "taken": ((*steps, 2), "float32"),  # the values of the actions taken
        "non_greedy": (steps, "bool"),
        # Written by the learner, for the first priorities.
        "errors": (steps, "float32"),
    }


class QActor:
    def __init__(
        self, network: QNetwork, slots: Sequence[SharedArrays], device: Device, config: Config, envs: range
    ) -> None:
        self._network, self._infer = network, Inference(network, device, config.compile_actor)
        self._rollouts = [as_rollout(slot) for slot in slots]
        self._slots = [{name: torch.from_numpy(slot[name]) for name in slot} for slot in slots]
        self._powers = ladder(envs, config.num_workers, config.epsilon_ladder)
        self._epsilons, self._sigma_coeff = torch.ones(len(envs)), 0.0
        self.fixed_epsilon: float | None = None  # takes the place of all exploration

    def load(self, weights: Tensor) -> None:
        self._infer.load(weights)
        if self.fixed_epsilon is None:
            epsilon, self._sigma_coeff = self._network.exploration.tolist()
            self._epsilons = epsilon**self._powers
        else:
            self._epsilons.fill_(self.fixed_epsilon)

    def act(self, slot: int, step: int) -> None:
        rollout, arrays = self._rollouts[slot], self._slots[slot]
        previous = arrays["previous"][step]
        if step and self._network.memory_size:
            previous[:, 0], previous[:, 1] = rollout.actions[step - 1], rollout.rewards[step - 1]
        streams, combined, sigmas, memory = self._infer(
            stacks_at(rollout, step), rollout.ages[step] == 0, rollout.memory[step], previous
        )
        best = combined.argmax(-1)
        rollout.values[step] = values_of(best, streams)
        if step < len(rollout.actions):
            hopeful = (combined + self._sigma_coeff * sigmas.abs()).argmax(-1) if self._sigma_coeff else best
            actions = epsilon_greedy(hopeful, self._epsilons, arrays["draws"][step], self._network.actions)
            rollout.actions[step], rollout.memory[step + 1] = actions, memory
            arrays["taken"][step], arrays["non_greedy"][step] = values_of(actions, streams), actions != best

    def value_final_frames(self, slot: int, step: int) -> None:
        """The learner values them, each time that it draws them."""


def _evaluating_actor(
    network: QNetwork, slots: Sequence[SharedArrays], device: Device, config: Config, envs: range
) -> QActor:
    actor = QActor(network, slots, device, config, envs)
    actor.fixed_epsilon = 0.0 if config.eval_greedy else EVALUATION_EPSILON
    return actor


ACTING = Acting(build_network, layout, QActor, _evaluating_actor)
