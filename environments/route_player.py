"""A short-lived child that plays or films one route of a search from its beginning, with no restore.

It plays an Atari game on the bare emulator, so that no fault of our own stepping can confirm itself.
"""

from collections.abc import Sequence
from typing import Any

from rnd.environments.atari_env import ROOM_ADDRESSES, AtariEnv, load_emulator
from rnd.environments.atari_ids import find_rom
from rnd.environments.contract import Environment, EnvSettings
from rnd.environments.recording import Recorded, Shot
from rnd.environments.replay import Replayable
from rnd.environments.restoring import Action, as_choice, episode_seed, new_gym_env
from rnd.environments.worker import blaming, close_or_warn, import_its_modules
from rnd.util.child import Heartbeat


class RoutePlayer:
    def __init__(self, heartbeat: Heartbeat, settings: EnvSettings) -> None:
        self._heartbeat, self._settings, self._name = heartbeat, settings, f"EnvName {settings.env_name}"
        self._rom = find_rom(settings.env_name)
        self._filmed: Recorded | None = None
        self._shots: list[Shot] = []
        with blaming(lambda: self._name):
            import_its_modules(settings)

    def play(self, actions: Sequence[Action]) -> dict[str, Any]:
        """The `rewards` of each step that could be played, and what else the route's file tells."""
        with blaming(lambda: self._name):
            return self._play_game(self._rom, actions) if self._rom else self._play_gymnasium(actions)

    def film(self, actions: Sequence[Action], renders: bool) -> list[Shot]:
        """The shots of a route's next actions."""
        with blaming(lambda: self._name):
            if self._filmed is None:
                env: Environment = (
                    AtariEnv(self._rom, self._settings)
                    if self._rom
                    else Replayable(new_gym_env(self._settings, renders))
                )
                self._filmed = Recorded(env, self._shots)
                self._filmed.reset(episode_seed(self._settings))
            self._shots.clear()
            for action in actions:
                self._filmed.step(as_choice(action))
                self._heartbeat()
        return self._shots

    def close(self) -> None:
        if self._filmed:
            close_or_warn(self._filmed, self._name)

    def _play_game(self, rom: str, actions: Sequence[Action]) -> dict[str, Any]:
        ale, frame_skip = load_emulator(rom), self._settings.frame_skip
        ale.reset_game()
        minimal, rewards, rooms, frame_actions = ale.getMinimalActionSet(), [], [], []
        for action in actions:
            if ale.game_over():
                break
            executed = [minimal[as_choice(action)]] * frame_skip
            rewards.append(float(sum(map(ale.act, executed))))
            frame_actions += [each.value for each in executed]
            if rom in ROOM_ADDRESSES:
                rooms.append(int(ale.getRAM()[ROOM_ADDRESSES[rom]]))
            self._heartbeat()
        played = {"rewards": rewards, "frame_actions": frame_actions}
        return ({"rooms": list(dict.fromkeys(rooms))} if rooms else {}) | played

    def _play_gymnasium(self, actions: Sequence[Action]) -> dict[str, Any]:
        env, seed, rewards = new_gym_env(self._settings), episode_seed(self._settings), []
        try:
            env.reset(seed)
            for choice in map(as_choice, actions):
                if not env.allows(choice):
                    break
                rewards.append((step := env.step(choice)).reward)
                self._heartbeat()
                if step.terminated or step.truncated:
                    break
        finally:
            close_or_warn(env, self._name)
        return {"reset_seed": seed, "rewards": rewards}
