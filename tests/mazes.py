"""Environments for the search, as `tests.mazes:Maze`."""

import os
import threading

import gymnasium
import numpy as np
from gymnasium import spaces

MOVES = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
GOAL_PAY, BAIT_PAY = 10.0, 1.0


class Maze(gymnasium.Env):
    """An open square, from one corner to the goal in the opposite one, which ends the episode.

    With `bait`, the square beside the start pays at once, and holds the player for good.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    action_space = spaces.Discrete(4)

    def __init__(self, side=8, bait=False, step_cost=0.0):
        self.side, self.bait, self.step_cost = side, bait, step_cost
        self.observation_space = spaces.Box(0, np.inf, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.is_held = np.zeros(2, int), False
        return np.float32(self.position), {}

    def step(self, action):
        reward = -self.step_cost + self.luck()
        if not self.is_held:
            self.position = np.clip(self.position + MOVES[action], 0, self.side - 1)
            self.is_held = self.bait and self.position.tolist() == [1, 0]
            reward += BAIT_PAY * self.is_held
        arrived = bool((self.position == self.side - 1).all())
        return np.float32(self.position), reward + GOAL_PAY * arrived, arrived, False, {}

    def luck(self):
        return 0.0

    def render(self):
        screen = np.zeros((self.side, self.side, 3), np.uint8)
        screen[tuple(self.position)] = 255
        return screen


class Trail(Maze):
    """Each column further pays, so that a search finds better and better routes."""

    def reset(self, seed=None, options=None):
        self.furthest = 0
        return super().reset(seed=seed)

    def step(self, action):
        position, _, *rest = super().step(action)
        before, self.furthest = self.furthest, max(self.furthest, position[0])
        return position, float(self.furthest - before), *rest


class Odometer(gymnasium.Env):
    """It never ends, and shows a sum of all its actions and draws. `steps` counts over all instances."""

    action_space, observation_space = spaces.Discrete(3), spaces.Box(-np.inf, np.inf, (1,))
    steps = 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.total = 0.0
        return np.float32([self.total]), {}

    def step(self, action):
        Odometer.steps += 1
        self.total += action + self.draw()
        return np.float32([self.total]), 0.0, False, False, {}

    def draw(self):
        return self.np_random.random()


class GlobalOdometer(Odometer):
    def draw(self):
        return np.random.random()


class LockedOdometer(Odometer):
    """It cannot be copied."""

    def __init__(self):
        self.lock = threading.Lock()


class ForgetfulOdometer(Odometer):
    """Its copy begins the episode anew, and says nothing, as one of MuJoCo does."""

    def __deepcopy__(self, memo):
        twin = ForgetfulOdometer()
        twin.reset()
        return twin

    def draw(self):
        return 0.5


class CarriedOdometer(Odometer):
    """Its generator runs on through a reset, so it cannot be replayed."""

    def __init__(self, seed=7):
        self.rng = np.random.default_rng(seed)

    def draw(self):
        return self.rng.random()


class WildOdometer(Odometer):
    def draw(self):
        return int.from_bytes(os.urandom(2))


class CheatingMaze(Maze):
    """The goal pays more to whichever instance has played long, and so less to a new one."""

    steps = 0

    def luck(self):
        self.steps += 1
        return 0.0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward * (1 + (self.steps > 100)), *rest

    def __deepcopy__(self, memo):
        raise TypeError("it cannot be copied")


class DrawnOdometer(Odometer):
    """Each instance draws its own stride when it is made."""

    def __init__(self):
        self.stride = np.random.random()

    def draw(self):
        return self.stride
