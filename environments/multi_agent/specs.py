"""What the trainer must know of several agents: their spaces, and whether one policy can serve all."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium

from rnd.environments.codec import Codec
from rnd.environments.contract import EnvSettings, EnvSpec
from rnd.environments.frames import PART_DTYPES
from rnd.util.errors import BadInput

_MOST_NAMED, _LONGEST_NAME = 6, 60


def build_codecs(env: Any, ids: Mapping[str, Any], settings: EnvSettings) -> dict[str, Codec]:
    """By the agents' names. Under SharePolicy, the networks must see and do the same for all."""
    codecs: dict[str, Codec] = {}
    trained_on = dict((settings.trained_on or {}).get("agents", ()))
    for name, agent in ids.items():
        try:
            # A shared policy reads each agent's Dicts in the order of the first's.
            first = next(iter(codecs.values())).spec.signature if codecs and settings.share_policy else None
            codecs[name] = Codec(
                agent_spaces(env, agent), replace(settings, trained_on=first or trained_on.get(name))
            )
        except BadInput as error:
            raise of_agent(name, error) from error
    alike = defaultdict(list)
    for name, codec in codecs.items():
        own = codec.spec
        alike[str((own.shapes, own.grids, own.actions, own.continuous, own.choices))].append(name)
    if settings.share_policy and len(alike) > 1:
        groups = (
            f"{listed(names)} with observations {env.observation_space(ids[names[0]])!s:.100} and actions "
            f"{env.action_space(ids[names[0]])!s:.100}"
            for names in list(alike.values())[:_MOST_NAMED]
        )
        raise BadInput(
            f"SharePolicy needs the same spaces for all agents, and there are {'; '.join(groups)}. "
            "Leave it out, or pad the spaces"
        )
    return codecs


def joint_spec(codecs: Mapping[str, Codec], share_policy: bool) -> EnvSpec:
    """Its shapes and actions are the largest among the agents, which bounds what any one of them needs."""
    specs = {name: codec.spec for name, codec in codecs.items()}
    shapes = {
        part: max(found, key=math.prod)
        for part in PART_DTYPES
        if (found := [spec.shapes[part] for spec in specs.values() if part in spec.shapes])
    }
    return EnvSpec(
        shapes,
        max(spec.actions for spec in specs.values()),
        frames_per_step=1,
        notes=tuple(dict.fromkeys(note for spec in specs.values() for note in spec.notes)),
        agents=specs,
        share_policy=share_policy,
    )


def agent_spaces(env: Any, agent: Any) -> gymnasium.Env:
    """One agent's two spaces, as a Codec reads them."""
    holder: gymnasium.Env = gymnasium.Env()
    try:
        holder.observation_space, holder.action_space = env.observation_space(agent), env.action_space(agent)
    except (AttributeError, KeyError, TypeError) as error:
        raise BadInput(
            f"observation_space(agent) and action_space(agent) must return its spaces ({error!r:.100})"
        ) from error
    return holder


def of_agent(name: str, error: Exception) -> Exception:
    return type(error)(f"agent {printable(name)}: {error}")


def listed(names: list[str]) -> str:
    """Agents' names for one line of a message."""
    more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    return ", ".join(map(printable, names[:_MOST_NAMED])) + more


def printable(name: str) -> str:
    """An agent's name with no control characters. A long one keeps its end, where agents are numbered."""
    text = name if name.isprintable() else repr(name)
    return text if len(text) <= _LONGEST_NAME else f"...{text[3 - _LONGEST_NAME :]}"
