"""DQN and R2D2, as parts for the lockstep loop."""

from environments.contract import EnvSpec
from training.actor import Acting
from training.memory import TORCH_PROCESS_BYTES, count_weights, lockstep_bytes
from training.q_learning.actor import ACTING
from training.q_learning.actor_processes import start_actors
from training.q_learning.learner import DQNLearner, R2D2Learner
from training.replay.geometry import Geometry
from training.trainer import Lockstep
from util.config import Config
from util.errors import BadInput
from util.placement import Placement
from util.shared import layout_bytes

DQN, R2D2 = Lockstep(ACTING, DQNLearner), Lockstep(ACTING, R2D2Learner, start_actors)


def check_replay(config: Config) -> None:
    window = config.frame_stack + config.burn_in_steps + config.sequence_steps + config.return_steps
    # Every step of a rollout may be cut off, and take a second row.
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


def dqn_bytes(acting: Acting, config: Config, spec: EnvSpec, placement: Placement) -> int:
    """An estimate of the host memory, with a full replay."""
    geometry = Geometry.of(config, spec, count_weights(acting, config, spec)[1])
    batches = 2 * layout_bytes(geometry.batch_layout(config.batch_size))
    return lockstep_bytes(acting, config, spec, placement) + geometry.bytes + batches


def r2d2_bytes(acting: Acting, config: Config, spec: EnvSpec, placement: Placement) -> int:
    weights, memory_size = count_weights(acting, config, spec)
    actors = placement.env_processes * (TORCH_PROCESS_BYTES * (not config.in_process) + 4 * 3 * weights)
    own_slots = layout_bytes(acting.layout(config, spec, memory_size, config.num_workers))
    return dqn_bytes(acting, config, spec, placement) + actors + own_slots
