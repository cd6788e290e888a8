"""A run from the request to its end: check everything, train, and resume when a child is lost."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from rnd.environments.atari_ids import find_rom
from rnd.environments.contract import EnvSpec
from rnd.environments.probe import probe_environment
from rnd.training.algorithms.table import ALGORITHMS, algorithm_of
from rnd.training.extension_checks import check_extensions
from rnd.training.idle_settings import remark_on_idle_settings, suggest_a_preset
from rnd.training.networks import load_networks
from rnd.training.ram import device_bytes
from rnd.training.runs.agreement import agree_on_settings, check_machines, check_shares
from rnd.training.runs.folder import open_folder
from rnd.training.runs.identity import describe_spaces, differences
from rnd.training.runs.run import Run
from rnd.training.runs.source import Source
from rnd.training.runs.status import recording
from rnd.training.settings import Request, stored_config
from rnd.util.config.schema import Config, key_of
from rnd.util.console import format_bytes, format_count, keep_quiet, note, say, warn
from rnd.util.errors import BadInput, ChildLost, RunFailed, Stopped
from rnd.util.jsonl import Line
from rnd.util.machine import available_bytes
from rnd.util.placement import Placement, place
from rnd.util.ranks import Rank, meeting
from rnd.util.run_folder import saved_updates
from rnd.util.signals import StopFlag

RETRIES_WITHOUT_PROGRESS = 3
_EMULATOR_BYTES = 1_200_000


def train(request: Request, stop: StopFlag, on_update: Callable[[Line], object] = lambda _: None) -> Path:
    """Train or resume, and return the run folder. Raises Stopped when a signal ended the run early."""
    with meeting(stop) as ranks, ExitStack() as held:
        if not ranks.leads:
            keep_quiet()
        config, source = agree_on_settings(request, ranks)
        with ranks.together():
            spec, placement, ram = check_run(config, source, ranks.rank)
        check_machines(config, spec, placement, ranks)
        with ranks.together():
            opened = (
                held.enter_context(open_folder(algorithm_of(config), config, spec, source))
                if ranks.leads
                else (Path(), spec)
            )
        del source
        folder, spec = ranks.follow(opened)
        if ranks.leads:
            held.enter_context(recording(folder))
        ranks.set_deadline(ranks.follow(config.hang_seconds))
        _introduce(request, config, spec, placement, ram, folder)
        _persist(lambda: Run(config, spec, placement, folder, stop, ranks, on_update))
        return folder


def check_run(config: Config, source: Source | None, rank: Rank) -> tuple[EnvSpec, Placement, int]:
    """Try the environment, the devices and the extensions. The last result is the bytes of RAM it needs."""
    _check_ranks(config, rank.count)
    algorithm = algorithm_of(config)
    algorithm.check(config)
    spec, worker_bytes = probe_environment(config)
    placement = place(
        config,
        spec.has_image,
        rank,
        algorithm.many_actors,
        algorithm.process_per_env,
        algorithm.replays,
        spec.batched,
    )
    _check_xla(config, placement)
    _check_padding(config, spec, placement)
    for own in [policy.spec for policy in spec.policies] or [spec]:
        check_extensions(config, own, algorithm)
    ram = _check_ram(config, spec, placement, worker_bytes)
    _check_options_fit(source, config, spec)
    return spec, placement, ram


def _check_ranks(config: Config, count: int) -> None:
    if count > 1 and not ALGORITHMS[config.algorithm].scales_out:
        able = " and ".join(name for name, algorithm in ALGORITHMS.items() if algorithm.scales_out)
        raise BadInput(f"Algorithm {config.algorithm} does not scale out over ranks; only {able} do")
    if count > 1 and not algorithm_of(config).scales_out:
        raise BadInput("several agents do not scale out over ranks: start one process, without torchrun")
    if count > 1 and config.search_steps:
        raise BadInput("SearchSteps needs one rank. Run `rnd search` first, and give it as Demonstrations")
    check_shares(config, count)


def _check_xla(config: Config, placement: Placement) -> None:
    for role, flag in (("learner", "--optim-device"), ("actor", "--run-device")):
        if getattr(placement, role) == "xla" and role not in ALGORITHMS[config.algorithm].on_xla:
            raise BadInput(
                f"Algorithm {config.algorithm} has its {role} in each of several processes, and only one "
                f"process may open an XLA device. Add {flag} cpu"
            )


def _check_padding(config: Config, spec: EnvSpec, placement: Placement) -> None:
    needs_rectangles = {
        "SelfImitation": config.self_imitation,
        "a learner on XLA": placement.learner == "xla",
        "torchrun": placement.rank.count > 1,
    }
    if spec.spends_steps_on_resets and (names := [name for name, used in needs_rectangles.items() if used]):
        raise BadInput(
            f"{config.env_name} spends a step on each reset, which leaves rollouts of unlike length, and "
            f"{names[0]} needs equal ones. Use another autoreset mode, or workers"
        )


def _check_options_fit(source: Source | None, config: Config, spec: EnvSpec) -> None:
    """A branch may change the options of its bonus or encoder, as far as the weights still load."""
    options = ("bonus_options", "encoder_options")
    if (
        source
        and (kind := algorithm_of(config).policy)
        and differences(stored_config(source.checkpoint["settings"]), config, options)
    ):
        load_networks(kind, config, spec, source.checkpoint["state"])


def _persist(resume: Callable[[], Run]) -> None:
    """Attempt the run until it ends. Under torchrun, restarting all the ranks is torchrun's job."""
    failures, reached = 0, -1
    while True:
        run = resume()
        try:
            return _attempt(run)
        except ChildLost as loss:
            run.stop.check()
            if run.ranks.rank.count > 1:
                raise
            saved = -1 if run.saved_update is None else run.saved_update
            failures, reached = 1 if saved > reached else failures + 1, saved
            if failures > RETRIES_WITHOUT_PROGRESS:
                raise RunFailed(f"{loss}; giving up after {failures - 1} restarts without progress") from None
            warn(f"{loss}; resuming from the last checkpoint")


