"""A bonus that scores one step of N environments at a time, and trains itself as the steps come in."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rnd.agents.hogwild import private_state
from rnd.bonus import Bonus, Transitions
from rnd.bonus.base import environment_keys
from rnd.bonus.intrinsic import raw_rewards
from rnd.execution.device_rollout import DeviceRollout
from rnd.execution.executor import Executor
from rnd.rollout import Steps
from rnd.util.checkpoints import copy_to_host
from rnd.util.seeds import derive_seed

TRAIN_EVERY, BATCH_SIZE, SCALE_WINDOW = 512, 64, 2048  # transitions
REWARD_LIMIT = 20.0  # times the mean


class OnlineBonus:
    """Its rewards are divided by the mean size of the latest ones, so they are about 1 from the first step.

    The deviation of a return, which our algorithms divide by, is near 0 at first, and a replay buffer would
    keep the huge rewards that follow from that.
    """

    def __init__(self, bonus: Bonus, learning_rate: float, device: torch.device, seed: int) -> None:
        self.bonus, self._seed = bonus.to(device), seed
        self._executor = Executor(device, microbatch_size=256, upload=lambda tensor: tensor.to(device))
        trained = [parameter for parameter in bonus.parameters() if parameter.requires_grad]
        self._optimizer = torch.optim.Adam([{"params": trained}], learning_rate)
        self._seen, self._sizes = 0, torch.zeros(0)  # the transitions so far, and the latest rewards' sizes
        self._untrained: list[dict[str, Any]] = []  # the fields of Steps
        self.losses: dict[str, float] = {}

    def rewards(self, step: Steps, frozen: bool) -> Tensor:
        """[N], for one step of each environment. Where the next age is 0, it was a reset and pays nothing."""
        real = step.ages[1] > 0
        with seeded(derive_seed(self._seed, "bonus", self._seen)):
            if not frozen and real.any():
                self.bonus.update_statistics(
                    {name: self._executor.upload(part[1, real]) for name, part in step.frames.items()}
                )
            with self._restoring(frozen):
                raw = raw_rewards(self.bonus, self._transitions(step))[0].cpu() * real
            if not raw.isfinite().all():
                raise ValueError(f"{type(self.bonus).__name__} gave a reward of NaN or infinity")
            if not frozen and (count := int(real.sum())):
                self._seen += count
                self._sizes = torch.cat([self._sizes, raw[real].abs()])[-max(count, SCALE_WINDOW) :]
                self._learn(_columns(step, real))
        return (raw / (self._sizes.mean() if self._sizes.any() else 1)).clamp(-REWARD_LIMIT, REWARD_LIMIT)

    def state_dict(self) -> dict[str, Any]:
        """Without what belongs to the episodes in progress, since the environments are not saved."""
        moments = self._optimizer.state_dict()["state"]
        episodic = environment_keys(self.bonus)
        weights = {key: value for key, value in self.bonus.state_dict().items() if key not in episodic}
        progress = self._seen, self._sizes, self._untrained
        return copy_to_host({"bonus": weights, "optimizer": moments, "progress": progress})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state, own = copy_to_host(state), self.bonus.state_dict()
        weights = state["bonus"] | {key: own[key] for key in environment_keys(self.bonus)}
        copy.deepcopy(self.bonus).load_state_dict(weights)  # a misfit must change nothing
        self.bonus.load_state_dict(weights)
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state["optimizer"]})
        self._seen, self._sizes, self._untrained = state["progress"]

    def _learn(self, step: Steps) -> None:
        """Make one pass over each TRAIN_EVERY transitions, in random order."""
        if not self._optimizer.param_groups[0]["params"]:
            return
        self._untrained.append({"frames": step.frames, **step.blocks})
        if sum(fields["rewards"].numel() for fields in self._untrained) < TRAIN_EVERY:
            return
        transitions, self._untrained = self._transitions(Steps(**_side_by_side(self._untrained))), []
        count, steps = transitions.shape[1], []
        for samples in torch.randperm(count).tensor_split(count // BATCH_SIZE):
            steps.append(losses := self.bonus.losses(transitions.select(samples)))
            if trainable := [loss for loss in losses.values() if loss.requires_grad]:
                torch.autograd.backward(trainable)
                self._optimizer.step()
                self._optimizer.zero_grad()
        self.losses = self._executor.mean(steps) if any(steps) else {}

    def _transitions(self, step: Steps) -> Transitions:
        rollout = DeviceRollout(step, self._executor)
        return _WithFinalObservations(rollout, rollout.samples(), {})

    @contextmanager
    def _restoring(self, frozen: bool) -> Iterator[None]:
        """A frozen bonus follows its episodes, and forgets all else that its `rewards` changed."""
        lasting = {}
        if frozen and not self.bonus.stateless_rewards:
            state = private_state(self.bonus)
            lasting = copy_to_host({key: state[key] for key in state.keys() - environment_keys(self.bonus)})
        yield
        if lasting:
            self.bonus.load_state_dict(lasting, strict=False)


class _WithFinalObservations(Transitions):
    """An episode's last step leads to its own last observation, so an end is no reset."""

    @property
    def episode_ends(self) -> Tensor:
        return self._rollout.host.terminated.flatten().to(self._indices.device)[self._indices]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """With gradients and random numbers of our own, whatever the calling trainer does with its."""
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _columns(step: Steps, chosen: Tensor) -> Steps:
    blocks = {name: block[:, chosen] for name, block in step.blocks.items()}
    return replace(step, frames={name: part[:, chosen] for name, part in step.frames.items()}, **blocks)


def _side_by_side(trees: list[Any]) -> Any:
    if isinstance(trees[0], dict):
        return {name: _side_by_side([tree[name] for tree in trees]) for name in trees[0]}
    return torch.cat(trees, dim=1)
