"""`rnd.load_policy` for several agents: an ordinary acting policy for each, behind PettingZoo's dicts.

Importing this module needs PettingZoo.
"""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import torch

from rnd.environments.contract import EnvSettings
from rnd.environments.multi_agent.as_trained import AsTrained
from rnd.environments.multi_agent.making import agents_of, make_parallel
from rnd.environments.multi_agent.specs import build_codecs, joint_spec
from rnd.training.algorithms.table import ALGORITHMS, algorithm_of
from rnd.training.loading.acting import ActingPolicy, Values
from rnd.training.networks import load_networks
from rnd.training.runs.identity import require_fit
from rnd.training.settings import stored_config
from rnd.util.checkpoints import Checkpoint
from rnd.util.seeds import derive_seed

ByAgent = Mapping[Any, Any]


class LoadedAgents:
    """It plays one PettingZoo environment on the CPU.

    Attributes:
        agents: each one's policy, by its id. Under SharePolicy they have one `network` and one `bonus`.
        settings: the run's, by their keys.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._config = config = stored_config(checkpoint["settings"])
        self.settings, settings = (
            config.as_keys(),
            config.section(EnvSettings, trained_on=checkpoint["environment"]),
        )
        joint, single = algorithm_of(config).policy, ALGORITHMS[config.algorithm].policy
        assert joint is not None
        assert single is not None
        with closing(make_parallel(settings)) as env, torch.random.fork_rng(devices=[]):
            codecs = build_codecs(env, ids := agents_of(env), settings)
            require_fit(checkpoint, config, spec := joint_spec(codecs, config.share_policy))
            loaded: Any = load_networks(joint, config, spec, checkpoint["state"])
        networks, bonuses = loaded
        self.agents = {
            ids[name]: ActingPolicy(
                single, config, codecs[name], networks[number], bonuses and bonuses[number]
            )
            for number, policy in enumerate(spec.policies)
            for name in policy.agents
        }
        self._observe([], {})
        self.reset(derive_seed(config.seed, "loaded policy"))

    def make_env(self, render_mode: str | None = None) -> Any:
        """The `pettingzoo.ParallelEnv` as it was trained on, with the run's time limit."""
        env = make_parallel(self._config.section(EnvSettings), render_mode)
        return AsTrained(env, self._config.max_steps_per_episode, self._observe)

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode. `seed` restarts the random numbers that sample the actions."""
        if not self._was_told_of_a_reset:  # or else it is of the episode before
            self._observe([], {})
        for number, policy in enumerate(self.agents.values()):
            policy.reset(seed if seed is None or not number else derive_seed(seed, "agent", number))

    def act(
        self, observations: ByAgent, greedy: bool = False, infos: ByAgent | None = None
    ) -> dict[Any, Any]:
        """An action for each agent that is present. One that was absent begins a new episode.

        An environment from `make_env` says who is present, and passes on the `infos` that UseActionMasks may
        need. With any other, give only the observations of `env.agents`.
        """
        present, infos = self._present(observations), self._infos if infos is None else infos
        self._observe([], {})
        for agent in self.agents.keys() - present.keys():
            self.agents[agent].reset()
        return {
            agent: self.agents[agent].act(observation, greedy, info=infos.get(agent))
            for agent, observation in present.items()
        }

    def values(self, observations: ByAgent, infos: ByAgent | None = None) -> dict[Any, Values]:
        """Of the observations that `act` will be given next."""
        present, infos = self._present(observations), self._infos if infos is None else infos
        return {
            agent: self.agents[agent].values(observation, info=infos.get(agent))
            for agent, observation in present.items()
        }

    def _present(self, observations: ByAgent) -> dict[Any, Any]:
        if not isinstance(observations, Mapping) or observations.keys() - self.agents.keys():
            raise ValueError(
                f"expected a dict of observations by the agents {list(self.agents)!r:.200}, and got "
                f"{list(observations) if isinstance(observations, Mapping) else observations!r:.100}"
            )
        return {agent: seen for agent, seen in observations.items() if agent not in self._absent}

    def _observe(self, present: list[Any], infos: ByAgent, is_reset: bool = False) -> None:
        """The last observation of an agent that has left comes with those of the others."""
        self._absent, self._infos = self.agents.keys() - present if present else set(), infos
        self._was_told_of_a_reset = is_reset
