"""The Algorithm of PPO or A2C for several agents."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from rnd.environments.contract import EnvSpec
from rnd.environments.slots import joint_layout
from rnd.training.algorithms.actor_critic import OnPolicyAgent, on_policy_bytes
from rnd.training.algorithms.multi_agent.actor import MultiAgentActor
from rnd.training.algorithms.multi_agent.agent import IndependentAgents
from rnd.training.algorithms.multi_agent.networks import per_policy
from rnd.training.learner import AgentContext
from rnd.training.networks import PolicyKind
from rnd.training.ram import TORCH_PROCESS_BYTES
from rnd.training.runs.algorithm import Algorithm
from rnd.training.trainer import run_rnd_trainer
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput
from rnd.util.placement import Placement
from rnd.util.shared import Layout


def for_several_agents(single: PolicyKind, build_agent: Callable[[AgentContext], OnPolicyAgent]) -> Algorithm:
    kind = replace(
        single, per_policy=per_policy, actor=MultiAgentActor, slot_layout=partial(_slot_layout, single)
    )
    train = partial(run_rnd_trainer, kind, partial(IndependentAgents, build_agent))
    return Algorithm(train, kind, partial(_ram_estimate, single), _check)


def _slot_layout(
    single: PolicyKind, config: Config, spec: EnvSpec, hidden_state_size: int, envs: int
) -> Layout:
    layouts = [single.slot_layout(config, policy.spec, hidden_state_size, envs) for policy in spec.policies]
    return joint_layout(spec, layouts)


def _check(config: Config) -> None:
    if config.self_imitation:
        raise BadInput(
            "SelfImitation does not work with several agents: a replayed reward depends on what the others "
            "did then. Add --self-imitation 0"
        )
    if config.restarts:
        name = "SearchSteps" if config.search_steps else "Demonstrations"
        raise BadInput(f"{name} does not work with several agents: a route is one agent's")
    if config.use_tpu or "xla" in (config.optim_device, config.run_device):
        raise BadInput(
            "several agents do not train on XLA, which would compile again whenever their presence changes. "
            "Leave out UseTPU, and choose cpu or cuda as OptimDevice and RunDevice"
        )


def _ram_estimate(single: PolicyKind, config: Config, spec: EnvSpec, placement: Placement) -> int:
    """The sum over the policies, which share the processes."""
    processes = (3 if config.eval_every_steps else 2) * TORCH_PROCESS_BYTES
    total = processes
    for policy in spec.policies:
        columns = replace(placement, envs=range(len(placement.envs) * len(policy.agents)))
        total += on_policy_bytes(single, config, policy.spec, columns) - processes
    return total
