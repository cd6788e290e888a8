"""What makes two runs the same run: their learning settings, which also name the folder."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import ale_py
import gymnasium
import numpy as np
import torch

from rnd.environments.atari_ids import find_rom, usual_id
from rnd.environments.contract import PARALLEL_ENV, EnvSpec
from rnd.environments.multi_agent.specs import listed
from rnd.environments.probe import probe_environment
from rnd.util.checkpoints import Checkpoint
from rnd.util.config.learning import LEARNING_GROUPS
from rnd.util.config.schema import Config, key_of, names_in
from rnd.util.console import format_count
from rnd.util.errors import BadInput

# A checkpoint's networks, or its count of frames, are of no use under other values of these.
NETWORK_SETTINGS = (
    *(
        "env_name",
        "image_height",
        "image_width",
        "frame_stack",
        "frame_skip",
        "clock",
        "closeup",
        "use_action_masks",
    ),
    *("algorithm", "bonus", "encoder", "recurrent", "recurrent_cell", "hidden_size"),
    *("bonus_size", "bonus_outputs", "normalize_images", "normalize_features"),
    *("optimizer", "rescale_values", "exploration", "init_from", "share_policy"),
)


def learning_settings(config: Config) -> dict[str, Any]:
    settings = {name: getattr(config, name) for name in names_in(*LEARNING_GROUPS)}
    rom = find_rom(config.env_name)
    env_name = usual_id(rom) if rom else config.env_name
    options = {
        name: json.dumps(value, sort_keys=True)
        for name, value in settings.items()
        if isinstance(value, dict | list)
    }
    return settings | options | {"env_name": env_name, "clip_grad_norm": config.clip_grad_norm or None}


def differences(
    theirs: Config, ours: Config, names: Sequence[str] = (), places: tuple[str, str] = ("there", "here")
) -> str:
    """In words, those of `names` in which two runs differ; by default, of the learning settings."""
    there, here = (dict(config) | learning_settings(config) for config in (theirs, ours))
    names = [name for name in names or names_in(*LEARNING_GROUPS) if theirs.uses(name) and ours.uses(name)]
    return "; ".join(
        f"{key_of(name)} is {there[name]} {places[0]} and {here[name]} {places[1]}"
        for name in names
        if there[name] != here[name]
    )


def describe_spaces(signature: dict[str, Any]) -> str:
    if "agents" in signature:
        alike = defaultdict(list)
        for name, own in signature["agents"]:
            alike[describe_spaces(own)].append(name)
        return "; ".join(f"{listed(names)}: {spaces}" for spaces, names in alike.items())
    sees = " and ".join(
        f"{name} {' x '.join(map(str, shape))}" for name, shape in signature["shapes"].items()
    )
    if len(components := signature.get("choices", ())) > 1:
        return f"{sees}, actions of {len(components)} components, {' x '.join(map(str, components)):.60}"
    count, kind = signature["actions"], "continuous " * signature["continuous"]
    return f"{sees}, {format_count(count, kind + 'action')}"


def spec_as_trained(checkpoint: Checkpoint, config: Config, spec: EnvSpec | None = None) -> EnvSpec:
    """With the spaces read as the checkpoint's networks need them. `spec` may save trying the environment."""
    if spec is None or not _fits(checkpoint["environment"], spec.signature):
        spec, _ = probe_environment(config, trained_on=checkpoint["environment"])
    require_fit(checkpoint, config, spec)
    return spec


def require_fit(checkpoint: Checkpoint, config: Config, spec: EnvSpec) -> None:
    if not _fits(theirs := checkpoint["environment"], ours := spec.signature):
        there, here = describe_spaces(theirs), describe_spaces(ours)
        if there == here:  # the same sizes, of other things
            there, here = (f"{_parts(own)!s:.400}" for own in (theirs, ours))
        raise BadInput(
            f"the checkpoint does not fit {config.env_name} ({here}): it was trained on "
            f"{checkpoint['settings']['EnvName']} ({there})"
        )


def _fits(theirs: dict[str, Any], ours: dict[str, Any]) -> bool:
    if "agents" in theirs and "agents" in ours:
        there, here = dict(theirs["agents"]), dict(ours["agents"])
        return list(there) == list(here) and all(map(_fits, there.values(), here.values()))
    return theirs.items() <= ours.items()


def _parts(signature: dict[str, Any]) -> str:
    if "agents" in signature:
        return "; ".join(f"{name}: {_parts(own)}" for name, own in signature["agents"])
    return ", ".join(signature.get("parts", ()))


def registration_changes(checkpoint: Checkpoint, spec: EnvSpec) -> str:
    """In words, how the environment's id has changed its meaning."""
    there, here = checkpoint["registration"] or {}, spec.registration or {}
    return "; ".join(
        f"the environment's registered {name} is {there.get(name, 'unset')} there and "
        f"{here.get(name, 'unset')} here"
        for name in there | here
        if there and here and there.get(name) != here.get(name)
    )


def schedules_of(config: Config) -> list[str]:
    """The keys that follow the budget, which then shapes the learning."""
    schedules = {
        "DecayLearningRate": config.decay_learning_rate,
        "IntCoeffFade": config.int_coeff_fade and config.bonus != "none",
        "FinalDiscount": config.uses("final_discount") and config.final_discount is not None,
        "ImportanceEnd": config.uses("importance_end") and config.importance_start != config.importance_end,
    }
    return [key for key, is_on in schedules.items() if is_on]


@cache
def library_versions() -> dict[str, str]:
    """Of those that an exact resume depends on."""
    libraries = {"ale-py": ale_py, "gymnasium": gymnasium, "numpy": np, "torch": torch}
    return {name: str(library.__version__) for name, library in libraries.items()}


def short_name(name: str) -> str:
    """An environment's or a class's part of a file name."""
    module, _, own = name.rpartition(":")
    own = module.rpartition(".")[2] if module and own == PARALLEL_ENV else own
    return re.sub(r"[^\w-]+", "-", own.removesuffix("NoFrameskip-v4"))[:80]


def default_folder(config: Config) -> Path:
    settings, defaults = learning_settings(config), learning_settings(Config())
    # Only what differs from the defaults counts, so that a release with more settings finds the same folder.
    changed = {name: value for name, value in settings.items() if value != defaults[name]}
    digest = hashlib.sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()[:8]
    env, bonus = short_name(settings["env_name"]), short_name(config.bonus)
    return Path.cwd() / "runs" / f"{env}-{config.algorithm}-{bonus}-seed{config.seed}-{digest}"