def _attempt(run: Run) -> None:
    progress = run.progress
    if progress.update >= run.last_update:
        algorithm_of(run.config).restore_files(run)
        updates = format_count(progress.update, "update")
        say(f"This run has finished its {updates}. Raise NumEpochs or TotalSteps to go on.")
        return
    steps = run.steps_after(run.last_update)
    frames = steps * run.spec.frames_per_step
    say(f"Budget:      {format_count(run.last_update, 'update')}, {steps:,} steps, {frames:,} frames")
    if run.saved_update is not None:
        say(f"Resuming after update {progress.update:,} ({progress.agent_steps:,} steps)")
    algorithm_of(run.config).train(run)
    if progress.update < run.last_update:
        how = "The same command" if run.config.state_dict is None else f"StateDict {run.folder}"
        say(f"Saved after update {progress.update:,}. {how} resumes the run.")
        raise Stopped
    say(f"Finished {format_count(progress.update, 'update')}: {run.status}. The run is in {run.folder}")


def estimate_ram(config: Config, spec: EnvSpec, placement: Placement, worker_bytes: int) -> int:
    """Of all the ranks on this machine."""
    algorithm = algorithm_of(config)
    needed = algorithm.ram_estimate(config, spec, placement)
    needed += 0 if config.in_process else placement.env_processes * worker_bytes
    needed += len(placement.envs) * _EMULATOR_BYTES if find_rom(config.env_name) else 0
    return needed * placement.rank.local_count


def _check_ram(config: Config, spec: EnvSpec, placement: Placement, worker_bytes: int) -> int:
    needed = estimate_ram(config, spec, placement, worker_bytes)
    if needed > (available := available_bytes()):
        sizes = ("replay_size", "archive_size", "num_workers", "rollout_steps", "env_processes")
        remedy = ", ".join(key_of(name) for name in sizes if config.uses(name))
        raise BadInput(
            f"these settings need about {format_bytes(needed)} of memory, and the limit here is "
            f"{format_bytes(available)}. Lower {remedy} or the frame size"
        )
    return needed


def _introduce(
    request: Request, config: Config, spec: EnvSpec, placement: Placement, ram: int, folder: Path
) -> None:
    spaces = describe_spaces(spec.signature)
    say(f"Environment: {config.num_workers} x {config.env_name} ({spaces})")
    if placement.rank.count > 1:
        say(f"Ranks:       {placement.rank.count}, with {len(placement.envs)} environments each")
    say(f"CPU:         environment processes {placement.env_processes}, threads {placement.learner_threads}")
    memory = f"about {format_bytes(ram)}"
    if placement.learner != "cpu":
        on_device = device_bytes(algorithm_of(config), config, spec, placement)
        memory += f", and {format_bytes(on_device)} on {placement.learner}"
    say(f"Memory:      {memory}")
    say(f"Run folder:  {folder}")
    idle = remark_on_idle_settings(request, config, spec)
    presets = () if saved_updates(folder) else suggest_a_preset(request, config, spec, placement.learner)
    for remark in (*spec.notes, *idle, *presets):
        note(remark)
    for fault in spec.faults:
        warn(fault)
