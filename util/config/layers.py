"""Layers of settings, such as a preset, a file and flags, and how they combine into one Config."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from rnd.util.config.hints import hint, letters
from rnd.util.config.schema import Config, key_of
from rnd.util.config.values import read_bool
from rnd.util.errors import BadInput

ALIASES = {
    "epoch_steps": "ppo_passes",
    "ppo_reward_eps": "ppo_clip_range",
    "entropy_coeff": "ppo_entropy_coeff",
    "adv_lambda": "ppo_adv_lambda",
}
V_TRACE = "use_v_trace_correction"  # the original script's key; only `false` is accepted
_BUDGETS = {"num_epochs": "total_steps", "total_steps": "num_epochs"}
Layer = dict[str, Any]  # valid values by their snake_case names


class Entry(NamedTuple):
    """A setting as it was written, and where: a file and line, or a flag."""

    key: str
    value: Any
    place: str
    adds: bool = False  # to an earlier entry of the same options, as a repeated flag does
    run_folder: Path | None = None  # the one whose own config.yaml it stands in


NAMES = (*Config.model_fields, *ALIASES, V_TRACE)
_NAMES = {letters(name): name for name in NAMES}


def entries_of(mapping: Mapping[str, Any], place: str) -> list[Entry]:
    return [Entry(str(key), value, place) for key, value in mapping.items()]


def read_layer(entries: Iterable[Entry]) -> Layer:
    """Check each entry on its own, so that an error can say where it stands."""
    layer: Layer = {}
    seen: dict[str, Entry] = {}
    for entry in entries:
        name = name_of(entry)
        if name in seen and entry.adds:
            entry = entry._replace(value=_joined(layer[name], _value_of(name, entry)))
        elif name in seen:
            first = seen[name]
            raise BadInput(
                f"{entry.place}: {key_of(name)} is given twice; first as {first.key} ({first.place})"
            )
        seen[name] = entry
        if name == V_TRACE:
            _refuse_v_trace(entry)
        else:
            layer[name] = _value_of(name, entry)
    budgets = [name for name in _BUDGETS if layer.get(name) is not None]
    if len(budgets) == 2:
        raise BadInput(f"{seen['total_steps'].place}: NumEpochs and TotalSteps are both a budget; give one")
    layer = {name: value for name, value in layer.items() if name not in _BUDGETS or value is not None}
    if "eval_episodes" in layer:  # or an earlier layer's EvalFrames would win
        layer.setdefault("eval_frames", None)
    return layer | {_BUDGETS[name]: None for name in budgets}


def combine(*layers: Layer) -> Config:
    """Later layers win. One that names another Bonus or Encoder also drops the options of the earlier one."""
    merged: Layer = {}
    for layer in layers:
        for name in ("bonus", "encoder"):
            if name in layer and layer[name] != merged.get(name, Config.model_fields[name].default):
                merged.pop(f"{name}_options", None)
        merged |= layer
    return Config(**merged)


def name_of(entry: Entry) -> str:
    if name := _NAMES.get(letters(entry.key)):
        return ALIASES.get(name, name)
    advice = hint(entry.key, NAMES, key_of) or "`rnd train --help-all` lists them all"
    raise BadInput(f"{entry.place}: {entry.key:.80} is not a setting; {advice}")


def _joined(first: Any, second: Any) -> Any:
    return first | second if isinstance(first, dict) else first + second


def _value_of(name: str, entry: Entry) -> Any:
    if isinstance(entry.value, str) and not entry.value.strip():  # most often a variable that is not set
        raise BadInput(f"{entry.place}: {key_of(name)} cannot be empty. To unset an optional key, write none")
    try:
        return getattr(Config(**{name: entry.value}), name)
    except ValidationError as error:
        shown = "empty" if entry.value == "~" else f"{' '.join(str(entry.value).split()):.80}"
        raise BadInput(f"{entry.place}: {key_of(name)} cannot be {shown}: {cause_of(error)}") from None


def cause_of(error: ValidationError) -> str:
    cause = error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    return cause.replace("less than or equal to", "at most").replace("greater than or equal to", "at least")


def _refuse_v_trace(entry: Entry) -> None:
    try:
        wanted = read_bool(entry.value)
    except ValueError as error:
        raise BadInput(f"{entry.place}: UseVTraceCorrection cannot be {entry.value!s:.80}: {error}") from None
    if wanted:
        raise BadInput(
            f"{entry.place}: UseVTraceCorrection is not supported, as rollouts are at most one update "
            "old. To collect while learning, set PolicyLag: 1"
        )
