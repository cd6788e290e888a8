"""DQN and R2D2 on the lockstep loop."""

from dataclasses import replace
from functools import partial

from rnd.environments.contract import EnvSpec
from rnd.training.algorithms.q_learning import actor
from rnd.training.algorithms.q_learning.actor_processes import start_actors
from rnd.training.algorithms.q_learning.agent import ReplayAgent
from rnd.training.algorithms.replay.geometry import Geometry
from rnd.training.networks import PolicyKind
from rnd.training.ram import TORCH_PROCESS_BYTES, count_weights, lockstep_bytes
from rnd.training.runs.algorithm import Algorithm
from rnd.training.search.loop import search_bytes
from rnd.training.starts.demonstrations import check_demonstrations
from rnd.training.starts.teaching import check_restarts, train_with_restarts
from rnd.training.trainer import run_rnd_trainer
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
    check_restarts(config)


def dqn_bytes(config: Config, spec: EnvSpec, placement: Placement) -> int:
    """An estimate of the RAM, with a full replay buffer."""
    geometry = Geometry.of(config, spec, count_weights(_POLICY, config, spec)[1], stores_intrinsic=True)
    batches = 2 * layout_bytes(geometry.batch_layout(config.batch_size))
    search = search_bytes(config, spec) * bool(config.search_steps)
    return lockstep_bytes(_POLICY, config, spec, placement) + geometry.bytes + batches + search


def r2d2_bytes(config: Config, spec: EnvSpec, placement: Placement) -> int:
    weights, hidden_state_size = count_weights(_POLICY, config, spec)
    actors = placement.env_processes * (TORCH_PROCESS_BYTES * (not config.in_process) + 4 * 3 * weights)
    own_slots = layout_bytes(_POLICY.slot_layout(config, spec, hidden_state_size, config.num_workers))
    return dqn_bytes(config, spec, placement) + actors + own_slots


def _window_samples(config: Config) -> int:
    return config.batch_size * (config.burn_in_steps + config.sequence_steps + config.return_steps)


_POLICY = PolicyKind(actor.build_network, actor.QActor, actor.layout, _window_samples)
DQN = Algorithm(
    train=partial(train_with_restarts, _POLICY, ReplayAgent),
    policy=_POLICY,
    ram_estimate=dqn_bytes,
    check=check_replay,
    check_start=check_demonstrations,
    replays=True,
)
R2D2 = replace(
    DQN,
    train=partial(
        run_rnd_trainer, _POLICY, partial(ReplayAgent, replay_apart=True), start_runner=start_actors
    ),
    ram_estimate=r2d2_bytes,
    on_xla=("learner",),
    many_actors=True,
)
