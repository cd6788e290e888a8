"""Reading a run's JSONL logs, which may still be growing. It imports nothing heavy."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Line = dict[str, Any]
_TAIL_BYTES = 64 * 1024


def last_lines(path: Path) -> list[Line]:
    """The whole lines near the end, in a time that does not grow with the file."""
    size = path.stat().st_size if path.exists() else 0
    return list(filter(None, read_lines(path, max(0, size - _TAIL_BYTES))))


def read_lines(path: Path, start: int = 0) -> Iterator[Line | None]:
    """None stands for a line that is not ours. Empty lines and a last one that was cut short are left out."""
    if not path.exists():
        return
    with path.open("rb") as file:
        file.seek(start)
        for text in filter(bytes.strip, file):
            try:
                line = json.loads(text)
            except ValueError:
                line = None
                if not text.endswith(b"\n") and text.startswith((b"{", b"\0")):
                    return
            yield line if isinstance(line, dict) and isinstance(line.get("agent_steps"), int) else None
