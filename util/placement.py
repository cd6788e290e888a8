"""Deciding where the work runs, and refusing devices that are not there. Nothing here opens one."""

import math
from dataclasses import dataclass

import torch

from rnd.util import xla
from rnd.util.config.schema import Config, key_of
from rnd.util.console import note, warn
from rnd.util.cuda import unusable_gpu
from rnd.util.errors import BadInput
from rnd.util.machine import available_cores
from rnd.util.ranks import Rank

_MOST_THREADS = 16  # networks of this size gain nothing from more
_HOST_THREADS = 2  # of a learner on an accelerator, which leaves the host little but copying


@dataclass(frozen=True)
class Placement:
    """Where the work runs, with every `auto` decided."""

    learner: str
    actor: str
    learner_threads: int
    actor_threads: int
    env_processes: int
    rank: Rank
    envs: range  # this rank's environments

    @property
    def envs_per_process(self) -> int:
        return math.ceil(len(self.envs) / self.env_processes)


def place(
    config: Config,
    sees_images: bool,
    rank: Rank,
    many_actors: bool = False,
    process_per_env: bool = False,
    replays: bool = False,
    batched: bool = False,
) -> Placement:
    """Where each environment process acts or learns, auto is the CPU: each would open a GPU's context."""
    learner = _resolve(config, "optim_device", rank, in_many=process_per_env and not config.use_tpu)
    actor = _resolve(config, "run_device", rank, in_many=many_actors or process_per_env)
    if "auto" in (config.optim_device, config.run_device) and not config.use_tpu:
        warn_of_unusable_gpu()
    if rank.count > 1 and "xla" in (learner, actor):
        raise BadInput("XLA does not run under torchrun. Start one process: its learner uses all the chips")
    if rank.local_count > 1 and ":" in config.optim_device:
        raise BadInput(
            f"OptimDevice {config.optim_device} would put {rank.local_count} learners on one GPU. With cuda, "
            "each rank takes its own, from those in CUDA_VISIBLE_DEVICES"
        )
    if config.use_tpu and "xla" not in (learner, actor):
        note("UseTPU has no effect, since neither OptimDevice nor RunDevice is auto")
    if actor == "xla" and config.policy_lag:
        note("acting on the CPU: at PolicyLag 1 the learner, which alone may open the XLA device, is busy")
        actor = "cpu"

    cores, envs = max(1, available_cores() // rank.local_count), rank.share_of(config.num_workers)
    # At lag 1 the learner shares the cores with collection, and a descheduled thread stalls its team.
    # Beside DQN's gradient steps, though, collection is too brief to deserve a core.
    collecting = 0 if replays and not many_actors else config.policy_lag
    spare_cores = min(_MOST_THREADS, max(1, cores - collecting)) if sees_images else 1
    threads = config.threads or (spare_cores if learner == "cpu" else min(spare_cores, _HOST_THREADS))
    # The actor works beside the workers, and its idle threads spin for a while after each inference.
    has_cores = actor == "cpu" and len(envs) >= 64 and not (config.policy_lag and learner == "cpu")
    actor_threads = max(1, (config.threads or spare_cores) // 2) if has_cores else 1
    # While one worker waits for an accelerator's actions, a second one keeps its core busy.
    processes = cores if actor == "cpu" else 2 * cores
    # A batch has threads or a device of its own.
    processes = min(config.env_processes or (1 if batched else processes), len(envs))
    if process_per_env:
        processes, threads = len(envs), config.threads or 1
    return Placement(learner, actor, threads, actor_threads, processes, rank, envs)


def warn_of_unusable_gpu() -> None:
    if problem := unusable_gpu():
        warn(f"a GPU was passed over, and auto means the CPU: {problem}")


def in_turn(device: str, asked: str, index: int) -> str:
    """The device of process number `index`. Unless the setting, `asked`, names one GPU, they take turns."""
    return f"cuda:{index % torch.cuda.device_count()}" if ":" in device and ":" not in asked else device


def _resolve(config: Config, name: str, rank: Rank, in_many: bool) -> str:
    device: str = getattr(config, name)
    if device == "auto" and in_many:
        return "cpu"
    place, instead = ("TPU", "auto") if config.use_tpu else ("CPU", "cpu")
    remedy = f"To run on the {place}, add --optim-device {instead} --run-device {instead}"
    device = "xla" if device == "auto" and config.use_tpu else device
    return find_device(device, key_of(name), remedy, rank.local_index)


def find_device(device: str, setting: str, remedy: str, gpu: int = 0) -> str:
    """`device` as cpu, cuda:<n> or xla, where a bare cuda means number `gpu`. The texts are for its error."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() and not unusable_gpu(gpu) else "cpu"
    if device == "xla":
        xla.check_installed()
    if not device.startswith("cuda"):
        return device
    index, count = int(device.partition(":")[2] or gpu), torch.cuda.device_count()
    if problem := unusable_gpu(index):
        raise BadInput(f"{setting} is {device}, but {problem}. {remedy}")
    if index >= count:
        found = f"only {count} GPU(s)" if count else "no GPU"
        raise BadInput(f"{setting} is cuda:{index}, but torch {torch.__version__} finds {found}. {remedy}")
    return f"cuda:{index}"
