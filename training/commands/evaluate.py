"""`rnd eval`. It only reads the run folder, and takes no lock, so the run may still be training."""

import json
import textwrap
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from tqdm import tqdm

from rnd.environments.multi_agent.specs import printable
from rnd.training.algorithms.table import algorithm_of
from rnd.training.collect.buffers import SharedModel
from rnd.training.evaluation.agents_video import AgentsPainter
from rnd.training.evaluation.play import Player, play
from rnd.training.evaluation.summary import summarize
from rnd.training.evaluation.video import Painter, recording
from rnd.training.networks import load_networks
from rnd.training.runs.identity import differences, registration_changes, spec_as_trained
from rnd.training.runs.source import load_checkpoint
from rnd.training.runs.trust import refuse_strangers_code
from rnd.training.search.evaluation import replay_best_route, route_rows
from rnd.training.settings import stored_config
from rnd.util.config.layers import Layer
from rnd.util.config.schema import EVALUATION, Config, names_in
from rnd.util.console import format_count, warn
from rnd.util.devices import Device
from rnd.util.machine import available_cores
from rnd.util.placement import find_device, warn_of_unusable_gpu
from rnd.util.video import Video


def evaluate(path: Path, best: bool, video: Video | None, settings: Layer) -> dict[str, Any]:
    """Play the checkpoint at `path`, with `settings` from the flags, and return the JSON's object."""
    checkpoint = load_checkpoint(path, best)
    trained = stored_config(checkpoint["settings"])
    if not algorithm_of(trained).policy:
        refuse_strangers_code(path, trained, named={})
        return replay_best_route(checkpoint, video, settings)
    defaults = {name: getattr(Config(), name) for name in names_in(EVALUATION)}
    config = trained.replace(**defaults | settings)
    is_same_env = not differences(trained, config, ["env_name"])
    config = config.replace(
        env_kwargs=(trained.env_kwargs if is_same_env else {}) | settings.get("env_kwargs", {})
    )
    config = config if is_same_env else config.replace(reset_options={})
    refuse_strangers_code(path, config, named=settings)
    device = find_device(config.run_device, "--device", "To play on the CPU, add --device cpu")
    if config.run_device == "auto":
        warn_of_unusable_gpu()
    spec = spec_as_trained(checkpoint, config)
    if is_same_env and (changes := registration_changes(checkpoint, spec)):
        warn(f"this is not the task that the checkpoint was trained on: {changes}")
    kind = algorithm_of(config).policy
    assert kind is not None
    policy, bonus = load_networks(kind, config, spec, checkpoint["state"])
    envs_per_process = checkpoint["envs_per_process"]
    player = Player(
        kind,
        policy,
        SharedModel.of(policy),
        Device(device, config, 1, spec.has_image),
        available_cores(),
        envs_per_process,
    )
    total = None if config.eval_frames else config.eval_episodes
    painter = AgentsPainter(spec, bonus) if spec.agents else Painter(bonus)
    with (
        recording(video, painter) if video else nullcontext() as record,
        tqdm(desc="playing", total=total, unit=" episodes", leave=False, disable=None) as bar,
    ):
        episodes = play(config, spec, player, bar.update, record)
    return {
        "env_name": config.env_name,
        "env_kwargs": config.env_kwargs,
        "update": checkpoint["progress"]["update"],
        "agent_steps": checkpoint["progress"]["agent_steps"],
        "seed": config.seed,
        "greedy": config.eval_greedy,
        **summarize(episodes, config.env_name),
    }


def describe(result: dict[str, Any]) -> str:
    rows = route_rows(result) if "route" in result else _episode_rows(result)
    return "\n".join(
        textwrap.fill(f"{name + ':':8}{text}", 110, subsequent_indent=" " * 8) for name, text in rows.items()
    )


def _episode_rows(result: dict[str, Any]) -> dict[str, str]:
    count, actions = len(result["scores"]), "greedy" if result["greedy"] else "sampled"
    mean = f"{result['mean']:,.6g} over {format_count(count, 'episode')}"
    if "success_interval" in result:
        mean += ", 95% interval {:.3g} to {:.3g} as a success rate".format(*result["success_interval"])
    elif result["interval"]:
        low, high = result["interval"]
        mean += f", 95% interval {low:,.6g} to {high:,.6g}"
        if low == high:
            mean += ". All scores are equal, so it says nothing of rarer outcomes"
        elif low < min(result["scores"]) or high > max(result["scores"]):
            mean += ". It reaches past the scores, which are too few or too skewed for it: play more episodes"
    arguments = f" {json.dumps(result['env_kwargs'])}" if result["env_kwargs"] else ""
    rows = {
        "Played": f"{result['env_name']}{arguments} after {result['agent_steps']:,} steps, "
        f"{actions} actions, seed {result['seed']}",
        "Mean": mean,
        "Scores": " ".join(f"{score:.6g}" for score in result["scores"]),
    }
    if "wrapped_return" in result:
        rows["Return"] = f"{result['wrapped_return']:,.6g} through EnvWrappers. The scores are the task's own"
    if "agents" in result:
        rows["Agents"] = ", ".join(
            f"{printable(name)} {own['mean']:.6g}" for name, own in result["agents"].items()
        )
    for name, areas in result.items():
        if isinstance(areas, list) and isinstance(areas[0], list):  # those that each episode entered
            entered = " ".join(map(str, sorted(set().union(*areas))))
            rows[name.title()] = f"{sum(map(len, areas)) / count:.3g} per episode; entered: {entered}"
    if "info" in result:
        shares = {
            key: f" (in {own} of {count} episodes)" for key, own in result.get("info_episodes", {}).items()
        }
        rows["Info"] = ", ".join(
            f"{key} {mean:.4g}{shares.get(key, '')}" for key, mean in result["info"].items()
        )
    return rows
