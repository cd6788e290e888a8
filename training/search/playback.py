"""Playing a route from its beginning, with no restore. It runs on a new environment in a Probe.

A route is the actions that a new environment plays after one seeded reset. Nothing else is random, so
Atari games run without sticky actions and no-ops.
"""

from collections.abc import Sequence
from typing import Any

from rnd.environments.atari_env import ROOM_ADDRESSES, AtariEnv
from rnd.environments.atari_ids import find_rom
from rnd.environments.contract import Choice, Environment, EnvSettings
from rnd.environments.frames import Frame, copy_frame
from rnd.environments.recording import Shot, take_shot
from rnd.util.seeds import derive_seed


def episode_seed(settings: EnvSettings) -> int:
    return derive_seed(settings.seed, "episodes")


def play_route(env: Environment, settings: EnvSettings, actions: Sequence[Any]) -> dict[str, Any]:
    """The `rewards` of each step that could be played, and what else the route's file tells."""
    if isinstance(env, AtariEnv):
        return _play_on_bare_emulator(env, settings, actions)
    env.reset(seed := episode_seed(settings))
    rewards = []
    for action in actions:
        if not env.allows(action):
            break
        rewards.append((step := env.step(action)).reward)
        if step.terminated or step.truncated:
            break
    return {"reset_seed": seed, "rewards": rewards}


def _play_on_bare_emulator(env: AtariEnv, settings: EnvSettings, actions: Sequence[int]) -> dict[str, Any]:
    """So that no fault of our own stepping can confirm itself."""
    ale, address = env.ale, ROOM_ADDRESSES.get(find_rom(settings.env_name) or "")
    ale.reset_game()
    minimal, rewards, rooms, frame_actions = ale.getMinimalActionSet(), [], [], []
    for action in actions:
        if ale.game_over():
            break
        executed = [minimal[action]] * settings.frame_skip
        rewards.append(float(sum(map(ale.act, executed))))
        frame_actions += [each.value for each in executed]
        if address is not None:
            rooms.append(int(ale.getRAM()[address]))
        env.heartbeat()
    played = {"rewards": rewards, "frame_actions": frame_actions}
    return ({"rooms": list(dict.fromkeys(rooms))} if rooms else {}) | played


def film(
    env: Environment, settings: EnvSettings, before: Frame | None, actions: Sequence[Choice]
) -> list[Shot]:
    """The shots of a route's next actions, after the frame `before`, or else from the reset."""
    before, shots = before or copy_frame(env.reset(episode_seed(settings))), []
    for action in actions:
        shots.append(take_shot(env, before, action, env.step(action)))
        before = shots[-1]["frame"]
    return shots
