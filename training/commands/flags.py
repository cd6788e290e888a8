"""The flags of `rnd train`, made from the schema. Values stay text, so that they are read like a file's."""

import argparse
from collections.abc import Collection, Sequence
from typing import Any

from rnd.util.config.hints import hint
from rnd.util.config.layers import ALIASES, NAMES, V_TRACE, Entry
from rnd.util.config.schema import Config, flag_of, key_of, scope_of
from rnd.util.errors import BadInput


class _Collect(argparse.Action):
    def __call__(
        self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        # A later flag wins, as in most commands: scripts append their overrides. Options add up.
        name = ALIASES.get(self.dest, self.dest)
        adds = name != V_TRACE and isinstance(Config.model_fields[name].default, dict | list)
        entry = Entry(name, self.const if self.nargs == 0 else value, str(flag), adds)
        namespace.settings = namespace.settings | {
            f"{name} {len(namespace.settings)}" if adds else name: entry
        }


def add_setting_flags(parser: argparse.ArgumentParser, listed: Collection[str], defaults: Config) -> None:
    """Parsing leaves `settings` in the namespace: an Entry for each setting that was given.

    The help shows those that are `listed`.
    """
    parser.set_defaults(settings={})
    groups: dict[str | None, Any] = {}
    for name, field in Config.model_fields.items():
        if field.title not in groups:
            groups[field.title] = parser.add_argument_group(field.title)
        only = f"; {scope_of(name)}" if scope_of(name) and "algorithm" in listed else ""
        text = f"{key_of(name)}: {field.description} (default: {shown_default(name, defaults)}{only})"
        _add(
            groups[field.title], name, text if name in listed else argparse.SUPPRESS, field.annotation is bool
        )
    for name in (*ALIASES, V_TRACE):
        _add(parser, name, argparse.SUPPRESS, is_switch=name == V_TRACE)


def add_flag(parser: Any, flag: str, name: str, metavar: str | None, text: str) -> None:
    """Another command's flag for the setting `name`. Without a `metavar` it is a switch."""
    value: dict[str, Any] = {"metavar": metavar} if metavar else {"nargs": 0, "const": "true"}
    parser.add_argument(flag, dest=name, action=_Collect, default=argparse.SUPPRESS, help=text, **value)


def shown_default(name: str, own: Config | None = None) -> str:
    field = Config.model_fields[name]
    default = getattr(own, name) if own else field.default
    if default in (None, {}, []):
        return "auto" if "auto" in (field.description or "") else "none"
    return str(default).lower() if field.annotation is bool else str(default)


def refuse_unknown(arguments: Sequence[str], own_flags: Sequence[str] = ()) -> None:
    for argument in arguments:
        flag = argument.partition("=")[0]
        if argument.lower().endswith((".yaml", ".yml")):
            advice = f"did you mean --config {argument}?"
        else:
            advice = (
                hint(flag, (*NAMES, "config", "preset", *own_flags), flag_of)
                or "`rnd train --help-all` lists them"
            )
        raise BadInput(f"{flag} is not a flag; {advice}")


def _add(group: Any, name: str, text: str, is_switch: bool) -> None:
    common = {"dest": name, "action": _Collect, "default": argparse.SUPPRESS}
    if is_switch:
        group.add_argument(flag_of(name), nargs="?", const="true", metavar="true|false", help=text, **common)
        group.add_argument(flag_of(f"no_{name}"), nargs=0, const="false", help=argparse.SUPPRESS, **common)
    else:
        group.add_argument(flag_of(name), metavar="VALUE", help=text, **common)
