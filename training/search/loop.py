"""The search's loop, and its Algorithm record. The main process owns the archive and the bonus.

An update is one round: NumWorkers particles play RolloutSteps steps each, spread over the workers.
"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from rnd.environments.atari_ids import find_rom
from rnd.environments.backends.pool import split_evenly
from rnd.environments.contract import EnvSettings, EnvSpec
from rnd.environments.frames import join_frames
from rnd.environments.probe import Probe, ask_probe, start_probes
from rnd.training.collect.log import EpisodeLog
from rnd.training.coverage import hash_rows
from rnd.training.positions import Tally, tally_positions
from rnd.training.ram import TORCH_PROCESS_BYTES
from rnd.training.runs.algorithm import Algorithm
from rnd.training.runs.run import Run
from rnd.training.search.cells import BUCKETS
from rnd.training.search.particles import (
    NOT_REPEATABLE,
    SAMPLE_EVERY_STEPS,
    ParticleRollout,
    explore,
    prepare,
)
from rnd.training.search.route_files import RouteFiles, route_settings
from rnd.training.search.routes import ShortestRoutes
from rnd.training.search.search import Search
from rnd.util.child import ChildGroup, Children
from rnd.util.config.schema import Config
from rnd.util.console import note
from rnd.util.devices import Device
from rnd.util.errors import BadInput, Stopped
from rnd.util.placement import Placement
from rnd.util.run_folder import ROUTES

_BYTES_PER_STATE = 2_000  # beside its frame: the emulator's state, the route's tail and Python's overhead


def run_search(run: Run) -> None:
    """Search until the budget is spent, or until a stop request, and then save."""
    config, saved = run.config, run.take_saved_state()
    settings = route_settings(config, saved["seed"] if saved else config.seed, run.spec.signature)
    Device("cpu", config, run.placement.learner_threads, run.spec.has_image)  # sets the process up
    with Children(config.in_process, config.hang_seconds) as children:
        workers = start_probes(children, settings, run.placement.env_processes, run.stop, name="worker")
        first_frame, _ = workers.call(Probe.apply, prepare, settings)[0]
        search = Search(config, run.spec, first_frame)
        if saved:
            search.load_state_dict(saved)
        del saved
        files = RouteFiles(run.folder, config, settings, len(workers.members))

        def state(replay_file: Path | None) -> dict[str, Any]:
            # Ahead of the checkpoint: a finished run does not start again to write them.
            files.write(search.shortest.finishes)
            return search.state_dict() | {"seed": settings.seed}

        with run.stop.deferring(), run.training("searching"):
            run.save(state)  # a folder with logs and no checkpoint could not be resumed
            with suppress(Stopped):
                for update in range(run.progress.update + 1, run.last_update + 1):
                    run.stop.check()
                    metrics, rollouts = play_round(search, workers, settings, update, run.steps_after(update))
                    run.record(config.steps_per_update, metrics, _log(rollouts, run.spec), search.status())
                    if run.save_is_due():
                        run.save(state)
            run.save(state)
    if run.progress.update == run.last_update and not search.shortest.best:
        note("the search found no reward, so there is no route")


def _restore_routes(run: Run) -> None:
    if (saved := run.saved_state) and not all((run.folder / name).exists() for name in ROUTES):
        settings = route_settings(run.config, saved["seed"], run.spec.signature)
        files = RouteFiles(run.folder, run.config, settings, run.placement.env_processes)
        files.write(ShortestRoutes.from_state_dict(saved["routes"]).finishes)


def play_round(
    search: Search, workers: ChildGroup[Probe], settings: EnvSettings, number: int, agent_steps: int
) -> tuple[dict[str, float], list[ParticleRollout]]:
    """Its metrics, and what it found. `agent_steps` are the run's after it."""
    began = time.perf_counter()
    chosen = search.choose(number)
    launched = time.perf_counter()
    for worker, own in zip(
        workers.members, split_evenly(len(chosen.starts), len(workers.members)), strict=True
    ):
        starts = chosen.starts[own.start : own.stop]
        worker.request(Probe.apply, explore, settings, starts, search.config.rollout_steps)
    rollouts = [rollout for own in workers.replies() for rollout in own]
    waited = time.perf_counter() - launched
    metrics = search.absorb(chosen, rollouts, agent_steps)
    learning = time.perf_counter() - began - waited
    return metrics | {"time/environments_seconds": waited, "time/learning_seconds": learning}, rollouts


def _log(rollouts: Sequence[ParticleRollout], spec: EnvSpec) -> EpisodeLog:
    log = EpisodeLog([], _tally(rollouts, spec) if spec.map_shape else [], {})
    if seen := [state.frame for rollout in rollouts for state in (*rollout.states, *rollout.near_death)]:
        log = log._replace(states=hash_rows(join_frames(seen).values()))
    return log


def _tally(rollouts: Sequence[ParticleRollout], spec: EnvSpec) -> list[Tally]:
    positions = np.array([rollout.positions for rollout in rollouts]).swapaxes(0, 1)
    images, is_missing = (
        np.zeros((*positions.shape[:2], *spec.shapes["image"]), np.uint8),
        np.ones(positions.shape[:2], bool),
    )
    for particle, rollout in enumerate(rollouts):
        for step, image in rollout.pictures.items():
            images[step, particle], is_missing[step, particle] = image, False
    return tally_positions(spec.map_shape, positions, images, is_missing, len(rollouts))


def check_search(config: Config) -> None:
    if config.bonus not in ("rnd", "none"):
        raise BadInput(
            f"a search is steered by Bonus rnd, or with Bonus none by its weights alone. It cannot "
            f"use {config.bonus}"
        )
    if config.clock:
        raise BadInput("a search would take the same place at another time for a new one. Add --no-clock")
    if config.rollout_steps < SAMPLE_EVERY_STEPS:
        raise BadInput(
            f"a particle keeps a state every {SAMPLE_EVERY_STEPS} steps, so RolloutSteps cannot be fewer"
        )
    if not find_rom(
        config.env_name
    ):  # an unseeded generator survives a copy, and shows only between processes
        settings = route_settings(config, config.seed)
        if len({ask_probe(config, settings, prepare, settings)[1] for _ in range(2)}) > 1:
            cause = NOT_REPEATABLE.format("two processes played the same seed and actions differently")
            raise BadInput(f"EnvName {config.env_name}: {cause}")


def _ram_estimate(config: Config, spec: EnvSpec, placement: Placement) -> int:
    return TORCH_PROCESS_BYTES + search_bytes(config, spec)


def search_bytes(config: Config, spec: EnvSpec) -> int:
    """A save holds the archive three times. A frame is counted whole, though it is kept compressed."""
    frame = sum(math.prod(shape) * (4 if name == "vector" else 1) for name, shape in spec.shapes.items())
    in_a_round = 4 * frame * config.steps_per_update
    return 8 * BUCKETS + in_a_round + 3 * config.archive_size * (frame + _BYTES_PER_STATE)


SEARCH = Algorithm(
    run_search, policy=None, ram_estimate=_ram_estimate, check=check_search, restore_files=_restore_routes
)
