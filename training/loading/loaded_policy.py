"""`rnd.load_policy`: a checkpoint's policy and its environment, in the user's own process."""

import warnings
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import torch

from rnd.environments.as_gymnasium import make_as_trained
from rnd.environments.codec import Codec
from rnd.environments.contract import EnvSettings
from rnd.environments.gym_env import one_number
from rnd.environments.multi_agent.making import require_pettingzoo
from rnd.environments.registration import describe_registration
from rnd.training.algorithms.table import ALGORITHMS
from rnd.training.loading.acting import ActingPolicy
from rnd.training.networks import load_networks
from rnd.training.runs.identity import registration_changes, require_fit
from rnd.training.runs.source import load_checkpoint, require_policy
from rnd.training.runs.trust import refuse_strangers_code
from rnd.training.settings import stored_config
from rnd.util.checkpoints import Checkpoint
from rnd.util.errors import BadInput

if TYPE_CHECKING:
    from rnd.training.loading.loaded_agents import LoadedAgents


def open_policy(path: Path, best: bool) -> Checkpoint:
    require_policy(checkpoint := load_checkpoint(path, best))
    refuse_strangers_code(path, stored_config(checkpoint["settings"]), named={})
    return checkpoint


def load_policy(path: Path, best: bool) -> "LoadedPolicy | LoadedAgents":
    try:
        if "agents" not in (checkpoint := open_policy(path, best))["environment"]:
            return LoadedPolicy(checkpoint)
        require_pettingzoo()
        from rnd.training.loading.loaded_agents import LoadedAgents

        return LoadedAgents(checkpoint)
    except BadInput as error:
        raise ValueError(str(error)) from None


class LoadedPolicy(ActingPolicy):
    """It plays one environment. `settings` are the run's, by their keys."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        config = stored_config(checkpoint["settings"])
        self.settings, kind = config.as_keys(), ALGORITHMS[config.algorithm].policy
        assert kind is not None
        settings = config.section(EnvSettings, trained_on=checkpoint["environment"])
        with (
            closing(make_as_trained(settings)) as env,
            torch.random.fork_rng(devices=[]),
        ):  # building draws weights
            codec = Codec(env, settings)
            require_fit(checkpoint, config, spec := codec.spec)
            if checkpoint["registration"]:
                now = replace(spec, registration=describe_registration(env))
                if changes := registration_changes(checkpoint, now):
                    warnings.warn(
                        f"this is not the task that the policy was trained on: {changes}", stacklevel=4
                    )
            networks = load_networks(kind, config, spec, checkpoint["state"])
        super().__init__(kind, config, codec, *networks)

    def make_env(self, render_mode: str | None = None) -> gymnasium.Env:
        """The environment as it was trained on, with the run's time limit."""
        env = make_as_trained(self._config.section(EnvSettings), render_mode)
        return _TellsPolicy(env, self) if self._needs_rewards or self.codec.masks else env


class _TellsPolicy(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, policy: LoadedPolicy) -> None:
        super().__init__(env)
        self._policy = policy

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._policy.tell(info, reward=None)
        return observation, info

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._policy.tell(result[4], one_number(result[1], "reward"))
        return result
