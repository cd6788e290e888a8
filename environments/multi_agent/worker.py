"""The worker for several agents. It acts for those that are present, and writes each one's steps."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from rnd.environments.contract import PART_DTYPES, Environment, Step, copy_frame
from rnd.environments.episodes import Episode, add_step, finish, new_episode, scalars
from rnd.environments.multi_agent.parallel_env import ParallelEnvironment
from rnd.environments.multi_agent.slots import agent_views
from rnd.environments.replay import Replayable
from rnd.environments.worker import Worker, blaming, within_float32


class MultiAgentWorker(Worker):
    """`_games` are its environments without the layer for snapshots, to be read agent by agent."""

    def __init__(self, *arguments: Any) -> None:
        self._games: dict[int, ParallelEnvironment] = {}
        self._is_recording = False
        super().__init__(*arguments)
        spec = next(iter(self._games.values())).spec
        self._views = [agent_views(slot, spec) for slot in self._slots]

    def _make(self, index: int, video: bool, renders: bool) -> Environment:
        self._games[index] = ParallelEnvironment(self._settings, renders)
        self._is_recording |= video
        return Replayable(self._games[index])

    def _begin_episode(self, slot: int, index: int, seed: int) -> None:
        self._environments[index].reset(seed)
        self._write_state(slot, 0, index, acted={})

    def step(self, slot: int, step: int) -> list[dict[str, Any]]:
        finished, index = [], -1
        with blaming(lambda: self._name(index)):
            for index in self._environments:
                if episode := self._step_one(slot, step, index):
                    finished.append({"env": self._first + index, **episode})
                self._heartbeat()
        return finished

    def _step_one(self, slot: int, step: int, index: int) -> Episode | None:
        """Returns the episode if this step ended it."""
        game, views, episode = self._games[index], self._views[slot], self._episodes[index]
        actions = {
            name: view["actions"][step, index].tolist() for name, view in views.items() if name in game.frames
        }
        play = self._recorded_step if self._is_recording and index == 0 else self._environments[index].step
        joint = play(actions)
        add_step(episode, joint)
        out_of_time = episode["length"] >= self._settings.max_steps_per_episode
        self._write_outcomes(slot, step, index, out_of_time)
        for name, outcome in game.outcomes.items():
            scores, infos = episode.setdefault("scores", {}), episode.setdefault("infos", {})
            scores[name] = scores.get(name, 0.0) + outcome.reward
            if outcome.terminated or outcome.truncated or out_of_time:
                infos[name] = scalars(outcome.info)
        if is_over := joint.terminated or joint.truncated or out_of_time:
            self._episodes[index] = new_episode()
            self._is_recording &= index != 0
            self._environments[index].reset()
        self._write_state(slot, step + 1, index, acted=actions)
        return _finish(episode, joint, list(views)) if is_over else None

    def _write_outcomes(self, slot: int, step: int, index: int, out_of_time: bool) -> None:
        outcomes, joint = self._games[index].outcomes, self._slots[slot]
        largest, any_truncated = 0.0, False
        for name, view in self._views[slot].items():
            reward, terminated, truncated = 0.0, False, False
            if outcome := outcomes.get(name):
                reward, terminated = within_float32(outcome.reward), outcome.terminated
                if truncated := (outcome.truncated or out_of_time) and not terminated:
                    for part, array in outcome.frame.items():
                        view[f"final_{part}"][0, index] = array
            view["rewards"][step, index] = reward
            view["terminated"][step, index], view["truncated"][step, index] = terminated, truncated
            largest, any_truncated = max(largest, abs(reward)), any_truncated or truncated
        joint["rewards"][step, index], joint["truncated"][step, index] = largest, any_truncated

    def _write_state(self, slot: int, state: int, index: int, acted: dict[str, Any]) -> None:
        """For an agent that has just left, the frame it joined at stands in for its next episode's first.

        The intrinsic return goes on past an episode's end, and the rollout may end before the agent is back.
        """
        game = self._games[index]
        for name, view in self._views[slot].items():
            frame = game.frames.get(name) or (game.first_frames[name] if name in acted else {})
            view["present"][state, index] = name in game.frames
            view["ages"][state, index] = game.ages.get(name, 0)
            for part in PART_DTYPES:
                if part in view:  # frames begin with rows of history
                    view[part][state - len(view["ages"]), index] = frame.get(part, 0)

    def _recorded_step(self, actions: dict[str, Any]) -> Step:
        """Step environment 0, and keep a shot that holds an ordinary one for each agent that acted."""
        game = self._games[0]
        agents = {name: {"before": copy_frame(game.frames[name]), "age": game.ages[name]} for name in actions}
        joint = self._environments[0].step(actions)
        for name, step in game.outcomes.items():
            agents[name] |= {"frame": copy_frame(step.frame), "action": actions[name], "reward": step.reward}
        self._shots.append({"screen": game.render(), "reward": joint.reward, "room": None, "agents": agents})
        return joint


def _finish(episode: Episode, last: Step, names: list[str]) -> Episode:
    """`info` has each key's mean over the agents that gave it in their last step."""
    scores, values = episode.pop("scores"), defaultdict(list)
    for info in episode.pop("infos").values():
        for key, value in info.items():
            values[key].append(value)
    means = {key: own[0] if len(set(own)) == 1 else fmean(own) for key, own in values.items()}
    by_agent = {"scores": {name: scores[name] for name in names if name in scores}} if names[1:] else {}
    return finish(episode | by_agent, last._replace(info=means))
