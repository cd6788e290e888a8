"""Playing whole episodes side by side, with the runner and the workers that training uses."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from rnd.environments.atari_ids import find_rom
from rnd.environments.backends.pool import WorkerPool
from rnd.environments.contract import EnvSettings, EnvSpec
from rnd.environments.episodes import Episode
from rnd.environments.recording import Shot
from rnd.networks.trunk import Trunk
from rnd.training.collect.buffers import SharedModel
from rnd.training.collect.runner import ParallelEnvironmentRunner
from rnd.training.networks import PolicyKind
from rnd.util.child import Children
from rnd.util.config.schema import Config
from rnd.util.devices import Device
from rnd.util.seeds import derive_seed
from rnd.util.shared import SharedArrays
from rnd.util.signals import StopFlag

_MOST_ENVS = 32
_ENVS_FOR_FRAMES = 4  # few, since each finishes the episode in which its share runs out
_ROLLOUT_STEPS = 32


class Player(NamedTuple):
    kind: PolicyKind
    policy: Trunk  # takes the weights of `model`
    model: SharedModel
    device: Device
    processes: int
    envs_per_process: int  # in the training


def play(
    config: Config,
    spec: EnvSpec,
    player: Player,
    on_progress: Callable[[int], object],
    record: Callable[[list[Shot]], None] | None = None,
) -> list[Episode]:
    """Play EvalEpisodes episodes, or EvalFrames frames, and `record` the first episode.

    Each environment has its share and plays it to the end. Taking the first episodes to finish would favor
    short ones. `on_progress` is called often, with the number of episodes that have ended since.
    """
    envs = _ENVS_FOR_FRAMES if config.eval_frames else min(config.eval_episodes, _MOST_ENVS)
    processes = player.processes
    if spec.batched:
        processes = 1
    elif not find_rom(config.env_name):  # some allow only so many instances in a process, or on a machine
        envs = min(envs, config.num_workers) if player.envs_per_process == 1 else envs
        processes = max(processes, math.ceil(envs / player.envs_per_process))
    seed = derive_seed(config.seed, "evaluation")
    config = config.replace(
        num_workers=envs,
        rollout_steps=_ROLLOUT_STEPS,
        seed=seed,
        bootstrap_time_limit=False,
        compile_actor=False,
    )
    played: list[list[Episode]] = [[] for _ in range(envs)]

    def has_its_share(env: int) -> bool:
        if config.eval_frames:
            return envs * spec.frames_per_step * steps[env] >= config.eval_frames
        return len(played[env]) == len(range(env, config.eval_episodes, envs))

    steps, stop = [0] * envs, StopFlag()
    slots = [SharedArrays(player.kind.slot_layout(config, spec, player.policy.hidden_state_size, envs))]
    with Children(config.in_process, config.hang_seconds) as children:
        settings, video = config.section(EnvSettings), record is not None
        pool = WorkerPool(children, settings, spec, range(envs), min(processes, envs), slots, stop, video)
        actor = player.kind.actor(player.policy, slots, player.device, config, range(envs), evaluating=True)
        runner = ParallelEnvironmentRunner(config, spec, pool, actor, slots, player.model, stop)
        runner.refresh_weights()
        runner.reset("episodes")
        for number in itertools.count():
            before = sum(map(len, played))
            for episode in runner.collect(number)[1].episodes:
                if not has_its_share(env := episode["env"]):
                    played[env].append(episode)
                    steps[env] += episode["length"]
            if record:
                record(pool.take_shots())
            on_progress(sum(map(len, played)) - before)
            if len(done := [env for env in range(envs) if has_its_share(env)]) == envs:
                break
            pool.retire(done)
    return [episode for round_ in itertools.zip_longest(*played) for episode in round_ if episode]
