"""Playing demonstrations again, as this run sees them. It runs in a Probe, without torch."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rnd.environments.actions import checked_choice
from rnd.environments.as_gymnasium import Atari
from rnd.environments.atari_env import AtariEnv
from rnd.environments.codec import Codec
from rnd.environments.contract import Choice, Environment, EnvSettings, Step
from rnd.environments.factory import close_or_warn, make_environment
from rnd.environments.frames import Frame, copy_frame, join_frames
from rnd.environments.snapshot import NotRestorable
from rnd.environments.starts import MakeStarts
from rnd.training.starts.along_route import Point, mostly_along_routes, restart
from rnd.training.starts.along_waypoints import along_waypoints
from rnd.training.starts.waypoints import Waypoints, find_waypoints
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
    waypoints: Waypoints | None = None  # of a search's route, in a game that has a player

    def starts(self, seed: int) -> MakeStarts | None:
        if self.waypoints:
            return partial(along_waypoints, self.waypoints, self.points, self.rewards[0] or [], seed)
        return partial(mostly_along_routes, self.points, self.rewards, seed) if self.points else None


class _Played(NamedTuple):
    frames: list[Frame]  # before each action that could be played
    steps: list[Step]  # without their frames and infos
    points: list[Point]


def follow_route(
    env: Environment, settings: EnvSettings, actions: list[Choice], seed: int, with_waypoints: bool
) -> Followed:
    """As far as it can be played."""
    every = math.ceil(len(actions) / _MOST_POINTS)
    frames, steps, points = _play(env, actions, seed, 0, range(0, len(actions), every))
    _try_restarts(env, settings, points)
    rewards, waypoints = [step.reward for step in steps], None
    if with_waypoints and points and isinstance(env, AtariEnv):
        waypoints = find_waypoints(env, actions, seed)
    return Followed(join_frames(frames), actions, list(range(len(actions))), [rewards], points, waypoints)


def follow_recordings(env: Any, settings: EnvSettings, recordings: Sequence[dict[str, Any]]) -> Followed:
    """An episode that does not replay is taken by its own observations."""
    codec = Codec(Atari(env, None), settings) if isinstance(env, AtariEnv) else env.inner.codec
    total = sum(len(recording["actions"]) for recording in recordings)
    if (size := total * sum(part.nbytes for part in env.reset(0).values())) > _MOST_FRAME_BYTES:
        raise BadInput(f"its frames take {size:,} bytes, and the limit is {_MOST_FRAME_BYTES:,}")
    whole, frames, every, fits = Followed({}, [], [], [], []), [], math.ceil(total / _MOST_POINTS), False
    for number, recording in enumerate(recordings):
        try:
            actions = [checked_choice(codec.action, action) for action in recording["actions"]]
            kept = range(-len(whole.actions) % every, len(actions), every)
            played = _follow(env, codec, recording, actions, number, kept)
        except BadInput as error:
            raise BadInput(f"episode {number}: {error}") from error
        frames += played.frames
        fits |= not played.steps or any(recording[name] is not None for name in ("rewards", "observations"))
        fits |= any(step.points > 0 or step.terminated for step in played.steps)
        whole.actions.extend(actions)
        whole.ages.extend(range(len(actions)))
        whole.rewards.append([step.reward for step in played.steps] or None)
        whole.points.extend(played.points)
    if not fits:
        raise BadInput(
            "no episode earns a reward or ends here, as if they were of another task, or of other seeds. If "
            "they are meant so, give their rewards"
        )
    _try_restarts(env, settings, whole.points)
    return whole._replace(frames=join_frames(frames))


def _follow(
    env: Environment, codec: Codec, recording: dict[str, Any], actions: list[Choice], number: int, kept: range
) -> _Played:
    # A dataset of Atari has whole screens, which are not what the agent sees.
    seen = [] if isinstance(env, AtariEnv) else (recording["observations"] or [])[: len(actions)]
    recorded, cause = [copy_frame(codec.frame(each, is_final=True)) for each in seen], "it has no seed"
    if (seed := recording["seed"]) is not None:
        frames, steps, _ = played = _play(env, actions, seed, number, kept)
        paid = (
            [step.points for step in steps],
            [step.reward for step in steps],
        )  # before and after EnvWrappers
        if len(steps) < len(actions):
            cause = f"only {len(steps):,} of its {len(actions):,} actions can be played from seed {seed}"
        elif not any(np.allclose(own, recording["rewards"] or own, 1e-4, 1e-6) for own in paid):
            cause = f"it earns other rewards here, which sum to {sum(paid[0]):,.6g}"
        elif all(map(partial(_is_alike, mask_size=env.spec.actions * env.spec.masked), frames, recorded)):
            return played
    if not recorded:
        raise BadInput(f"{cause}, and it has no observations to learn from instead")
    return _Played(recorded, [], [])


def _is_alike(ours: Frame, theirs: Frame, mask_size: int) -> bool:
    if "image" in ours and np.abs(ours["image"].astype(int) - theirs["image"]).mean() > _GRAY_LEVELS:
        return False
    end = -mask_size or None  # a recording has no mask where that is in info
    return "vector" not in ours or np.allclose(ours["vector"][:end], theirs["vector"][:end], 1e-4, 1e-4)


def _play(env: Environment, actions: Sequence[Choice], seed: int, route: int, kept: range) -> _Played:
    """With a point after each number of steps that is `kept`."""
    frames, steps, points = [copy_frame(env.reset(seed))], list[Step](), []
    for number, action in enumerate(actions):
        if not env.allows(action):
            break
        if number in kept and not env.spec.batched:
            with suppress(NotRestorable):
                points.append(Point(route, number, env.snapshot().as_start(frames[-1])))
        step = env.step(action)
        frames.append(copy_frame(step.frame))
        steps.append(step._replace(frame={}, info={}, reward=float(step.reward)))
        if step.terminated or step.truncated:
            break
    return _Played(frames[: max(1, len(steps))], steps, points)


def _try_restarts(env: Environment, settings: EnvSettings, points: list[Point]) -> None:
    """As a worker would: in another instance, and more than once."""
    other = make_environment(settings, 1, env.heartbeat)
    try:
        other.reset(1)
        for point in points[-1:] * 2:
            restart(other, point.snapshot)
    finally:
        close_or_warn(other, f"EnvName {settings.env_name}")
