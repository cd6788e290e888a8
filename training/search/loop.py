"""The search's loop, and its Algorithm record. The main process owns the archive and the bonus.

An update is one round: NumWorkers particles play RolloutSteps steps each, spread over the workers.
"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from rnd.environments.atari_ids import find_rom
from rnd.environments.contract import EnvSpec
from rnd.environments.particles import SAMPLE_EVERY_STEPS, Flight, ParticleWorker, Start
from rnd.environments.restoring import NOT_REPEATABLE
from rnd.training.actor import LocalActor
from rnd.training.algorithm import Algorithm
from rnd.training.env_runner import ParallelEnvironmentRunner
from rnd.training.pool import ask_probe, split_evenly
from rnd.training.ram import TORCH_PROCESS_BYTES
from rnd.training.runs.room_map import Tally, tally_rooms
from rnd.training.runs.run import EpisodeLog, Run
from rnd.training.runs.source import NO_POLICY
from rnd.training.search.features import SLOTS
from rnd.training.search.route_files import RouteFiles, route_settings
from rnd.training.search.search import Search
from rnd.util.child import ChildGroup, Children
from rnd.util.config.schema import Config
from rnd.util.devices import Device
from rnd.util.errors import BadInput, Stopped
from rnd.util.placement import Placement

_BYTES_PER_STATE = 2_000  # beside its frame: the snapshot, the route's segments and Python's overhead


def run_search(run: Run) -> None:
    """Search until the budget is spent, or until a stop request, and then save."""
    config, saved = run.config, run.take_saved_state()
    settings = route_settings(config, saved["seed"] if saved else config.seed)
    Device("cpu", config, run.placement.learner_threads)  # sets this process up for the bonus
    with Children(config.in_process, config.hang_seconds) as children:
        members = [
            children.start(f"worker {number}", ParticleWorker, settings)
            for number in range(run.placement.env_processes)
        ]
        workers = ChildGroup(members, config.env_name, run.stop, stoppable=True)
        workers.replies()
        search = Search(config, run.spec, workers.call(ParticleWorker.first_frame)[0])
        if saved:
            search.load_state_dict(saved)
        del saved
        files = RouteFiles(run.folder, config, settings, len(members))

        def state(bulk: Path | None) -> dict[str, Any]:
            # Ahead of the checkpoint: a finished run does not start again to write them.
            files.write(search.shortest.finishes)
            return search.state_dict() | {"seed": settings.seed}

        with run.stop.deferring(), run.training("searching"):
            run.save(state)  # a folder with logs and no checkpoint could not be resumed
            with suppress(Stopped):
                for update in range(run.progress.update + 1, run.last_update + 1):
                    run.stop.check()
                    _play_round(run, search, workers, update)
                    if run.save_is_due():
                        run.save(state)
            run.save(state)


def _play_round(run: Run, search: Search, workers: ChildGroup[ParticleWorker], update: int) -> None:
    began = time.perf_counter()
    chosen = search.choose(update)
    launched = time.perf_counter()
    flights = _fly(workers, chosen.starts, run.config.rollout_steps)
    waited = time.perf_counter() - launched
    metrics = search.absorb(chosen, flights, run.steps_after(update))
    log = EpisodeLog([], _tally(flights, run.spec) if run.spec.has_positions else [], {})
    seconds = {
        "time/environments_seconds": waited,
        "time/learning_seconds": time.perf_counter() - began - waited,
    }
    run.record(run.config.steps_per_update, metrics | seconds, log, search.status())


def _fly(workers: ChildGroup[ParticleWorker], starts: Sequence[Start], steps: int) -> list[Flight]:
    for worker, own in zip(workers.members, split_evenly(len(starts), len(workers.members)), strict=True):
        worker.request(ParticleWorker.play, [tuple(starts[index]) for index in own], steps)
    return [Flight(*fields) for flights in workers.replies() for fields in flights]


def _tally(flights: Sequence[Flight], spec: EnvSpec) -> list[Tally]:
    places = np.array([flight.places for flight in flights]).swapaxes(0, 1)
    images, is_missing = (
        np.zeros((*places.shape[:2], *spec.shapes["image"]), np.uint8),
        np.ones(places.shape[:2], bool),
    )
    for particle, flight in enumerate(flights):
        for step, image in flight.pictures.items():
            images[step, particle], is_missing[step, particle] = image, False
    return tally_rooms(places, images, is_missing, len(flights))


def _check(config: Config) -> None:
    if config.bonus not in ("rnd", "none"):
        raise BadInput(
            f"a search is steered by Bonus rnd, or with Bonus none chooses its winners at random. It cannot "
            f"use {config.bonus}"
        )
    if config.rollout_steps < SAMPLE_EVERY_STEPS:
        raise BadInput(
            f"a particle keeps a state every {SAMPLE_EVERY_STEPS} steps, so RolloutSteps cannot be fewer"
        )
    if not find_rom(config.env_name) and _fingerprint(config) != _fingerprint(config):
        raise BadInput(f"EnvName {config.env_name}: {NOT_REPEATABLE}")


def _fingerprint(config: Config) -> int:
    """Of a trial in a new process. An unseeded generator survives a copy, and shows only between two."""
    return ask_probe(config, ParticleWorker, route_settings(config, config.seed), ParticleWorker.fingerprint)


def _ram_estimate(algorithm: Algorithm, config: Config, spec: EnvSpec, placement: Placement) -> int:
    """A save holds the archive three times. A frame is counted whole, though it is kept compressed."""
    frame = sum(math.prod(shape) * (4 if name == "vector" else 1) for name, shape in spec.shapes.items())
    in_flight = 4 * frame * config.steps_per_update
    return TORCH_PROCESS_BYTES + 8 * SLOTS + in_flight + 3 * config.archive_size * (frame + _BYTES_PER_STATE)


def _refuse(*_: object) -> NoReturn:
    raise BadInput(NO_POLICY)


SEARCH = Algorithm(
    build_network=_refuse,
    actor=LocalActor,
    runner=ParallelEnvironmentRunner,
    slot_layout=_refuse,
    train=run_search,
    samples_per_step=_refuse,
    build_agent=None,
    start_runner=None,
    ram_estimate=_ram_estimate,
    check=_check,
)
