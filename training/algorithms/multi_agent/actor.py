"""The actor for several agents. Each policy plays its own view of the slots, as if alone."""

from collections.abc import Sequence

import numpy as np

from rnd.environments.slots import SlotView, policy_view
from rnd.training.algorithms.actor_critic import PolicyActor
from rnd.training.algorithms.multi_agent.networks import PerPolicy
from rnd.training.collect.actor import LocalActor
from rnd.util.config.schema import Config
from rnd.util.devices import Device
from rnd.util.shared import SharedArrays


class MultiAgentActor(LocalActor):
    """An absent agent keeps its row of the batch, as the Actor protocol demands. Its action is never sent."""

    def __init__(
        self,
        network: PerPolicy,
        slots: Sequence[SharedArrays],
        device: Device,
        config: Config,
        envs: range,
        evaluating: bool = False,
    ) -> None:
        self.network, self._device = network, device
        self._actors: list[tuple[PolicyActor, list[SlotView], int]] = []  # with its views, and its agents
        for number, policy in enumerate(network):
            views = [policy_view(slot, number) for slot in slots]
            columns = views[0]["ages"].shape[1]
            actor = PolicyActor(policy, views, device, config, range(columns), evaluating)
            self._actors.append((actor, views, columns // len(envs)))
        self.group = max(actor.group for actor, _, _ in self._actors)

    def act(self, slot: int, steps: np.ndarray, ready: np.ndarray) -> None:
        for actor, _, agents in self._actors:
            actor.act(slot, steps.repeat(agents), ready.repeat(agents))

    def value_final_frames(self, slot: int, steps: np.ndarray, truncated: np.ndarray) -> None:
        """`truncated` marks the environments in which any agent was."""
        for actor, views, agents in self._actors:
            own_steps, own = steps.repeat(agents), truncated.repeat(agents)
            own[own] = views[slot]["truncated"][own_steps[own], own]
            actor.value_final_frames(slot, own_steps, own)
