"""Environments that behave as real ones do, as `tests.misbehaving:<Id>-v0`."""

import os
import random
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.toys import Counter


class Returns(Counter):
    """Its step returns `outcome` after the observation."""

    outcome = (1.0, False, False, {})

    def step(self, action):
        return self.show(), *self.outcome


class Acts(Counter):
    """It takes the action apart, as `action -= 1` does."""

    def step(self, action):
        assert action in self.action_space
        for part in (
            action.values() if isinstance(action, dict) else action if type(action) is tuple else [action]
        ):
            part -= 1
        if isinstance(action, dict):
            action.clear()
        return super().step(0)


class Gambler(Counter):
    def __init__(self):
        super().__init__()
        self.bias, self.action_space = np.random.rand(), spaces.Discrete(9)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.bias + np.random.rand() + random.random() + self.action_space.sample(), *rest


class Simulator(Counter):
    """It owns a process that has left the group and cleared its variables, and prints at every step."""

    def __init__(self, closing_seconds=0, crashes=False):
        super().__init__()
        self.process = subprocess.Popen(["/bin/sleep", "300"], start_new_session=True, env={})
        self.closing_seconds, self.crashes = closing_seconds, crashes
        Path(f"opened-{self.process.pid}").touch()

    def step(self, action):
        print("a step", flush=True)
        if self.crashes and self.steps_ever == 20:
            os._exit(0)
        return super().step(action)

    def close(self):
        time.sleep(self.closing_seconds if self.steps_ever > 1 else 0)
        self.process.kill()
        self.process.wait()
        Path(f"closed-{self.process.pid}").touch()
        raise OSError("the simulator's socket is closed already")


class Single(Counter):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012
    was_made = False

    def __init__(self, render_mode=None):
        super().__init__()
        assert not Single.was_made, "one instance a process"
        Single.was_made, self.render_mode = True, render_mode

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Quits(Counter):
    def step(self, action):
        return super().step(action) if self.steps_ever < 20 else sys.exit(0)


class NeedsSize(Counter):
    def __init__(self, size):
        super().__init__(size)


def stacked(side):
    return gymnasium.wrappers.FrameStackObservation(Counter(shape=(side, side, 3)), 4)


for kind in (Returns, Acts, Gambler, Simulator, Single, Quits, NeedsSize):
    gymnasium.register(f"{kind.__name__}-v0", kind)
gymnasium.register("SlowSimulator-v0", Simulator, kwargs={"closing_seconds": 2})
gymnasium.register("CrashingSimulator-v0", Simulator, kwargs={"crashes": True})
gymnasium.register("Stacked-v0", stacked, kwargs={"side": 84})
gymnasium.register("SmallStacked-v0", stacked, kwargs={"side": 36})
