"""Reading a YAML file of settings, however it was saved or typed, and writing one."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import chardet
import yaml

from rnd.util.config.layers import Entry, takes_options
from rnd.util.console import note
from rnd.util.errors import BadInput

MAX_FILE_BYTES = 256 * 1024
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d\u201e", '\'\'"""')
_INVISIBLE = str.maketrans("", "", "\u200b\ufeff\x1a")
_CURLY_QUOTED = re.compile("(?<=: )[\u2018\u201c\u201e]([^'\n]{0,4096}?)[\u2019\u201d\u201c](?=\\s|$)")
_KEY_AND_VALUE = re.compile(r"(\w[\w -]{0,80}?)\s{0,80}[:=\uff1a](.*)")


def read_file(path: Path) -> list[Entry]:
    """Every value stays text for the schema to read, since YAML's own typing misreads `1e-4` and `no`."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read the settings file {path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise BadInput(f"{path} is too large for a settings file: the limit is {MAX_FILE_BYTES // 1024} KiB")
    # Ctrl-Z, which old Windows tools append, would make a short file look binary.
    found = chardet.detect(
        content.replace(b"\x1a", b" "), max_bytes=MAX_FILE_BYTES, include_encodings=_ENCODINGS
    )
    try:
        decoded = content.decode(found["encoding"] or "utf-8")
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not a text file in UTF-8 or UTF-16") from None
    text = "\n".join(_flatten(decoded.translate(_INVISIBLE).replace("\t", " ").splitlines()))
    try:
        entries = list(_entries(yaml.parse(text, yaml.BaseLoader), path))
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        line = f", line {mark.line + 1}" if mark else ""
        raise BadInput(f"{path}{line}: {error.problem}; each line should read `Key: value`") from None
    except yaml.YAMLError:
        raise BadInput(f"{path} is not a text file") from None
    if not entries:
        note(f"{path} holds no settings")
    return entries


def as_text(settings: Mapping[str, Any]) -> str:
    """A file that `read_file` gives back. Options are written as JSON, in which text is always quoted."""
    return "".join(
        f"{key}: {json.dumps(value)}\n"
        if isinstance(value, dict | list)
        else yaml.safe_dump({key: value}, width=math.inf)
        for key, value in settings.items()
    )


def _tidy(line: str) -> str:
    """Outside options, indentation means nothing, and `Key:value` or `Key = value` only one thing."""
    line = line.strip()
    if line.startswith("```"):  # the fence around a snippet that was pasted
        return ""
    if match := _KEY_AND_VALUE.fullmatch(line):
        line = f"{match[1]}: {match[2].lstrip()}"
    return _CURLY_QUOTED.sub(r"'\1'", re.sub(r"\s#", " #", line), count=1)


def _flatten(lines: list[str]) -> Iterator[str]:
    """Each line tidied. A mapping of options becomes one quoted value, and its other lines stay, empty."""
    number = 0
    while number < len(lines):
        line, first, number = _tidy(lines[number]), number, number + 1
        key, _, value = line.partition(":")
        if not takes_options(key):
            yield line
            continue
        while number < len(lines) and _continues(lines[number], _indent(lines[first])):
            number += 1
        block = "\n".join(lines[first + 1 : number]).replace("\xa0", " ")
        text = f"{value.strip()}\n{block}".translate(_STRAIGHT_QUOTES)
        yield line if text[0] in "'\"" else f"{key}: {json.dumps(text, ensure_ascii=False)}"
        yield from [""] * (number - first - 1)


def _continues(line: str, indent: int) -> bool:
    return _indent(line) > indent or line.strip()[:1] in ("", "#", "}", "]") or line.strip().startswith("- ")


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _entries(events: Iterator[yaml.Event], path: Path) -> Iterator[Entry]:
    """Walk the parser's events. Nothing is built from them, so an alias bomb ends at its first bracket."""
    anchors: dict[str | None, str] = {}
    key, place, in_mapping = None, "", False
    for event in events:
        if key is None and event.start_mark is not None:
            place = f"{path}, line {event.start_mark.line + 1}"
        if isinstance(event, yaml.MappingStartEvent | yaml.MappingEndEvent) and key is None:
            in_mapping = isinstance(event, yaml.MappingStartEvent)
        elif isinstance(event, yaml.CollectionStartEvent):
            raise BadInput(
                f"{place}: {key or 'the file'} holds a list or a mapping; the limit is one value a key"
            )
        elif isinstance(event, yaml.ScalarEvent | yaml.AliasEvent):
            if isinstance(event, yaml.ScalarEvent):
                anchors[event.anchor] = event.value
            elif event.anchor not in anchors:
                raise BadInput(f"{place}: *{event.anchor} refers to no earlier &{event.anchor}")
            text = anchors[event.anchor]
            if not in_mapping:
                if text:
                    raise BadInput(f"{place}: expected `Key: value`, found {text!r:.60}")
            elif key is None:
                key = text
            else:
                yield Entry(key, text, place)
                key = None
