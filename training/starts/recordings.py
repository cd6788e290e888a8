"""A user's own episodes, from a JSON file or a Minari dataset."""

import json
import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from rnd.environments.batches import row
from rnd.util.errors import BadInput

MOST_STEPS, _MOST_FILE_BYTES = 2_000_000, 10**9
_FORM = '{"episodes": [{"seed": 0, "actions": [1, 1, 0]}]}'
Recording = dict[str, Any]  # the fields of an _Episode. Actions and observations are the environment's own


class _Episode(BaseModel, extra="forbid"):
    seed: int | None = Field(None, ge=0)
    actions: list[Any] = Field(min_length=1)
    rewards: list[float] | None = None
    observations: list[Any] | None = None  # before each action, and perhaps after the last


class _File(BaseModel):
    episodes: list[_Episode] = Field(min_length=1)


def find_recordings(source: str) -> Path | None:
    """The file or the dataset's folder, unless `source` is neither. A dataset may be named by its id."""
    datasets = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    path = Path(source) if Path(source).exists() else datasets / source
    return path if path.is_file() or (path / "data" / "metadata.json").is_file() else None


def read_recordings(path: Path) -> list[Recording]:
    episodes = _read_json(path) if path.is_file() else _read_minari(path)
    _check_size(sum(len(episode["actions"]) for episode in episodes))
    for number, episode in enumerate(episodes):
        steps = len(episode["actions"])
        for name, lengths in (("rewards", [steps]), ("observations", [steps, steps + 1])):
            if episode[name] is not None and len(episode[name]) not in lengths:
                raise BadInput(f"episode {number} has {steps:,} actions and {len(episode[name]):,} {name}")
    return episodes


def _check_size(steps: int) -> None:
    if not 0 < steps <= MOST_STEPS:
        raise BadInput(f"it has {steps:,} steps, and the limits are 1 and {MOST_STEPS:,}")


def _read_json(path: Path) -> list[Recording]:
    if path.stat().st_size > _MOST_FILE_BYTES:
        raise BadInput(f"the limit for a JSON file is {_MOST_FILE_BYTES:,} bytes")
    try:
        return [dict(episode) for episode in _File.model_validate(json.loads(path.read_bytes())).episodes]
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(
            f"{'.'.join(map(str, problem['loc'])) or 'the file'}: {problem['msg']}. Write {_FORM}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"it is not JSON: {error}. Write {_FORM}") from None


def _read_minari(path: Path) -> list[Recording]:
    try:
        import minari

        dataset = minari.MinariDataset(path / "data")
        _check_size(dataset.total_steps)
        details = dataset.storage.get_episode_metadata(dataset.episode_indices)
        return [
            {
                "seed": None if own.get("seed") is None else int(own["seed"]),
                "actions": [row(episode.actions, step) for step in range(len(episode))],
                "rewards": episode.rewards.tolist(),
                "observations": [row(episode.observations, step) for step in range(len(episode))],
            }
            for episode, own in zip(dataset.iterate_episodes(), details, strict=True)
            if len(episode)
        ]
    except ImportError as error:
        raise BadInput(f'a Minari dataset needs: pip install "rnd-ppo[minari]" ({error})') from error
    except (OSError, ValueError, KeyError) as error:
        raise BadInput(f"Minari cannot read it: {error}") from error
