"""What a video needs of a step."""

from typing import Any

from rnd.environments.contract import Environment, Step
from rnd.environments.frames import Frame, copy_frame

# "screen" [H, W, 3] uint8, the frames "before" and "frame", "action", "reward", and "area" in words.
Shot = dict[str, Any]


def take_shot(env: Environment, before: Frame, action: Any, step: Step) -> Shot:
    area = f"{env.spec.area} {step.position.area}" if step.position and env.spec.area else ""
    frames = {"before": before, "frame": copy_frame(step.frame)}
    return {"screen": env.render(), "action": action, "reward": step.points, "area": area} | frames
