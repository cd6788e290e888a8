"""Keeping what a video needs of an environment's first episode."""

from collections.abc import Callable
from typing import Any

from rnd.environments.contract import Choice, Environment, Frame, Step, copy_frame
from rnd.environments.episodes import PLACE

# Of a step: "screen" [H, W, 3] uint8, the frames "before" and "frame", "action", "reward" and "room".
Shot = dict[str, Any]


class Recorded:
    """The environment, with a shot of every step until its first episode is reset."""

    def __init__(self, environment: Environment, shots: list[Shot]) -> None:
        self._environment, self._shots, self.spec = environment, shots, environment.spec
        self.render, self.close, self.any_choice = (
            environment.render,
            environment.close,
            environment.any_choice,
        )
        self._resets = 0
        self._frame: Frame = {}

    def reset(self, seed: int | None = None) -> Frame:
        self._resets += 1
        self._frame = copy_frame(self._environment.reset(seed))
        return self._frame

    def step(self, action: Choice) -> Step:
        step = self._environment.step(action)
        if self._resets == 1:
            frame = copy_frame(step.frame)
            room = step.info[PLACE].room if PLACE in step.info else None
            shot = {"screen": self.render(), "before": self._frame, "frame": frame, "action": action}
            self._shots.append(shot | {"reward": step.reward, "room": room})
            self._frame = frame
        return step

    def state_dict(self) -> None:
        return None

    def load_state_dict(self, state: dict[str, Any], on_step: Callable[[], object]) -> None:
        raise TypeError("a recorded environment has no snapshots")
