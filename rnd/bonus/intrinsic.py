"""The intrinsic reward stream: any bonus's raw rewards, capped and scaled, and the training of that bonus."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rnd.bonus.base import Bonus, Transitions
from rnd.bonus.distillation import RNDBonus
from rnd.execution.device_rollout import DeviceRollout
from rnd.execution.executor import Executor, Loss
from rnd.normalizers import RewardScaler, pool_statistics
from rnd.rollout import Steps
from rnd.spec import ExtensionError


@dataclass(frozen=True)
class IntrinsicSettings:
    """The settings of the same names in docs/settings.md, with `auto` decided."""

    int_reward_discount: float
    bonus_limit: float | None
    bonus_scale_memory: float
    center_bonus: bool
    rnd_update_proportion: float


@dataclass(frozen=True)
class Scored:
    """Steps with their intrinsic rewards, which are [T, N] on the host."""

    transitions: Transitions
    raw: Tensor
    rewards: Tensor
    metrics: dict[str, float]


def score_rollout(bonus: Bonus, rollout: DeviceRollout, kept: dict[str, Tensor]) -> Tensor:
    """The raw rewards, [T, N], from one call of the bonus."""
    return raw_rewards(bonus, Transitions(rollout, rollout.samples(), kept))


def describe_bonuses(raw: Tensor) -> dict[str, float]:
    figures = {"raw": raw.mean(), "std": raw.double().std(correction=0), "max": raw.max()}
    return {f"bonus/{name}": figure.item() for name, figure in figures.items()}


class IntrinsicRewards:
    """Without a bonus, the rewards are zero and nothing is trained. `modules` is what to checkpoint.

    `score` may be replaced: rollouts with padding need that of rnd/bonus/by_column.py.
    """

    def __init__(self, bonus: Bonus | None, settings: IntrinsicSettings, executor: Executor) -> None:
        self.bonus, self._settings, self._executor = bonus, settings, executor
        self.score: Callable[[Bonus, DeviceRollout, dict[str, Tensor]], Tensor] = score_rollout
        self.latest = torch.zeros(())  # the raw rewards of the last fresh rollout
        self._scaler = RewardScaler(settings.int_reward_discount, settings.bonus_scale_memory)
        self.modules: dict[str, nn.Module] = {} if bonus is None else {"bonus": bonus}
        if isinstance(bonus, RNDBonus):  # its `scale` is public, so it carries the scaler itself
            bonus.scaler = self._scaler
        elif bonus is not None:
            self.modules["bonus_scaler"] = self._scaler
        # A bonus with state sees the environments of all peers, so that the state is the same on each.
        self._sees_all = bonus is not None and not bonus.stateless_rewards and executor.peers.count > 1
        if bonus is not None and not self._sees_all:
            pool_statistics(bonus, executor.peers)

    def warm_up(self, rollout: DeviceRollout, steps: int) -> None:
        """Show the bonus the frames of the first `steps` steps of random play."""
        if self.bonus is not None:
            self.bonus.update_statistics(self._seen(rollout).next_frames(steps))

    def rewards(self, rollout: DeviceRollout) -> Scored:
        """Score a fresh rollout, and update the statistics of the bonus's input and of its scale."""
        peers, kept = self._executor.peers, dict[str, Tensor]()
        transitions = Transitions(rollout, rollout.samples(), kept)
        if self.bonus is None:
            zeros = torch.zeros(transitions.shape)
            return Scored(transitions, zeros, zeros, {})
        seen = self._seen(rollout)
        self.bonus.update_statistics(seen.next_frames())
        raw = self._executor.download(self.score(self.bonus, seen, kept))
        if self._sees_all:
            kept |= {name: peers.own(values) for name, values in kept.items()}
        else:
            raw = peers.join(raw)
        kept |= {name: rollout.place(f"kept {name}", values) for name, values in kept.items()}
        limit, padding = self._settings.bonus_limit, rollout.host.padding
        played = padding.drop(raw)
        # A mostly zero bonus has no median to go by. A NaN reaches the metrics, where the learner reports it.
        capped = raw.clamp(max=limit * played.median()) if limit and played.median() > 0 else raw
        scaled = capped if self.bonus.prescaled else self._scaler(capped, padding=padding)
        mean = padding.drop(scaled).mean()
        metrics = describe_bonuses(played) | {"bonus/scaled": mean.item()}
        if self._settings.center_bonus:  # a constant changes no policy's rank in a stream that never ends
            scaled = scaled - mean
        self.latest = peers.own(raw)
        return Scored(transitions, self.latest, peers.own(scaled), metrics)

    def replayed_rewards(self, batch: DeviceRollout, first_step: int, stored: Tensor | None) -> Scored:
        """Of replayed steps from `first_step` on: scored again, or else as `stored`. It changes no state."""
        transitions = Transitions(batch, batch.samples(first_step), {}, first_step)
        if self.bonus is None:
            raw = torch.zeros(transitions.shape)
        elif stored is None:
            raw = self._executor.download(raw_rewards(self.bonus, transitions))
        else:
            raw = stored[first_step:]
        return Scored(transitions, raw, self._scaler.divide(raw), {})  # by 1 if it is prescaled

    def draw_samples(self, minibatch: Tensor, generator: torch.Generator) -> Tensor:
        """The random `RNDUpdateProportion` of a minibatch that trains the bonus: [1, B] on the device."""
        count = max(1, round(self._settings.rnd_update_proportion * minibatch.numel()))
        chosen = torch.randperm(minibatch.numel(), generator=generator)[:count]
        return self._executor.upload(minibatch.flatten()[chosen].unsqueeze(0))

    def backward(self, scored: Scored, samples: Tensor, weight: float = 1.0) -> dict[str, Tensor]:
        """Backpropagate the bonus's losses on `samples`, from `draw_samples`. Returns them as metrics."""
        if (bonus := self.bonus) is None:
            return {}

        def loss(row: Tensor) -> Loss:
            terms = bonus.losses(scored.transitions.select(row[0]))
            total = sum(terms.values(), torch.zeros((), device=row.device))
            return Loss(total, {f"loss/{name}": term for name, term in terms.items()})

        return self._executor.backward(loss, bonus, samples, weight, split=bonus.independent_losses).metrics

    def after_update(self) -> None:
        """Buffers that the losses changed, such as BatchNorm's, follow the first peer's, as in DDP."""
        if self.bonus is not None and not self.bonus.independent_losses:
            self._executor.peers.follow(list(self.bonus.buffers()))

    def _seen(self, rollout: DeviceRollout) -> DeviceRollout:
        executor = self._executor
        return (
            DeviceRollout(executor.peers.join_rollout(rollout.host), executor) if self._sees_all else rollout
        )


