"""`rnd eval`. It only reads the run folder, and takes no lock, so the run may still be training."""

import textwrap
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from tqdm import tqdm

from training.algorithms.table import ALGORITHMS
from training.buffers import SharedModel
from training.evaluation.play import Player, play
from training.evaluation.summary import summarize
from training.evaluation.video import recording
from training.networks import load_networks
from training.pool import probe_environment
from training.runs.identity import check_environment
from training.runs.source import load_checkpoint
from training.settings import stored_config
from util.config.layers import Layer
from util.config.schema import EVALUATION, Config, names_in
from util.devices import Device
from util.machine import available_cores
from util.placement import find_device
from util.video import Video


def evaluate(path: Path, best: bool, video: Video | None, settings: Layer) -> dict[str, Any]:
    """Play the checkpoint at `path`, with `settings` from the flags, and return the JSON's object."""
    checkpoint = load_checkpoint(path, best)
    defaults = {name: getattr(Config(), name) for name in names_in(EVALUATION)}
    config = stored_config(checkpoint["settings"]).replace(**defaults | settings)
    device = find_device(config.run_device, "--device", "To play on the CPU, add --device cpu")
    spec, _ = probe_environment(config)
    check_environment(checkpoint, config, spec)
    algorithm = ALGORITHMS[config.algorithm]
    policy, bonus = load_networks(algorithm, config, spec, checkpoint["state"])
    player = Player(algorithm, policy, SharedModel.of(policy), Device(device, config, 1), available_cores())
    total = None if config.eval_frames else config.eval_episodes
    with (
        recording(video, bonus) if video else nullcontext() as record,
        tqdm(desc="playing", total=total, unit=" episodes", leave=False, disable=None) as bar,
    ):
        episodes = play(config, spec, player, bar.update, record)
    return {
        "env_name": config.env_name,
        "update": checkpoint["progress"]["update"],
        "agent_steps": checkpoint["progress"]["agent_steps"],
        "seed": config.seed,
        "greedy": config.eval_greedy,
        **summarize(episodes),
    }


def describe(result: dict[str, Any]) -> str:
    count, actions = len(result["scores"]), "greedy" if result["greedy"] else "sampled"
    mean = f"{result['mean']:,.6g} over {count:,} episode{'s' * (count > 1)}"
    if result["interval"]:
        mean += ", 95% interval {:,.6g} to {:,.6g}".format(*result["interval"])
    rows = {
        "Played": f"{result['env_name']} after {result['agent_steps']:,} steps, {actions} actions, "
        f"seed {result['seed']}",
        "Mean": mean,
        "Scores": " ".join(f"{score:.6g}" for score in result["scores"]),
    }
    if "rooms" in result:
        counts, rooms = [len(rooms) for rooms in result["rooms"]], sorted(set().union(*result["rooms"]))
        rows["Rooms"] = f"{sum(counts) / count:.3g} per episode; entered: {' '.join(map(str, rooms))}"
    return "\n".join(
        textwrap.fill(f"{name + ':':8}{text}", 110, subsequent_indent=" " * 8) for name, text in rows.items()
    )
