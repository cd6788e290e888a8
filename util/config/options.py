"""Settings that hold keyword arguments, as YAML text or as Python: mappings, and the list of EnvWrappers."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator
from yaml.composer import Composer, ComposerError
from yaml.constructor import ConstructorError
from yaml.cyaml import CSafeLoader

from rnd.arguments import as_arguments, tagged
from rnd.util.config.values import read_class_name

MAX_OPTIONS_CHARACTERS = 4096
_CURLY_QUOTED = re.compile("^[\u2018\u201c\u201e](.*)[\u2019\u201d\u201c]$")


class Loader(Composer, CSafeLoader):
    """It reads 1e-4 as a number and 010 as ten, and a date or 1:30 as text, unlike YAML 1.1.

    libyaml parses, since PyYAML's own parser refuses tabs between words. Python composes, since deep
    nesting would overflow libyaml's stack.
    """

    def __init__(self, text: str) -> None:
        CSafeLoader.__init__(self, text)
        Composer.__init__(self)
        self._root: Any = None

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._root = self._root or parent
        if self.check_event(yaml.AliasEvent) and parent is not self._root:  # nested ones multiply
            raise ComposerError(problem="*aliases work only as whole values", problem_mark=parent.start_mark)
        node: Any = super().compose_node(parent, index)
        if isinstance(node, yaml.ScalarNode) and not node.style:
            node.value = _CURLY_QUOTED.sub(r"\1", node.value)  # a word processor's, around all of it
        return node

    def construct_scalar(self, node: Any) -> Any:
        if node.id == "scalar" and not node.style and re.match(r"\([-+.\d'\"]", node.value):
            problem = (
                f"{node.value:.40} would arrive as text: write a tuple as {{tuple: [3, 3]}}, or use quotes"
            )
            raise ConstructorError(problem=problem, problem_mark=node.start_mark)
        return super().construct_scalar(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """A key stays text, even `on` or `no`, unless it is a number."""
        mapping: dict[Any, Any] = {}
        for key, value in node.value:
            name = (
                self.construct_object(key)
                if key.tag.endswith(("int", "float"))
                else self.construct_scalar(key)
            )
            if name in mapping:
                raise ConstructorError(problem=f"{name} is given twice", problem_mark=key.start_mark)
            if (
                node.flow_style
                and value.end_mark.index == value.start_mark.index
                and ":" in key.value
                and not key.style
            ):
                raise ConstructorError(
                    problem=f"{name} needs a space after the colon", problem_mark=key.start_mark
                )
            mapping[name] = self.construct_object(value, deep=True)
        return mapping


Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": r"~|null|none|",
    "bool": r"true|false|yes|no|on|off",
    "int": r"[-+]?\d[\d_]*",
    "float": r"[-+]?(\d[\d_]*+\.?\d*+|\.\d+)(e[-+]?\d+)?|[-+]?\.?inf|\.nan",
}.items():
    Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?i)({_pattern})$"), None)
Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))


def _options(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        value = _parse(value)
    value = {} if value is None else value
    if not isinstance(value, Mapping):
        raise ValueError("expected a mapping, like {size: 9}")
    if wrong := [key for key in value if not (isinstance(key, str) and key.isidentifier())]:
        raise ValueError(
            f"{wrong[0]!r} cannot name an argument; write {{size: 9}}, with a space after the colon"
        )
    try:
        options = {name: tagged(inner, name) for name, inner in value.items()}
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    as_arguments(options)
    _check_size(json.dumps(options))
    return options


def _wrappers(value: Any) -> list[str | dict[str, Any]]:
    """Each becomes a name, or a mapping from its one name to its arguments."""
    value = _parse(value) if isinstance(value, str) else value
    entries = (
        value.split(",") if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]
    )
    wrappers: list[str | dict[str, Any]] = []
    for entry in () if value is None else entries:
        for name, arguments in entry.items() if isinstance(entry, Mapping) else [(entry, None)]:
            name, arguments = read_class_name(name), _options(arguments)
            wrappers.append({name: arguments} if arguments else name)
    _check_size(json.dumps(wrappers))
    return wrappers


def _info_keys(value: Any) -> list[str]:
    value = _parse(value) if isinstance(value, str) else value
    keys = value.split(",") if isinstance(value, str) else [] if value is None else value
    if not isinstance(keys, list | tuple) or keys[2:] or not all(isinstance(key, str) for key in keys):
        raise ValueError("expected one or two keys of info, like [x, y]")
    return [key.strip() for key in keys]


def _parse(text: str) -> Any:
    _check_size(text)
    with suppress(ValueError, RecursionError):
        return json.loads(text)  # YAML refuses JSON's escape for an emoji
    try:
        return yaml.load(text, Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(
            f"expected a mapping, like {{size: 9}} ({getattr(error, 'problem', error)})"
        ) from None


def _check_size(text: str) -> None:
    if len(text) > MAX_OPTIONS_CHARACTERS:
        raise ValueError(f"the limit is {MAX_OPTIONS_CHARACTERS:,} characters")


Options = Annotated[dict[str, Any], BeforeValidator(_options)]
Wrappers = Annotated[list[str | dict[str, Any]], BeforeValidator(_wrappers)]
InfoKeys = Annotated[list[str], BeforeValidator(_info_keys)]
