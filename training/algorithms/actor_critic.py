"""PPO and A2C on the lockstep loop: how they play, and the agent that the learner is given."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rnd.agents import trajectory_buffer
from rnd.agents.a2c import A2CAgent
from rnd.agents.actor_critic import ActorCriticSettings
from rnd.agents.ppo import PPOAgent, PPOSettings
from rnd.agents.train_state import Schedule
from rnd.agents.trajectory_buffer import TrajectoryBuffer
from rnd.environments.contract import EnvSpec
from rnd.networks.encoders import Encoder
from rnd.networks.policy import Policy
from rnd.networks.trunk import TrunkSettings
from rnd.rollout import Rollout
from rnd.training.collect.actor import LocalActor, build_distribution
from rnd.training.collect.buffers import played_rollout, slot_layout
from rnd.training.collect.states import States
from rnd.training.learner import AgentContext, score_only_played_steps, warm_up_normalizers
from rnd.training.networks import PolicyKind, agent_settings
from rnd.training.ram import lockstep_bytes
from rnd.training.runs.algorithm import Algorithm
from rnd.training.search.loop import search_bytes
from rnd.training.starts.demonstrations import check_demonstrations
from rnd.training.starts.teaching import check_restarts, train_with_restarts
from rnd.training.trainer import run_rnd_trainer
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput
from rnd.util.placement import Placement
from rnd.util.shared import layout_bytes


def build_network(encoder: Encoder, config: Config, spec: EnvSpec) -> Policy:
    return Policy(encoder, build_distribution(spec), config.section(TrunkSettings))


class PolicyActor(LocalActor):
    """It samples from its policy, and records the log-probabilities and values."""

    def _act(self, states: States) -> None:
        pi, values, hidden_state = self._infer(
            self._stacks(states), states.starts, states.read("hidden_states")
        )
        states.write("values", values)
        if not states.are_final:
            distribution = self.network.distribution
            actions = distribution.mode(pi) if self.greedy else distribution.sample(pi, states.read("draws"))
            states.write("actions", actions)
            states.write("log_probs", distribution.log_prob(pi, actions))
            states.write("hidden_states", hidden_state, ahead=1)

    def value_final_frames(self, slot: int, steps: np.ndarray, truncated: np.ndarray) -> None:
        for states in self._batches(slot, steps, truncated):
            stacks, rows = states.stacks(), torch.from_numpy(states.ready)
            for name, stack in stacks.items():
                stack[rows] = torch.cat([stack[:, 1:], states.read(f"final_{name}").unsqueeze(1)], dim=1)[
                    rows
                ]
            _, values, _ = self._infer(stacks, torch.zeros_like(rows), states.read("hidden_states", ahead=1))
            states.write("final_values", values[:, 0])


class OnPolicyAgent:
    """PPO or A2C as the learner drives it: each update learns from the rollout in a slot."""

    def __init__(self, agent: PPOAgent | A2CAgent, context: AgentContext, interruptible: bool) -> None:
        self.state, self.intrinsic, self.interruptible = agent.state, agent.intrinsic, interruptible
        self._agent, self._slots, self.cloning = agent, context.slots, agent.imitation.cloning
        score_only_played_steps(self.intrinsic, context)

    def warm_up(self, slot: int, steps: int) -> None:
        self.warm_up_on(played_rollout(self._slots[slot]), steps)

    def warm_up_on(self, rollout: Rollout, steps: int) -> None:
        warm_up_normalizers(self._agent, rollout, steps)

    def update(self, slot: int, schedule: Schedule, generator: torch.Generator) -> dict[str, float]:
        metrics = self.learn_from(played_rollout(self._slots[slot]), schedule, generator)
        self._slots[slot]["intrinsic"][:] = self.intrinsic.latest
        return metrics

    def learn_from(
        self, rollout: Rollout, schedule: Schedule, generator: torch.Generator
    ) -> dict[str, float]:
        metrics = self._agent.update(rollout, schedule, generator)
        self.intrinsic.after_update()
        return metrics

    def state_dict(self, replay_file: Path | None) -> dict[str, Any]:
        trajectories = self._agent.imitation.buffer
        return {} if trajectories is None else {"trajectories": trajectories.state_dict()}

    def load_state_dict(self, state: dict[str, Any], replay_file: Path) -> None:
        trajectories = self._agent.imitation.buffer
        if trajectories is not None and "trajectories" in state:  # a branch may add them
            trajectories.load_state_dict(state["trajectories"])

    def close(self) -> None:
        """It starts no process."""


def build_ppo(context: AgentContext) -> OnPolicyAgent:
    config = context.config
    # At lag 0 the correction would only find the actor's numbers again.
    settings = agent_settings(
        PPOSettings, config, lag_correction=config.lag_correction and config.policy_lag > 0
    )
    agent = PPOAgent(context.policy, context.bonus, settings, context.executor, _trajectories(context))
    return OnPolicyAgent(agent, context, interruptible=True)


def build_a2c(context: AgentContext) -> OnPolicyAgent:
    settings, delayed = agent_settings(ActorCriticSettings, context.config), context.config.policy_lag > 0
    agent = A2CAgent(
        context.policy, context.bonus, settings, context.executor, _trajectories(context), delayed
    )
    return OnPolicyAgent(agent, context, interruptible=False)


def _trajectories(context: AgentContext) -> TrajectoryBuffer | None:
    config, spec = context.config, context.spec
    if not config.self_imitation:
        return None
    return TrajectoryBuffer(
        spec.shapes,
        config.frame_stack,
        config.num_workers,
        config.ext_reward_discount,
        (spec.action_shape, spec.action_dtype),
        ranked=not config.restarts,
    )


def _check(config: Config) -> None:
    if config.self_imitation and config.recurrent:
        raise BadInput(
            "SelfImitation replays single steps, whose hidden states would be stale, so it does not work "
            "with Recurrent. Add --no-recurrent, or --self-imitation 0"
        )
    check_restarts(config)


def on_policy_bytes(kind: PolicyKind, config: Config, spec: EnvSpec, placement: Placement) -> int:
    action = (spec.action_shape, spec.action_dtype)
    trajectories = layout_bytes(
        trajectory_buffer.layout(spec.shapes, config.frame_stack, config.num_workers, action)
    )
    # The buffer is held twice while it is loaded, and each rank receives the frames of all, also twice.
    joined = layout_bytes(slot_layout(config, spec, 0, config.num_workers)) * (placement.rank.count > 1)
    imitation = 2 * (trajectories + joined) * bool(config.self_imitation)
    return (
        lockstep_bytes(kind, config, spec, placement)
        + imitation
        + search_bytes(config, spec) * bool(config.search_steps)
    )


def _minibatch_samples(config: Config) -> int:
    return config.batch_size


def _rollout_samples(config: Config) -> int:
    return config.num_workers * config.rollout_steps


PPO_POLICY = PolicyKind(build_network, PolicyActor, slot_layout, _minibatch_samples)
A2C_POLICY = replace(PPO_POLICY, samples_per_step=_rollout_samples)
PPO = Algorithm(
    train=partial(train_with_restarts, PPO_POLICY, build_ppo),
    policy=PPO_POLICY,
    ram_estimate=partial(on_policy_bytes, PPO_POLICY),
    check=_check,
    check_start=check_demonstrations,
    scales_out=True,
)
A2C = Algorithm(
    train=partial(run_rnd_trainer, A2C_POLICY, build_a2c),
    policy=A2C_POLICY,
    ram_estimate=partial(on_policy_bytes, A2C_POLICY),
    check=_check,
    scales_out=True,
)
