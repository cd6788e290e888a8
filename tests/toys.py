"""Tiny environments with known behavior, as `tests.toys:<Id>-v0`."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Shows its step counter, plus one, and ends at `length`."""

    action_space = spaces.Discrete(2)

    def __init__(self, length=3, shape=(1,), rewards=(1.0,)):
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)
        self.length, self.rewards, self.steps_ever = length, rewards, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.show(), {}

    def step(self, action):
        assert self.count < self.length, "stepped from the final frame"
        self.count += 1
        self.steps_ever += 1
        return (
            self.show(),
            self.rewards[(self.count - 1) % len(self.rewards)],
            self.count == self.length,
            False,
            {},
        )

    def show(self):
        return np.full(self.observation_space.shape, self.count % 255 + 1, np.uint8)


class Faulty(Counter):
    """Goes wrong at its 20th step."""

    def __init__(self, fault):
        super().__init__()
        self.observation_space, self.fault = spaces.Box(0, 255, (1,), np.float32), fault

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.steps_ever == 20:
            Path("fault-time").write_text(str(time.time()))
            match self.fault:
                case "Raises":
                    raise ZeroDivisionError("the toy broke")
                case "NanObservation":
                    observation = np.float32([np.nan])
                case "NanReward":
                    reward = float("nan")
                case "HugeReward":
                    reward = 1e38
                case "Reshapes":
                    observation = np.zeros(2)
                case "Exits":
                    os._exit(7)
                case "Crashes":
                    os.kill(os.getpid(), 9)
        return observation, reward, *rest


class Lottery(Counter):
    """An episode lasts one step or a hundred, and pays the action."""

    def __init__(self):
        super().__init__()
        print("the lottery is open")

    def reset(self, seed=None, options=None):
        result = super().reset(seed)
        self.length = self.np_random.choice([1, 100])
        return result

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, action, *rest


class Wanderer(Counter):
    """Nothing is random, and each observation and reward depends on all the actions so far."""

    action_space = spaces.Discrete(3)

    def __init__(self):
        super().__init__(length=9)
        self.observation_space = spaces.Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        self.angle = 0.0
        return super().reset(seed)

    def step(self, action):
        self.angle += 1 + action
        observation, _, terminated, *_ = super().step(action)
        info = {
            "angle": np.float32(self.angle),
            "is_success": np.True_,
            "name": "text",
            "nan": np.nan,
            "row": observation,
        }
        return observation, float(observation[0]), terminated, False, info

    def show(self):
        return np.float32([np.sin(self.angle), np.cos(self.angle)])


class Cues(gymnasium.Env):
    """It shows two cues, one after the other, and pays at the end if each was answered with its number."""

    action_space, observation_space = spaces.Discrete(3), spaces.Discrete(6)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.integers(3)
        return self.state, {}

    def step(self, action):
        right, last = action == self.state % 3, self.state >= 3
        self.state = 3 + self.np_random.integers(3)
        return self.state, float(right and last), bool(last or not right), False, {}


class Everything(gymnasium.Env):
    """Random observations from a space with every kind of part."""

    action_space = spaces.MultiDiscrete([2, 3], start=[1, -1])

    def __init__(self):
        cameras = spaces.Tuple([spaces.Box(0, 255, (50, 40, 3), np.uint8), spaces.Box(0, 1, (64, 64))])
        parts = {"cameras": cameras, "door": spaces.Discrete(3), "speed": spaces.Box(-1, 1, (2,))}
        self.observation_space = spaces.Dict({**parts, "goal": spaces.Text(5)})

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return self.observation_space.sample(), 0.0, False, False, {}


gymnasium.register("Counter-v0", Counter)
gymnasium.register("ImageCounter-v0", Counter, kwargs={"shape": (36, 36)})
gymnasium.register("LongCounter-v0", Counter, kwargs={"length": 1000})
gymnasium.register("Payer-v0", Counter, kwargs={"length": 2, "rewards": (100, 300)})
gymnasium.register("Overflows-v0", Counter, kwargs={"rewards": (3e38,)})
gymnasium.register("Wanderer-v0", Wanderer)
gymnasium.register("Cues-v0", Cues)
gymnasium.register("Lottery-v0", Lottery)
gymnasium.register("Everything-v0", Everything)
for fault in ("Raises", "NanObservation", "NanReward", "HugeReward", "Reshapes", "Exits", "Crashes"):
    gymnasium.register(f"{fault}-v0", Faulty, kwargs={"fault": fault})
