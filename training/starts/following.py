"""Playing demonstrations again, as this run sees them. It runs in a Probe, without torch."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from rnd.environments.actions import checked_choice
from rnd.environments.as_gymnasium import Atari
from rnd.environments.atari_env import AtariEnv
from rnd.environments.codec import Codec
from rnd.environments.contract import Choice, Environment, EnvSettings
from rnd.environments.factory import close_or_warn, make_environment
from rnd.environments.frames import Frame, copy_frame
from rnd.environments.snapshot import NotRestorable
from rnd.training.starts.along_route import Point, restart
from rnd.util.errors import BadInput

_MOST_POINTS, _MOST_FRAME_BYTES = 512, 2 * 10**9
_GRAY_LEVELS = 8  # on average, by which a recorded image may differ, since Minari stores them as JPEG


class Followed(NamedTuple):
    """All episodes, one after the other."""

    frames: Frame  # before each action: [steps, *shape]
    actions: list[Choice]
    ages: list[int]
    rewards: list[list[float] | None]  # of each episode, unless it did not replay
    points: list[Point]


def follow_route(env: Environment, settings: EnvSettings, actions: list[Choice], seed: int) -> Followed:
    """As far as it can be played."""
    frames, rewards, points = _play(env, actions, seed, 0, math.ceil(len(actions) / _MOST_POINTS))
    _try_restarts(env, settings, points)
    return Followed(_stacked(frames), actions, list(range(len(actions))), [rewards], points)


def follow_recordings(env: Any, settings: EnvSettings, recordings: Sequence[dict[str, Any]]) -> Followed:
    """An episode that does not replay is taken by its own observations."""
    codec = Codec(Atari(env, None), settings) if isinstance(env, AtariEnv) else env.inner.codec
    steps = sum(len(recording["actions"]) for recording in recordings)
    if (size := steps * sum(part.nbytes for part in env.reset(0).values())) > _MOST_FRAME_BYTES:
        raise BadInput(
            f"the demonstrations' frames take {size:,} bytes, and the limit is {_MOST_FRAME_BYTES:,}"
        )
    whole, all_frames = Followed({}, [], [], [], []), []
    for number, recording in enumerate(recordings):
        try:
            actions = [checked_choice(codec.action, action) for action in recording["actions"]]
            frames, rewards, points = _follow(
                env, codec, recording, actions, number, math.ceil(steps / _MOST_POINTS)
            )
        except BadInput as error:
            raise BadInput(f"episode {number}: {error}") from error
        all_frames += frames
        whole.actions.extend(actions)
        whole.ages.extend(range(len(actions)))
        whole.rewards.append(rewards)
        whole.points.extend(points)
    _try_restarts(env, settings, whole.points)
    return whole._replace(frames=_stacked(all_frames))


def _follow(
    env: Environment, codec: Codec, recording: dict[str, Any], actions: list[Choice], number: int, every: int
) -> tuple[list[Frame], list[float] | None, list[Point]]:
    # A dataset of Atari has whole screens, which are not what the agent sees.
    seen = [] if isinstance(env, AtariEnv) else (recording["observations"] or [])[: len(actions)]
    recorded, cause = (
        [copy_frame(codec.frame(observation, is_final=True)) for observation in seen],
        "it has no seed",
    )
    if (seed := recording["seed"]) is not None:
        frames, rewards, points = _play(env, actions, seed, number, every)
        if len(rewards) < len(actions):
            cause = f"only {len(rewards):,} of its {len(actions):,} actions can be played from seed {seed}"
        elif recording["rewards"] is not None and not np.allclose(rewards, recording["rewards"], 1e-4, 1e-6):
            cause = f"it earns other rewards here, which sum to {sum(rewards):,.6g}"
        elif all(
            _is_alike(ours, theirs, env.spec.actions * env.spec.masked)
            for ours, theirs in zip(frames, recorded, strict=False)
        ):
            return frames, rewards, points
    if not recorded:
        raise BadInput(f"{cause}, and it has no observations to learn from instead")
    return recorded, None, []


def _is_alike(ours: Frame, theirs: Frame, mask_size: int) -> bool:
    if "image" in ours and np.abs(ours["image"].astype(int) - theirs["image"]).mean() > _GRAY_LEVELS:
        return False
    end = -mask_size or None  # a recording has no mask where that is in info
    return "vector" not in ours or np.allclose(ours["vector"][:end], theirs["vector"][:end], 1e-4, 1e-4)


def _play(
    env: Environment, actions: Sequence[Choice], seed: int, route: int, every: int
) -> tuple[list[Frame], list[float], list[Point]]:
    """The frames before the playable actions, their rewards, and a point `every` so many steps."""
    frames, rewards, points = [copy_frame(env.reset(seed))], [], []
    for number, action in enumerate(actions):
        if not env.allows(action):
            break
        if number % every == 0 and not env.spec.batched:
            with suppress(NotRestorable):
                points.append(Point(route, number, env.snapshot().as_start(frames[-1])))
        step = env.step(action)
        frames.append(copy_frame(step.frame))
        rewards.append(float(step.reward))
        if step.terminated or step.truncated:
            break
    return frames[: max(1, len(rewards))], rewards, points


def _try_restarts(env: Environment, settings: EnvSettings, points: list[Point]) -> None:
    """As a worker would: in another instance, and more than once."""
    other = make_environment(settings, 1, env.heartbeat)
    try:
        other.reset(1)
        for point in points[-1:] * 2:
            restart(other, point.snapshot)
    finally:
        close_or_warn(other, f"EnvName {settings.env_name}")


def _stacked(frames: list[Frame]) -> Frame:
    return {name: np.stack([frame[name] for frame in frames]) for name in frames[0]}
