"""`InitFrom`: the networks and normalizers of another run, as the start of a new one."""

from pathlib import Path
from typing import Any, NamedTuple

from rnd.environments.contract import EnvSpec
from rnd.training.networks import PolicyKind, build_policy, load_networks
from rnd.training.runs.identity import NETWORK_SETTINGS, differences, spec_as_trained
from rnd.training.runs.source import load_source, require_policy
from rnd.training.settings import stored_config
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput

_MAY_CHANGE = ("env_name", "frame_skip", "algorithm", "optimizer", "init_from", "bonus")
_OF_THE_BONUS = ("bonus_size", "bonus_outputs")
_NOT_WEIGHTS = ("optimizer", "trained")
_SCHEDULED = ("exploration", "stream_weights")  # a Q-network's buffers


class InitialWeights(NamedTuple):
    modules: dict[str, Any]
    spec: EnvSpec
    description: str
    checkpoint_id: str


def load_initial_weights(kind: PolicyKind, config: Config, spec: EnvSpec) -> InitialWeights:
    """Raises BadInput unless they fit. Another kind of bonus than the checkpoint's starts afresh."""
    name = f"InitFrom {config.init_from}"
    checkpoint = load_source(Path(config.init_from or ""), name).checkpoint
    require_policy(checkpoint, f"{name}: ")
    theirs, spec = stored_config(checkpoint["settings"]), spec_as_trained(checkpoint, config, spec)
    keeps_bonus = theirs.bonus == config.bonus != "none"
    free = _MAY_CHANGE if keeps_bonus else (*_MAY_CHANGE, *_OF_THE_BONUS)
    names = [each for each in NETWORK_SETTINGS if each not in free]
    names += ["algorithm"] * (theirs.uses("replay_size") != config.uses("replay_size"))
    if mismatch := differences(theirs, config, names):
        raise BadInput(f"{name} has other networks than this run: {mismatch}")
    modules = {
        key: state
        for key, state in checkpoint["state"]["learner"].items()
        if key not in _NOT_WEIGHTS and (keeps_bonus or not key.startswith("bonus"))
    }
    load_networks(kind, config if keeps_bonus else config.replace(bonus="none"), spec, {"learner": modules})
    fresh = build_policy(kind, config, spec).state_dict()
    modules["policy"] |= {key: fresh[key] for key in _SCHEDULED if key in fresh}
    taken = "policy and bonus" if keeps_bonus else "policy"
    steps = checkpoint["progress"]["agent_steps"]
    return InitialWeights(
        modules,
        spec,
        f"starting from the {taken} of {config.init_from}, after its {steps:,} steps",
        checkpoint["id"],
    )


def lacks_statistics(config: Config, modules: dict[str, Any]) -> bool:
    """Whether a new run with these initial weights needs the warm-up."""
    return not modules or (config.bonus != "none" and "bonus" not in modules)
