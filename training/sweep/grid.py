"""From `--vary` to a request for each combination, with a folder that is named by its values."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from rnd.training.settings import Request
from rnd.util.config.layers import V_TRACE, Entry, Layer, name_of, read_layer
from rnd.util.config.schema import key_of
from rnd.util.errors import BadInput

MAX_RUNS = 10_000
_LONGEST_VALUE, _LONGEST_NAME = 60, 200  # characters, in a folder's name


def read_axis(text: str) -> Entry:
    """`Key=a,b,c` as an entry with a list of texts. A comma within brackets or quotes is part of a value."""
    key, equals, values = text.partition("=")
    if not equals:
        raise BadInput(f"--vary {text:.80}: expected a setting and its values, like Seed=0,1,2")
    source = f"[{values}]"
    try:
        sequence: Any = yaml.compose(source, yaml.BaseLoader)
        if sequence.id != "sequence" or sequence.end_mark.index != len(source):
            raise yaml.YAMLError
        texts = [
            node.value if node.id == "scalar" else source[node.start_mark.index : node.end_mark.index]
            for node in sequence.value
        ]
    except (yaml.YAMLError, RecursionError):
        raise BadInput(
            f"--vary {text:.80}: expected values with one comma between them. Close each bracket, and put a "
            "value with other punctuation into quotes"
        ) from None
    return Entry(key.strip(), texts, f"--vary {key.strip():.80}")


def combinations(
    preset: str | None, file: Sequence[Entry], flags: Sequence[Entry], axes: Sequence[Entry], out: Path
) -> dict[Path, Request]:
    """The runs by their folders, in the order of `--index`: the last axis changes fastest."""
    for entry in (*flags, *axes):
        if name_of(entry) == "run_dir":
            raise BadInput(f"{entry.place}: a sweep names each RunDir itself, within --out")
    for axis in axes:
        if not axis.value or name_of(axis) == V_TRACE:
            raise BadInput(f"{axis.place}: {axis.key} has no values to vary")
    if (count := math.prod(len(axis.value) for axis in axes)) > MAX_RUNS:
        raise BadInput(f"these values make {count:,} combinations, and the limit of a sweep is {MAX_RUNS:,}")
    if not axes:
        raise BadInput("a sweep needs a setting to vary")
    shared = Request.read(preset, file, flags)
    read_layer([*flags, *(axis._replace(value=axis.value[0]) for axis in axes)])  # none is given twice
    names, runs = [name_of(axis) for axis in axes], {}
    for layers in itertools.product(*map(_layers, axes)):
        values = {name: layer.get(name) for name, layer in zip(names, layers, strict=True)}
        # What one setting implies for another, such as no EvalFrames, gives way to what was written.
        implied = {name: value for layer in layers for name, value in layer.items()}
        folder = out / _folder_name(values)
        runs[folder] = replace(shared, flags=implied | shared.flags | values)
    return runs


def _layers(axis: Entry) -> list[Layer]:
    layers: dict[str, Layer] = {}
    for value in axis.value:
        layer = read_layer([axis._replace(value=value)])
        if not layer:
            raise BadInput(f"{axis.place}: a budget cannot be {value}")
        if (text := _as_text(layer[name_of(axis)])) in layers:
            raise BadInput(f"{axis.place}: {text:.80} is given twice")
        layers[text] = layer
    return list(layers.values())


def _folder_name(values: dict[str, Any]) -> str:
    """The same in any order of the axes and any spelling of the values, so that a sweep can be extended."""
    names = sorted(values, key=lambda name: (name == "seed", name))
    whole = ",".join(f"{key_of(name)}={_slug(_as_text(values[name]))}" for name in names)
    return whole if len(whole) <= _LONGEST_NAME else f"{whole[:_LONGEST_NAME]}-{_digest(whole)}"


def _as_text(value: Any) -> str:
    return str(value) if isinstance(value, str | Path) else json.dumps(value, sort_keys=True)


def _slug(text: str) -> str:
    """A digest tells apart the values that lose something on the way."""
    slug = "-".join(re.findall(r"[\w.:+-]+", text, re.ASCII))[-_LONGEST_VALUE:]
    slug = slug if slug == text else f"{slug}-{_digest(text)}".removeprefix("-")
    return slug.replace(":", "@")  # scp and synced drives stumble over a colon


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()[:8]
