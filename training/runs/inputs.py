"""What a run starts from or learns from. Each is known by its content, not by a path's spelling."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rnd.util import checkpoints
from rnd.util.checkpoints import Checkpoint, CheckpointFolder
from rnd.util.config.schema import Config, key_of
from rnd.util.errors import BadInput
from rnd.util.run_folder import BEST


def describe_input(path: str, digest: str) -> dict[str, str]:
    """For a checkpoint's `inputs`, by the setting that named it."""
    return {"path": str(Path(path).resolve()), "digest": digest}


def route_digest(route: Mapping[str, Any]) -> str:
    """Of a search's route, or of a checkpoint's record of Demonstrations."""
    if "digest" in route:
        return route["digest"]
    content = [route["actions"], list(map(float, route["rewards"])), route.get("reset_seed", 0)]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def content_digest(path: Path) -> str:
    """Of a file, or of the files in a dataset's folder."""
    whole = hashlib.sha256()
    for own in [path] if path.is_file() else sorted(filter(Path.is_file, path.glob("data/**/*"))):
        with own.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def as_spelled_in(checkpoint: Checkpoint, config: Config) -> Config:
    """With the checkpoint's own words for each input that is the same in both."""
    same = {}
    for name, known in checkpoint["inputs"].items():
        ours, theirs = getattr(config, name), checkpoint["settings"].get(key_of(name))
        if ours and theirs and ours != theirs:
            place = Path(ours).resolve()
            if str(place) == known["path"] or known["digest"] in _digests(place):
                same[name] = theirs
    return config.replace(**same)


def _digests(path: Path) -> list[str]:
    found = [content_digest(path)]
    with suppress(OSError, ValueError, LookupError, TypeError):
        found.append(route_digest(json.loads((path / BEST).read_bytes())))
    with suppress(BadInput):
        newest = checkpoints.load(path) if path.is_file() else CheckpointFolder(path).load_newest()[0]
        found += [newest["id"]] if newest else []
    return found
