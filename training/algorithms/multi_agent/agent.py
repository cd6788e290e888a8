"""The learner's side of several agents: an ordinary agent for each policy, given only its played steps."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from rnd.agents.train_state import Schedule, TrainState
from rnd.environments.slots import SlotView, policy_view
from rnd.rollout import Rollout, pack
from rnd.training.algorithms.actor_critic import OnPolicyAgent
from rnd.training.algorithms.multi_agent.networks import PerPolicy
from rnd.training.collect.buffers import as_rollout
from rnd.training.learner import AgentContext


class JointState:
    """The policies' TrainStates. Its `state_dict` has the keys of one, and under each the policies' names."""

    def __init__(self, policy: PerPolicy, states: Mapping[str, TrainState]) -> None:
        self.policy, self._states = policy, states
        self.modules = PerPolicy({name: state.modules for name, state in states.items()})

    def init_from(self, weights: Mapping[str, Any]) -> None:
        for name, state in self._states.items():
            state.init_from({key: each[name] for key, each in weights.items()})

    def state_dict(self) -> dict[str, Any]:
        joint: dict[str, Any] = {}
        for name, state in self._states.items():
            for key, value in state.state_dict().items():
                joint.setdefault(key, {})[name] = value
        return joint

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, own in self._states.items():
            own.load_state_dict({key: each[name] for key, each in state.items()})


class IndependentAgents:
    """Each policy has its own optimizer, bonus and normalizers, and they update one after the other."""

    def __init__(self, build: Callable[[AgentContext], OnPolicyAgent], context: AgentContext) -> None:
        self._agents: dict[str, OnPolicyAgent] = {}
        self._views: dict[str, list[SlotView]] = {}
        bonuses: Any = context.bonus
        for number, (name, _, spec) in enumerate(context.spec.policies):
            self._views[name] = views = [policy_view(slot, number) for slot in context.slots]
            policy, bonus = context.policy[number], bonuses and bonuses[number]
            self._agents[name] = build(context._replace(spec=spec, policy=policy, bonus=bonus, slots=views))
        self.state = JointState(context.policy, {name: agent.state for name, agent in self._agents.items()})
        self.interruptible = all(agent.interruptible for agent in self._agents.values())

    def warm_up(self, slot: int, steps: int) -> None:
        for name, agent in self._agents.items():
            if rollout := _played(self._views[name][slot], steps):
                agent.warm_up_on(rollout, steps)

    def update(self, slot: int, schedule: Schedule, generator: torch.Generator) -> dict[str, float]:
        """Each metric's mean over the policies that played and, where there are several, each one's own."""
        own, values = {}, defaultdict(list)
        for name, agent in self._agents.items():
            if rollout := _played(self._views[name][slot], steps=-1):
                for metric, value in agent.learn_from(rollout, schedule, generator).items():
                    own[f"agents/{name}/{metric}"] = value
                    values[metric].append(value)
            else:
                agent.state.renew_copies()  # for A2C's delayed gradient: these weights play the next rollout
        means = {metric: (max if metric == "bonus/max" else fmean)(each) for metric, each in values.items()}
        return means | own if len(self._agents) > 1 else means

    def state_dict(self, replay_file: Path | None) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any], replay_file: Path) -> None:
        """`state` holds it all."""

    def close(self) -> None:
        """It starts no process."""


def _played(view: SlotView, steps: int) -> Rollout | None:
    """What a policy played in the states before number `steps`, or None if its agents were all absent."""
    present = torch.from_numpy(view["present"][:steps])
    return pack(as_rollout(view), present) if present.any() else None
