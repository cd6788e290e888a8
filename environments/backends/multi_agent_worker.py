"""The worker for several agents. It acts for those that are present, and writes each one's steps."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from rnd.environments.backends.worker import Worker, within_float32
from rnd.environments.contract import Step
from rnd.environments.episodes import Episode, add_step, finish, scalars
from rnd.environments.factory import blaming
from rnd.environments.frames import copy_frame
from rnd.environments.multi_agent.parallel_env import ParallelEnvironment
from rnd.environments.recording import Shot
from rnd.environments.slots import agent_views, frame_at, state_writer


class MultiAgentWorker(Worker):
    """`_games` are its environments without the layer for snapshots, to be read agent by agent."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        replayable: dict[int, Any] = {column: starts.env for column, starts in self._starts.items()}
        self._games: dict[int, ParallelEnvironment] = {
            column: env.inner for column, env in replayable.items()
        }
        self._views = [agent_views(slot, self._spec) for slot in self._slots]

    def _begin(self, slot: int, column: int, seed: int) -> None:
        self._starts[column].begin(seed)
        self._write_state(slot, 0, column, acted={})

    def step(self, slot: int, step: int) -> list[Episode]:
        finished, column = [], -1
        with blaming(lambda: self._name(column)):
            for column in self._starts:
                if episode := self._step_one(slot, step, column):
                    finished.append(episode)
        return finished

    def _step_one(self, slot: int, step: int, column: int) -> Episode | None:
        """Returns the episode if this step ended it."""
        game, views, episode = self._games[column], self._views[slot], self._episodes[column]
        actions = {
            name: view["actions"][step, column].tolist()
            for name, view in views.items()
            if name in game.frames
        }
        joint, finished = self._starts[column].step(actions), None
        add_step(episode, joint)
        if column == self._filmed:
            self._shots.append(self._shot(slot, step, actions, joint))
        out_of_time = episode["length"] >= self._settings.max_steps_per_episode
        self._write_outcomes(slot, step, column, out_of_time)
        for name, outcome in game.outcomes.items():
            scores, infos = episode.setdefault("scores", {}), episode.setdefault("infos", {})
            scores[name] = scores.get(name, 0.0) + outcome.reward
            if outcome.terminated or outcome.truncated or out_of_time:
                infos[name] = scalars(outcome.info)
        if joint.terminated or joint.truncated or out_of_time:
            finished = self._end(column, _finish(episode, joint, list(views)))
            self._starts[column].begin()
        self._write_state(slot, step + 1, column, acted=actions)
        return finished

    def _write_outcomes(self, slot: int, step: int, column: int, out_of_time: bool) -> None:
        outcomes, joint = self._games[column].outcomes, self._slots[slot]
        largest, any_truncated = 0.0, False
        for name, view in self._views[slot].items():
            reward, terminated, truncated = 0.0, False, False
            if outcome := outcomes.get(name):
                reward, terminated = within_float32(outcome.reward), outcome.terminated
                if truncated := (outcome.truncated or out_of_time) and not terminated:
                    for part, array in outcome.frame.items():
                        view[f"final_{part}"][0, column] = array
            view["rewards"][step, column] = reward
            view["terminated"][step, column], view["truncated"][step, column] = terminated, truncated
            largest, any_truncated = max(largest, abs(reward)), any_truncated or truncated
        joint["rewards"][step, column], joint["truncated"][step, column] = largest, any_truncated

    def _write_state(self, slot: int, state: int, column: int, acted: dict[str, Any]) -> None:
        """For an agent that has just left, the frame it joined at stands in for its next episode's first.

        The intrinsic return goes on past an episode's end, and the rollout may end before the agent is back.
        """
        game = self._games[column]
        for name, view in self._views[slot].items():
            frame = game.frames.get(name) or (game.first_frames[name] if name in acted else {})
            view["present"][state, column] = name in game.frames
            state_writer(view, state)(column, frame, game.ages.get(name, 0))

    def _shot(self, slot: int, step: int, actions: dict[str, Any], joint: Step) -> Shot:
        """Of column 0. It holds an ordinary one for each agent that acted."""
        game, agents = self._games[0], {}
        for name, own in game.outcomes.items():
            view = self._views[slot][name]
            frames = {"before": frame_at(view, step, 0), "frame": copy_frame(own.frame)}
            agents[name] = frames | {
                "age": int(view["ages"][step, 0]),
                "action": actions[name],
                "reward": own.reward,
            }
        return {"screen": game.render(), "reward": joint.reward, "area": "", "agents": agents}


def _finish(episode: Episode, last: Step, names: list[str]) -> Episode:
    """`info` has each key's mean over the agents that gave it in their last step."""
    scores, values = episode.pop("scores"), defaultdict(list)
    for info in episode.pop("infos").values():
        for key, value in info.items():
            values[key].append(value)
    means = {key: own[0] if len(set(own)) == 1 else fmean(own) for key, own in values.items()}
    by_agent = {"scores": {name: scores[name] for name in names if name in scores}} if names[1:] else {}
    return finish(episode | by_agent, last._replace(info=means))