def raw_rewards(bonus: Bonus, transitions: Transitions) -> Tensor:
    """What `bonus.rewards` returns in eval mode, checked, as float32."""
    with torch.no_grad(), _eval_mode(bonus):
        rewards = bonus.rewards(transitions)
    if not isinstance(rewards, Tensor) or rewards.shape != transitions.shape:
        found = f"the shape {list(rewards.shape)}" if isinstance(rewards, Tensor) else type(rewards).__name__
        raise ExtensionError(
            f"{type(bonus).__name__}.rewards must return a tensor of shape [T, N], here "
            f"{list(transitions.shape)}, and returned {found}"
        )
    return rewards.float()


def score_episode(bonus: Bonus, frames: dict[str, Tensor], actions: Tensor, first_age: int = 0) -> Tensor:
    """The raw rewards, [T], of T consecutive steps of one episode. `frames` has their T + 1 observations."""
    steps = len(actions)
    rollout = Steps(
        frames={name: part.unsqueeze(1) for name, part in frames.items()},
        ages=torch.arange(first_age, first_age + steps + 1).unsqueeze(1),
        hidden_states=torch.zeros(steps + 1, 1, 0),
        actions=actions.unsqueeze(1),
        rewards=torch.zeros(steps, 1),
        terminated=torch.zeros(steps, 1, dtype=torch.bool),
    )
    on_cpu = DeviceRollout(rollout, Executor(torch.device("cpu"), microbatch_size=256))
    return raw_rewards(bonus, Transitions(on_cpu, on_cpu.samples(), {}))[:, 0]


@contextmanager
def _eval_mode(network: nn.Module) -> Iterator[None]:
    """Afterwards each layer has its own mode again, so one that its author put in eval mode stays there."""
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training
