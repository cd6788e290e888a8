"""Environments and wrappers as a researcher writes them: with arguments, and never registered."""

import random
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

ACTION_SPACES = {
    "discrete": lambda: spaces.Discrete(4, start=1),
    "pair": lambda: spaces.MultiDiscrete([2, 3]),
    "square": lambda: spaces.MultiDiscrete([2, 2]),
    "many": lambda: spaces.MultiDiscrete([9, 2, 30, 40]),
    "box": lambda: spaces.Box(np.float32([[-0.1, 0], [5, -np.inf]]), np.float32([[0.3, np.inf], [6, 2]])),
}


class Walk(gymnasium.Env):
    """A noisy walk that its actions push. It raises at an action that is illegal or masked."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, actions="discrete", mask=None, size=2, length=7, pay=1.0, keys=0, render_mode=None):
        self.action_space, self.observation_space = (
            ACTION_SPACES[actions](),
            spaces.Box(-np.inf, np.inf, (size,)),
        )
        self.size, self.mask, self.length, self.pay, self.keys = size, mask, length, pay, keys
        self.render_mode = render_mode
        if mask:
            self.counts = np.ravel(getattr(self.action_space, "nvec", 4))
        if mask == "observation":
            flags = spaces.MultiBinary(int(self.counts.sum()))
            self.observation_space = spaces.Dict(position=self.observation_space, action_mask=flags)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.age = self.np_random.normal(size=self.size), 0
        self.end = self.length + self.np_random.integers(3)
        return self.show()

    def step(self, action):
        assert action in self.action_space
        if self.mask:
            assert all(
                row[i]
                for row, i in zip(self.allowed, np.ravel(action - self.action_space.start), strict=True)
            )
        self.position, self.age = self.position + np.sin(np.sum(action)) + self.noise(), self.age + 1
        observation, info = self.show()
        info |= {
            "is_success": self.position[0] > 0,
            "cost $1 or $2": self.age,
            "name": "text",
            "row": self.position,
        }
        info |= {f"key {self.age} {number}": number for number in range(self.keys)}
        return observation, self.pay, self.age == self.end, False, info

    def noise(self):
        return self.np_random.normal()

    def show(self):
        observation = np.float32(self.position)
        if not self.mask:
            return observation, {}
        self.allowed = [self.np_random.permutation(count) < 1 + count // 4 for count in self.counts]
        mask = {"action_mask": np.concatenate(self.allowed).astype(np.int8) * (self.age < self.end)}
        return ({"position": observation, **mask}, {}) if self.mask == "observation" else (observation, mask)

    def render(self):
        return np.full((40, 40, 3), 20 * self.age, np.uint8)


class GlobalWalk(Walk):
    def noise(self):
        return np.random.normal()


class MoodyWalk(Walk):
    """While the file `moody` exists, its longest episodes go another way."""

    def noise(self):
        return super().noise() + (self.end == self.length + 2 and Path("moody").exists())


class HiddenWalk(Walk):
    """What its last step pays was drawn at the reset, from `source`, and shows nowhere before."""

    def __init__(self, source):
        super().__init__("box")
        self.source = source
        self.observation_space = spaces.Tuple([self.observation_space])

    def reset(self, seed=None, options=None):
        makers = {"new": np.random.default_rng, "legacy": np.random.RandomState, "python": random.Random}
        if seed is not None and self.source in makers:
            self.rng = makers[self.source](seed)
        spaces = {"leaf": self.observation_space[0], "wrapped": self.action_space}
        self.prize = self.rng.random() if self.source in makers else spaces[self.source].sample().sum()
        return super().reset(seed)

    def show(self):
        self.pay = float(self.prize) * (self.age == self.end)
        return (np.float32(self.position),), {}


class OwnSpace(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = ACTION_SPACES["box"]()


class Pong(Walk):
    """It shares its name with an Atari game, keeps its arguments, and takes no render_mode."""

    def __init__(self, goal=None, walls=((0, 0),)):
        super().__init__()
        self.given = goal, walls


class Aim(gymnasium.Env):
    """It shows a target within its lopsided bounds, and pays for coming near it."""

    action_space = observation_space = spaces.Box(np.float32([10, -1]), np.float32([30, 0]))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.target = np.float32(self.np_random.uniform([12, -0.9], [28, -0.1]))
        return self.target, {}

    def step(self, action):
        return self.target, -np.abs((action - self.target) / [20, 1]).mean(), True, False, {}


class Affine(gymnasium.RewardWrapper):
    def __init__(self, env, times=2, plus=0):
        super().__init__(env)
        self.times, self.plus = times, plus

    def reward(self, reward):
        return self.times * reward + self.plus


class Twin(Walk):
    """It shares its name with an id."""


class CartPole(Walk):
    """It shares its name with one of Gymnasium's ids."""


gymnasium.register("Twin-v0", Twin, kwargs={"size": 5})


def not_a_class(*_):
    Path("called").touch()
