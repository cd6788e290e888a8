"""The policies of several agents, or their bonuses, as one network."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from rnd.environments.contract import EnvSpec


class PerPolicy(nn.ModuleList):
    """A module for each of a spec's policies. Their names are a user's text, so they name no attribute."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        super().__init__(modules.values())
        self.names = list(modules)

    @property
    def hidden_state_size(self) -> Any:
        """The settings alone decide it, so all have the same."""
        return self[0].hidden_state_size

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """From each module's state under its policy's name, as a checkpoint holds them."""
        for name, module in zip(self.names, self, strict=True):
            module.load_state_dict(state_dict[name], strict, assign)


def per_policy(spec: EnvSpec, build: Callable[[EnvSpec, int], Any]) -> PerPolicy | None:
    """None where there is nothing to build, as under Bonus: none."""
    built = {policy.name: build(policy.spec, len(policy.agents)) for policy in spec.policies}
    return None if None in built.values() else PerPolicy(built)
