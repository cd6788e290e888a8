"""How an actor-critic plays: it draws from its policy, and writes down the probabilities and values."""

from collections.abc import Sequence

import torch
from torch import Tensor

from environments.contract import EnvSpec
from rnd.networks.policy import Policy, log_probs_of, sample_actions
from rnd.networks.trunk import TrunkSettings
from training.actor import Acting, Inference, stacks_at
from training.buffers import as_rollout, slot_layout
from util.config import Config
from util.devices import Device
from util.shared import SharedArrays


def build_policy(config: Config, spec: EnvSpec) -> Policy:
    return Policy(spec.shapes, spec.actions, config.section(TrunkSettings))


class PolicyActor:
    def __init__(
        self, policy: Policy, slots: Sequence[SharedArrays], device: Device, config: Config, envs: range
    ) -> None:
        self._infer, self._slots = Inference(policy, device, config.compile_actor), slots
        self._rollouts = [as_rollout(slot) for slot in slots]
        self.greedy = False

    def load(self, weights: Tensor) -> None:
        self._infer.load(weights)

    def act(self, slot: int, step: int) -> None:
        rollout = self._rollouts[slot]
        stacks, starts = stacks_at(rollout, step), rollout.ages[step] == 0
        log_probs, rollout.values[step], memory = self._infer(stacks, starts, rollout.memory[step])
        if step < len(rollout.actions):
            draws = torch.from_numpy(self._slots[slot]["draws"][step])
            actions = log_probs.argmax(-1) if self.greedy else sample_actions(log_probs, draws)
            rollout.actions[step], rollout.memory[step + 1] = actions, memory
            rollout.log_probs[step] = log_probs_of(actions, log_probs)

    def value_final_frames(self, slot: int, step: int) -> None:
        rollout, stacks = self._rollouts[slot], {}
        for name, before in stacks_at(rollout, step).items():
            final = torch.from_numpy(self._slots[slot][f"final_{name}"][0])
            stacks[name] = torch.cat([before[:, 1:], final.unsqueeze(1)], dim=1)
        no_starts = torch.zeros_like(rollout.truncated[step])
        _, values, _ = self._infer(stacks, no_starts, rollout.memory[step + 1])
        rollout.final_values[step] = values[:, 0]


def _evaluating_actor(
    policy: Policy, slots: Sequence[SharedArrays], device: Device, config: Config, envs: range
) -> PolicyActor:
    actor = PolicyActor(policy, slots, device, config, envs)
    actor.greedy = config.eval_greedy
    return actor


ACTING = Acting(build_policy, slot_layout, PolicyActor, _evaluating_actor)
