"""One task as a single environment and as batches of every kind, named as `tests.batches:Ladders`."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

MODES = [mode.name for mode in AutoresetMode]


class Ladder(gymnasium.Env):
    """Action 1 climbs a rung, and the third is the top. Time runs out after five steps. It sees both."""

    observation_space, action_space = spaces.Box(0, 9, (2,)), spaces.Discrete(2)
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, steps=5, render_mode=None):
        self.steps, self.render_mode = steps, render_mode

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.rung, self.time, self.pay = 0, 0, (options or {}).get("pay", 1)
        return np.float32([0, 0]), {}

    def step(self, action):
        self.rung, self.time = self.rung + int(action), self.time + 1
        seen, info = np.float32([self.rung, self.time]), {"rung": self.rung, "clock": {"time": self.time}}
        return seen, float(self.pay * action), self.rung == 3, self.time == self.steps, info

    def render(self):
        return np.full((40, 40, 3), 60 * self.rung, np.uint8)


class Ladders(VectorEnv):
    """As a simulator would be: it knows no mask but where it has no autoreset, and reuses its arrays."""

    single_observation_space, single_action_space = Ladder.observation_space, Ladder.action_space

    def __init__(
        self, num_envs, mode="NEXT_STEP", tensors=False, has_finals=True, fault="", render_mode=None
    ):
        self.num_envs, self.tensors, self.has_finals, self.fault = num_envs, tensors, has_finals, fault
        self.envs, self.mode = [Ladder() for _ in range(num_envs)], mode
        self.metadata = Ladder.metadata | ({"autoreset_mode": AutoresetMode[mode]} if mode else {})
        self.seen, self.ended = np.zeros((num_envs, 2), np.float32), np.zeros(num_envs, bool)

    def reset(self, *, seed=None, options=None):
        due = (options or {}).get("reset_mask") if self.mode == "DISABLED" else None
        for env in range(self.num_envs) if due is None else np.flatnonzero(due):
            self.seen[env], self.ended[env] = self.envs[env].reset(options=options)[0], False
        return self.given(self.seen), {}

    def step(self, actions):
        assert hasattr(actions, "detach") == self.tensors
        if self.fault and self.num_envs > 1 and Path("break").exists():  # not in the trial
            time.sleep(60) if self.fault == "hangs" else os.stat("the simulator broke")  # noqa: PTH116
        outcomes, info = np.zeros((3, self.num_envs)), {}
        for number, env in enumerate(self.envs):
            if self.ended[number]:
                assert self.mode == "NEXT_STEP"
                self.seen[number], outcomes[0, number] = env.reset()[0], np.nan
                continue
            self.seen[number], *outcomes[:, number], own = env.step(actions[number])
            if self.mode == "SAME_STEP" and outcomes[1:, number].any():
                own = {"final_info": own} | (
                    {"final_obs": self.seen[number].copy()} if self.has_finals else {}
                )
                self.seen[number] = env.reset()[0]
            info = self._add_info(info, own, number)
        self.ended = outcomes[1:].any(0) & (self.mode != "SAME_STEP")
        return *map(self.given, (self.seen, outcomes[0], *(outcomes[1:] != 0))), info

    def render(self):
        return [env.render() for env in self.envs]

    def given(self, array):
        if not self.tensors:
            return array
        import torch

        return torch.from_numpy(array)


def one_ladder(steps=5):
    return Ladder(steps)


def synchronous(num_envs, name, mode="NEXT_STEP", **arguments):
    """Gymnasium's own batch, of an id or of a class in `tests`."""
    module, _, own = name.rpartition(":")
    make = getattr(__import__(module, fromlist=[own]), own) if module else lambda: gymnasium.make(name)
    return SyncVectorEnv([lambda: make(**arguments)] * num_envs, autoreset_mode=AutoresetMode[mode])


def always_four():
    return Ladders(4)
