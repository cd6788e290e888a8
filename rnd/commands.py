"""The commands as Python functions. Each runs in a fresh interpreter, so it works in a notebook.

They raise ValueError for bad input, RuntimeError for a failure or a stop by another process, and
KeyboardInterrupt on an interrupt, once the runs are saved.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rnd.launcher import OnUpdate, call, portable

PathLike = str | os.PathLike[str]
Settings = PathLike | Mapping[str, Any] | None


def train(config: Settings = None, *, on_update: OnUpdate | None = None, **overrides: Any) -> Path:
    """Train, or resume when the run folder holds this run, and return the run folder.

    Args:
        config: a preset's name, the path of a YAML file, or a mapping of settings.
        on_update: called in this process with each update's row of metrics.jsonl. The training never waits
            for it. If it raises, the run is saved and stopped, and the exception reaches the caller.
        overrides: settings in snake_case, which win over `config`. A `module:Class` may be the class.

    Raises:
        ValueError: a setting, an environment or a checkpoint was refused.
        RuntimeError: the training failed, or another process stopped it.
        KeyboardInterrupt: on an interrupt, once the run is saved.
    """
    if on_update is not None and not callable(on_update):
        raise ValueError(f"on_update must be a function, not {on_update!r}")
    return Path(call("train", on_update, config=_checked(config), overrides=_portable(overrides)))


def sweep(
    config: Settings = None,
    *,
    out: PathLike,
    vary: Mapping[str, Iterable[Any]],
    jobs: int | None = None,
    index: int | None = None,
    **overrides: Any,
) -> list[Path]:
    """Train or resume every combination, write the report into `out`/report, and return the run folders.

    Args:
        config, overrides: what all runs share, as in `train`.
        vary: the values of each setting, as in `{"seed": range(5), "bonus": ["rnd", MyBonus]}`.
        jobs: runs at a time; by default one for each GPU, or else for each core.
        index: train only this combination, counted from 0, and write no report.

    Raises:
        ValueError: a combination was refused, and none was started.
        RuntimeError: some runs did not finish. The others did, and the report is written.
    """
    if not isinstance(vary, Mapping) or any(
        isinstance(values, str | Mapping) or not isinstance(values, Iterable) for values in vary.values()
    ):
        raise ValueError(f"vary must give a list for each setting, like {{'seed': [0, 1]}}, not {vary!r}")
    axes = {key: [portable(value, key) for value in values] for key, values in vary.items()}
    arguments = {"config": _checked(config), "overrides": _portable(overrides), "jobs": jobs, "index": index}
    return [Path(folder) for folder in call("sweep", out=out, vary=axes, **arguments)]


def evaluate(
    run_or_checkpoint: PathLike,
    best: bool = False,
    *,
    episodes: int | None = None,
    frames: int | None = None,
    seed: int | None = None,
    env_name: str | type | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    greedy: bool = False,
    device: str = "auto",
    video: PathLike | None = None,
    fps: int = 20,
) -> dict[str, Any]:
    """Play a checkpoint as `rnd eval` does with these flags, and return what its `--json` prints."""
    if episodes is not None and frames is not None:
        raise ValueError("episodes and frames both say how long to play; give one")
    settings = {
        "eval_episodes": episodes,
        "eval_frames": frames,
        "seed": seed,
        "env_name": env_name,
        "env_kwargs": env_kwargs,
        "eval_greedy": greedy,
        "run_device": device,
    }
    overrides = {name: value for name, value in settings.items() if value is not None}
    return call(
        "evaluate", run=run_or_checkpoint, best=best, video=video, fps=fps, overrides=_portable(overrides)
    )


def report(
    runs: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    metric: str | None = None,
    target: float | None = None,
    baseline: str | None = None,
    labels: Mapping[str, str] | None = None,
    normalize: Mapping[str, tuple[float, float]] | None = None,
    title: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    size: tuple[float, float] | None = None,
) -> Path:
    """Write what `rnd report` does with these flags, and return the folder `out`.

    Args:
        runs: a run folder, a folder of them, or several of either.
        labels: new names for groups and environments, as in `{"Bonus: none": "PPO"}`.
        normalize: for each environment, the values that count as 0 and 1 where environments are pooled.
        size: the width and height of each one-panel figure, in inches.
    """
    options = {
        "metric": metric,
        "target": target,
        "baseline": baseline,
        "labels": labels,
        "normalize": normalize,
        "title": title,
        "xlabel": xlabel,
        "ylabel": ylabel,
        "size": size,
    }
    paths = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    return Path(call("report", runs=paths, out=out, **options))


def _checked(config: Settings) -> Settings:
    if not isinstance(config, str | os.PathLike | Mapping | None):
        raise ValueError(f"config must be a preset's name, a path or a mapping, not {config!r}")
    return _portable(config) if isinstance(config, Mapping) else config


def _portable(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: portable(value, name) for name, value in settings.items()}
