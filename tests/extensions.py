"""Bonuses and encoders as a researcher would write them, mistakes included: `tests.extensions:<Class>`."""

import math
from collections import Counter
from pathlib import Path

import torch
from torch import nn

import rnd


def size(spec):
    return sum(math.prod(shape) for shape in spec.shapes.values())


def flat(parts, leading):
    return torch.cat([part.flatten(leading).float() / 255 for part in parts.values()], -1)


class Demanding(rnd.Bonus):
    """A trained target, batch statistics, BatchNorm, dropout, counters, and frozen and unused parameters."""

    environment_state = ("ages",)

    def __init__(self, spec, width=4, dropout=0.3):
        super().__init__()
        self.target = nn.Sequential(nn.Linear(size(spec), width), nn.BatchNorm1d(width))
        self.predictor = nn.Sequential(
            nn.Linear(size(spec), width), nn.Dropout(dropout), nn.Linear(width, width)
        )
        self.frozen, self.unused = nn.Linear(width, width).requires_grad_(False), nn.Linear(2, 2)
        self.register_buffer("calls", torch.tensor(0))
        self.register_buffer("ages", torch.zeros(spec.num_envs))

    def rewards(self, transitions):
        assert not self.training
        self.calls += 1
        ages = []
        for starts in transitions.episode_starts:
            ages.append(self.ages.mul_(~starts).add_(1).clone())
        inputs = flat(transitions.next_observations, 2).flatten(0, 1)
        errors = (self.predictor(inputs) - self.target(inputs)).square().mean(-1)
        return errors.view(transitions.shape) + torch.stack(ages) / 10

    def losses(self, batch):
        assert self.training
        inputs = torch.cat([flat(batch.observations, 1), flat(batch.next_observations, 1)])
        features = self.target(inputs)
        error = (self.frozen(self.predictor(inputs)) - features.detach()).square().mean()
        return {"error": error, "spread": (2 - (features.var(0) + 0.01).sqrt()).square().mean()}


class Echo(rnd.Bonus):
    """It pays for what it is shown, so that a test can read that off the rewards."""

    def __init__(self, spec):
        super().__init__()

    def rewards(self, transitions):
        before, after = (
            parts["vector"][..., 0] for parts in (transitions.observations, transitions.next_observations)
        )
        flags = 1000 * transitions.episode_starts + 10_000 * transitions.episode_ends
        return flags + 100 * transitions.actions + 10 * before + after


class TrainedTarget(rnd.RNDBonus):
    def __init__(self, spec):
        super().__init__(spec, features=8)
        self.target.requires_grad_(True)


class Nested(rnd.Bonus):
    def __init__(self, spec):
        super().__init__()
        self.parts, self.seen = nn.ModuleList([rnd.RNDBonus(spec), rnd.RNDBonus(spec)]), Counter()

    def rewards(self, transitions):
        for total in transitions.next_observations["image"].sum((2, 3, 4)).flatten().tolist():
            self.seen[total] += 1
        noise = transitions.map(lambda batch: torch.rand(batch.shape))
        return noise + sum(part.rewards(transitions) for part in self.parts) / len(self.seen)

    def losses(self, batch):
        return {str(number): part.losses(batch)["predictor"] for number, part in enumerate(self.parts)}

    def get_extra_state(self):
        return self.seen

    def set_extra_state(self, state):
        self.seen = state


class Drifting(Echo):
    """A frozen parameter that its losses move, as an exponential moving average is."""

    def __init__(self, spec):
        super().__init__(spec)
        self.average = nn.Parameter(torch.zeros(()), requires_grad=False)

    def losses(self, batch):
        self.average.add_(1)
        return {}


class Dense(rnd.Encoder):
    """A frozen layer, BatchNorm in eval mode and an unused layer, all before the one that is trained."""

    def __init__(self, spec, features=6, layer=None):
        super().__init__()
        self.features = features
        self.frozen = nn.Linear(spec.frame_stack * size(spec), 6).requires_grad_(False)
        self.middle = nn.BatchNorm1d(6).eval() if layer is None else getattr(nn, layer[0])(layer[1])
        self.unused, self.last = nn.Linear(2, 2), nn.Linear(6, features)

    def forward(self, stacks):
        return self.last(self.middle(self.frozen(255 * flat(stacks, 1))))


class Faulty(Echo):
    def __init__(self, spec, fault):
        super().__init__(spec)
        self.fault, self.seen = fault, 0
        if fault == "undeclared":
            self.register_buffer("ages", torch.zeros(spec.num_envs))
        if fault == "infinite":
            self.register_buffer("mask", torch.tensor([-torch.inf]))
        if fault == "lazy":
            self.layer = nn.LazyLinear(2)

    def rewards(self, transitions):
        rewards, self.seen = super().rewards(transitions), self.seen + (self.fault == "forgetful")
        if self.fault == "raises":
            return transitions.next_observations["image"]
        return {"flat": rewards.flatten(), "numpy": rewards.numpy()}.get(
            self.fault, rewards * (1 + self.seen)
        )

    def losses(self, batch):
        zero = torch.zeros(())
        faults = {
            "bare loss": zero,
            "unreduced": {"mine": torch.zeros(batch.shape)},
            "clash": {"policy": zero},
        }
        return faults.get(self.fault, {})


class Pickled(Echo):
    def get_extra_state(self):
        return Path()


class FalsePromise(Demanding):
    stateless_rewards = True


class NoRewards(rnd.Bonus):
    def __init__(self, spec):
        super().__init__()


class NoSuper(rnd.Bonus):
    def __init__(self, spec):
        pass


class NoForward(rnd.Encoder):
    def __init__(self, spec, features=None):
        super().__init__()
        self.features = features


class WrongWidth(Dense):
    def forward(self, stacks):
        return super().forward(stacks)[:, :2]


class HiddenTensor(Dense):
    def __init__(self, spec):
        super().__init__(spec)
        self.offset = torch.randn(6)

    def forward(self, stacks):
        return super().forward(stacks) + self.offset


class Stranger:
    def __init__(self, *arguments, **options):
        Path("called").touch()


def function(*arguments, **options):
    Path("called").touch()
