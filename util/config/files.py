"""Reading a YAML file of settings, and writing one."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import chardet
import yaml
from yaml.reader import ReaderError

from rnd.util.config.layers import Entry
from rnd.util.config.options import Loader
from rnd.util.console import note
from rnd.util.errors import BadInput
from rnd.util.migration import migrate_settings_file

MAX_FILE_BYTES = 256 * 1024
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_FORM = (
    "write `Key: value`, with a space after the colon and none before the key. A block of options is "
    "indented with spaces"
)


def read_file(path: Path) -> list[Entry]:
    """A single value stays text for the schema to read, which knows its type."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read the settings file {path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise BadInput(f"{path} is too large for a settings file: the limit is {MAX_FILE_BYTES // 1024} KiB")
    found = chardet.detect(content, max_bytes=MAX_FILE_BYTES, include_encodings=_ENCODINGS)
    try:
        text = migrate_settings_file(content.decode(found["encoding"] or "utf-8"))
        entries = _entries(Loader(text), path)
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not a text file in UTF-8 or UTF-16") from None
    except ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise BadInput(f"{path}, line {line}: {error.reason}, and it has #{error.character:x}") from None
    except yaml.MarkedYAMLError as error:
        is_left_open = str(error.context).endswith(
            ("simple key", "quoted scalar", "flow mapping", "flow sequence")
        )
        mark: Any = error.context_mark if is_left_open else error.problem_mark
        raise BadInput(f"{path}, line {mark.line + 1}: {error.problem}; {_FORM}") from None
    except (RecursionError, ValueError) as error:
        raise BadInput(f"{path} is nested too deeply, or has a number that is too long ({error})") from None
    if not entries:
        note(f"{path} holds no settings")
    return entries


def _entries(loader: Loader, path: Path) -> list[Entry]:
    root = loader.get_single_node()
    if root is None or not root.value:
        return []
    if not isinstance(root, yaml.MappingNode):
        raise BadInput(f"{path}, line {root.start_mark.line + 1}: this is no setting; {_FORM}")
    return [
        Entry(
            loader.construct_scalar(key),
            _value(loader, value),
            f"{path}, line {key.start_mark.line + 1}",
        )
        for key, value in root.value
    ]


def _value(loader: Loader, node: yaml.Node) -> Any:
    if not isinstance(node, yaml.ScalarNode):
        return loader.construct_object(node, deep=True)
    return node.value if node.value or node.style else "~"  # nothing at all is YAML's null, and '' is not


class _Quoting(yaml.SafeDumper):
    """Within options, text without quotes could pass for a number or for `none`."""


_Quoting.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"')
)


def as_text(settings: Mapping[str, Any]) -> str:
    """A file that `read_file` gives back, with a line for each setting."""
    return "".join(
        f"{key}: {yaml.dump(value, None, _Quoting, default_flow_style=True, sort_keys=False, width=math.inf)}"
        if isinstance(value, dict | list)
        else yaml.safe_dump({key: value}, width=math.inf)
        for key, value in settings.items()
    )
