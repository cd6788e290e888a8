"""Environments that could be misread in silence, as `tests.tricky:Cued`."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import EzPickle


class Steps(gymnasium.Env):
    """Its episodes pay `rewards`, whatever is done, and end with `infos` in turn."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(0, 99, (1,))

    def __init__(self, rewards=(1, 1, 1, 1, 1), infos=({},), **others):
        self.rewards, self.infos, self.others, self.episodes = rewards, infos, others, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        self.episodes += (ends := self.time == len(self.rewards))
        info = self.infos[self.episodes % len(self.infos)] if ends else {}
        return np.float32([self.time]), self.rewards[self.time - 1], ends, False, info


class Twice(gymnasium.Wrapper):
    """Two steps in one, paid a tenth. It reads an attribute of the environment within."""

    def step(self, action):
        assert self.env.rewards
        first = self.env.step(action)[1]
        observation, reward, *rest = self.env.step(action)
        return observation, (first + reward) / 10, *rest


class Cued(gymnasium.Env):
    """It pays for a `press` that equals the cue. `keys` give the order of its equal spaces."""

    def __init__(self, keys=("cue", "noise"), buttons=("press", "idle")):
        self.observation_space = spaces.Dict([(key, spaces.Discrete(2)) for key in keys])
        self.action_space = spaces.Dict([(key, spaces.Discrete(2)) for key in buttons])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {key: int(self.np_random.integers(2)) for key in sorted(self.observation_space)}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action["press"] == self.seen["cue"]), True, False, {}


class Prized(Steps, EzPickle):
    """Only its 200th step pays. A copy keeps the time, but is built anew with the default prize."""

    observation_space = spaces.Box(0, 200, (1,))

    def __init__(self, prize=1):
        super().__init__([0] * 199 + [prize])

    def __getstate__(self):
        return {"time": self.time}

    def __setstate__(self, state):
        self.__init__()
        self.time = state["time"]


class Cliff(Steps):
    """Action 0 falls at once, and costs 1. Three times action 1 arrive, at no cost."""

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), action - 1.0, not action or self.time == 3, False, {}


class Shows(gymnasium.Env):
    """Random observations, in spaces of every kind."""

    def __init__(self, sees="numbers", does="choice"):
        numbers, picture = spaces.Box(-9, 9, (3,)), spaces.Box(0, 255, (50, 45, 3), np.uint8)
        self.observation_space = {
            "numbers": numbers,
            "grid": spaces.Box(0, 5, (4, 3, 2), np.uint8),
            "mixed": spaces.Dict(
                camera=picture,
                depth=spaces.Box(0, 1, (1, 36, 38)),
                rest=spaces.Tuple([numbers, spaces.Discrete(3, start=1), spaces.MultiDiscrete([2, 3])]),
            ),
        }[sees]
        self.action_space, self.choices = {
            "choice": (spaces.Discrete(5, start=-2), [5]),
            "box": (spaces.Dict(arm=spaces.Box(2, 5, (2, 1)), grip=spaces.Box(-np.inf, np.inf, (1,))), []),
            "several": (spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2)]), [3, 2, 2]),
            "many": (spaces.MultiDiscrete([30, 20, 20]), [30, 20, 20]),
        }[does]

    def mask(self, rng):
        return np.array([flag for count in self.choices for flag in rng.permutation(count) > 0])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {"action_mask": self.mask(self.np_random)}

    def step(self, action):
        seen, info = self.reset()
        return seen, 0.0, False, False, info


class Slow(Steps):
    def step(self, action):
        time.sleep(0.5)
        return super().step(action)
