"""DQN and R2D2 on the lockstep loop."""

from dataclasses import replace
from functools import partial

from rnd.environments.contract import EnvSpec
from rnd.training.algorithm import Algorithm
from rnd.training.algorithms.q_learning import actor
from rnd.training.algorithms.q_learning.actor_processes import start_actors
from rnd.training.algorithms.q_learning.agent import ReplayAgent
from rnd.training.algorithms.replay.geometry import Geometry
from rnd.training.ram import TORCH_PROCESS_BYTES, count_weights, lockstep_bytes
from rnd.training.trainer import run_rnd_trainer, start_runner
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput
from rnd.util.placement import Placement
from rnd.util.shared import layout_bytes


def check_replay(config: Config) -> None:
    window = config.frame_stack + config.burn_in_steps + config.sequence_steps + config.return_steps
    # Every step of a rollout may be truncated, and take a second row.
    least = config.num_workers * (2 * config.rollout_steps + window + config.sequence_period)
    if config.replay_size < least:
        raise BadInput(
            f"ReplaySize {config.replay_size:,} is too small for rollouts and sequences of these sizes: it "
            f"must be at least {least:,}"
        )
    if config.replay_start_steps > config.replay_size:
        raise BadInput(
            f"ReplayStartSteps {config.replay_start_steps:,} is more than the ReplaySize of "
            f"{config.replay_size:,}, so learning would never start"
        )
    if config.sequence_period > config.sequence_steps:
        raise BadInput(
            f"SequencePeriod {config.sequence_period} is more than the SequenceSteps of "
            f"{config.sequence_steps}, so some steps would never be learned from"
        )
    if config.non_greedy_share and config.exploration == "epsilon":
        raise BadInput("NonGreedyShare adapts the weight of sigma, so it needs Exploration td or variance")


def dqn_bytes(algorithm: Algorithm, config: Config, spec: EnvSpec, placement: Placement) -> int:
    """An estimate of the RAM, with a full replay buffer."""
    geometry = Geometry.of(config, spec, count_weights(algorithm, config, spec)[1], stores_intrinsic=True)
    batches = 2 * layout_bytes(geometry.batch_layout(config.batch_size))
    return lockstep_bytes(algorithm, config, spec, placement) + geometry.bytes + batches


def r2d2_bytes(algorithm: Algorithm, config: Config, spec: EnvSpec, placement: Placement) -> int:
    weights, hidden_state_size = count_weights(algorithm, config, spec)
    actors = placement.env_processes * (TORCH_PROCESS_BYTES * (not config.in_process) + 4 * 3 * weights)
    own_slots = layout_bytes(algorithm.slot_layout(config, spec, hidden_state_size, config.num_workers))
    return dqn_bytes(algorithm, config, spec, placement) + actors + own_slots


def _window_samples(config: Config) -> int:
    return config.batch_size * (config.burn_in_steps + config.sequence_steps + config.return_steps)


DQN = Algorithm(
    build_network=actor.build_network,
    actor=actor.QActor,
    slot_layout=actor.layout,
    train=run_rnd_trainer,
    samples_per_step=_window_samples,
    build_agent=ReplayAgent,
    start_runner=start_runner,
    ram_estimate=dqn_bytes,
    check=check_replay,
    replays=True,
)
R2D2 = replace(
    DQN,
    build_agent=partial(ReplayAgent, replay_apart=True),
    start_runner=start_actors,
    ram_estimate=r2d2_bytes,
    on_xla=("learner",),
    many_actors=True,
)
