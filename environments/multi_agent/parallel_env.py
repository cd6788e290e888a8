"""A PettingZoo parallel environment behind our contract: who is present, and what each agent sees and gets.

An agent is present while it is in `env.agents` and not done. Each stay is an episode of its own for that
agent. The environment's episode ends when nobody is left.
"""

import dataclasses
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from rnd.environments import generators
from rnd.environments.contract import Choice, EnvSettings, Step
from rnd.environments.frames import Frame, copy_frame
from rnd.environments.gym_env import draw_without_a_screen, one_number, screen_of
from rnd.environments.multi_agent.making import agents_of, inner_environments, make_parallel
from rnd.environments.multi_agent.specs import agent_spaces, build_codecs, joint_spec, of_agent
from rnd.util.console import warn_once
from rnd.util.errors import BadInput, RunFailed

_RESET_API = "reset(seed=None, options=None) must return (observations, infos), two dicts by agent"
_STEP_API = (
    "step() must return (observations, rewards, terminations, truncations, infos), five dicts by agent"
)


class ParallelEnvironment:
    """An action is a dict of choices by name. `reset` and `step` speak for all agents together.

    Attributes:
        frames, ages: of the agents that are present: what each sees, and its steps since it joined.
        first_frames: what each agent saw when it last joined.
        outcomes: the last step, for each agent that acted in it.
    """

    def __init__(self, settings: EnvSettings, renders: bool = False) -> None:
        if renders:
            draw_without_a_screen()
        self.env, self._renders = make_parallel(settings, "rgb_array" if renders else None), renders
        self._ids = agents_of(self.env)
        self._names = {agent: name for name, agent in self._ids.items()}
        self.frames: dict[str, Frame] = {}
        self.ages: dict[str, int] = {}
        self.first_frames: dict[str, Frame] = {}
        self.outcomes: dict[str, Step] = {}
        self._joined: set[str] = set()  # in this episode
        try:
            self._codecs = build_codecs(self.env, self._ids, settings)
        except BadInput:
            self.env.close()
            raise
        modes = getattr(self.env, "metadata", {}).get("render_modes", ())
        spec = joint_spec(self._codecs, settings.share_policy)
        self.spec = dataclasses.replace(spec, renders="rgb_array" in modes)

    def reset(self, seed: int | None = None) -> Frame:
        if seed is not None:
            generators.seed_around(self._spaces(), seed)
        try:
            result = self.env.reset(seed=seed)
        except TypeError as error:
            if "unexpected keyword argument" in str(error):
                raise BadInput(f"{error}. {_RESET_API}") from error
            raise
        observations, infos = _dicts(result, 2, _RESET_API)
        self.frames, self.ages, self._joined = {}, {}, set()
        self._admit(self._listed(), observations, infos)
        if not self.frames:
            raise BadInput("reset() left env.agents empty")
        return self._joint_frame()

    def step(self, action: Mapping[str, Choice]) -> Step:
        """The reward is the sum over those who acted. An end is terminal if it is so for all of them."""
        actions = {self._ids[name]: self._codecs[name].action(choice) for name, choice in action.items()}
        result = _dicts(self.env.step(actions), 5, _STEP_API)
        observations, rewards, terminations, truncations, infos = result
        if rewards.keys() - actions.keys():
            _warn_of_lost_rewards([paid for agent, paid in rewards.items() if agent not in actions])
        names, self.outcomes = self._listed(), {}
        for name in action:
            try:
                self.outcomes[name] = self._outcome(name, name in names, result)
            except (BadInput, RunFailed) as error:
                raise of_agent(name, error) from error
        self.frames = {
            name: step.frame
            for name, step in self.outcomes.items()
            if not (step.terminated or step.truncated)
        }
        self.ages = {name: self.ages[name] + 1 for name in self.frames}
        joining = {
            name: agent
            for name, agent in names.items()
            if name not in action and not (terminations.get(agent) or truncations.get(agent))
        }
        self._admit(joining, observations, infos)
        steps, is_over = self.outcomes.values(), not self.frames
        terminated = is_over and all(step.terminated for step in steps)
        reward = sum(step.reward for step in steps)
        return Step(self._joint_frame(), reward, terminated, is_over and not terminated)

    def _outcome(self, name: str, is_listed: bool, result: list[Mapping]) -> Step:
        agent, (observations, rewards, terminations, truncations, infos) = self._ids[name], result
        truncated = _flag(truncations.get(agent), "truncation")
        terminated = _flag(terminations.get(agent), "termination") or not (is_listed or truncated)
        # A last observation may be missing or a filler. Only a truncation needs one, to bootstrap from.
        is_unseen = terminated or (truncated and observations.get(agent) is None)
        frame = self.frames[name] if is_unseen else self._frame(name, observations, infos, truncated)
        if not math.isfinite(reward := one_number(rewards.get(agent, 0.0), "reward")):
            raise RunFailed(f"its reward is {reward}; NaN and infinity cannot be learned from")
        info = infos.get(agent)
        return Step(frame, reward, terminated, truncated, False, info if isinstance(info, dict) else {})

    def _admit(self, agents: dict[str, Any], observations: Mapping, infos: Mapping) -> None:
        """Some environments go on listing an agent that is done, with no observation. It stays absent."""
        for name, agent in agents.items():
            if agent in observations or name not in self._joined:
                try:
                    frame = self._frame(name, observations, infos)
                except (BadInput, RunFailed) as error:
                    raise of_agent(name, error) from error
                self.frames[name], self.ages[name], self.first_frames[name] = frame, 0, copy_frame(frame)
                self._joined.add(name)

    def _frame(self, name: str, observations: Mapping, infos: Mapping, is_final: bool = False) -> Frame:
        if (agent := self._ids[name]) not in observations:
            raise BadInput("it is in env.agents, and has no observation")
        return self._codecs[name].frame(observations[agent], infos.get(agent), is_final)

    def _listed(self) -> dict[str, Any]:
        if (agents := getattr(self.env, "agents", None)) is None:
            raise BadInput("reset() must set env.agents to the agents that are present")
        try:
            return {self._names[agent]: agent for agent in agents}
        except KeyError as error:
            raise BadInput(f"env.agents holds {error.args[0]!r:.60}, and possible_agents does not") from None

    def _joint_frame(self) -> Frame:
        return {f"{part} {name}": array for name, own in self.frames.items() for part, array in own.items()}

    def allows(self, action: Mapping[str, Choice]) -> bool:
        return action.keys() == self.frames.keys() and all(
            self._codecs[name].allows(frame, action[name]) for name, frame in self.frames.items()
        )

    def any_choice(self) -> dict[str, Choice]:
        return {name: self._codecs[name].any_choice(frame) for name, frame in self.frames.items()}

    def own_generators(self) -> generators.OwnGenerators:
        held = generators.held_by(inner_environments(self.env))
        return generators.OwnGenerators(held, self._spaces())

    def _spaces(self) -> list[Any]:
        return generators.spaces_of([agent_spaces(self.env, agent) for agent in self._ids.values()])

    def render(self) -> np.ndarray:
        """Its own picture, or else the image that the first agent to have one sees."""
        seen = (step.frame for step in self.outcomes.values() if "image" in step.frame)
        return screen_of(self.env.render if self._renders else None, next(seen, {}))

    def close(self) -> None:
        self.env.close()


def _warn_of_lost_rewards(rewards: list[Any]) -> None:
    with suppress(BadInput):  # an absent agent may have a filler
        if any(abs(one_number(reward, "reward")) > 0 for reward in rewards):
            warn_once(
                "an agent is paid for a step in which it did not act. That reward is in no score, and nobody "
                "learns from it: keep the agent in env.agents until it is paid, or pay it when it leaves"
            )


def _dicts(result: Any, count: int, api: str) -> list[Mapping]:
    parts = list(result) if isinstance(result, tuple | list) else []
    if len(parts) != count or not all(isinstance(part, Mapping) for part in parts):
        raise BadInput(api)
    return parts


def _flag(value: Any, name: str) -> bool:
    return value is not False and value is not None and bool(one_number(value, name))
