"""The lockstep loop: the runner collects a rollout, the learner learns from it, the weights go back.

A boundary is the moment after an update. It consists of the learner's state and of the runner's state at
the start of the next rollout that the learner has not seen. Checkpoints hold boundaries and nothing else.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from rnd.environments.backends.pool import WorkerPool
from rnd.environments.contract import EnvSettings, EnvSpec
from rnd.training.collect.actor import Actor
from rnd.training.collect.buffers import SharedModel
from rnd.training.collect.log import EpisodeLog
from rnd.training.collect.runner import ParallelEnvironmentRunner, Runner, join_states
from rnd.training.evaluation.background import BackgroundEvaluation
from rnd.training.extensions import encoder_class
from rnd.training.heat_map import positions_of
from rnd.training.learner import Agent, AgentContext, Learner, RemoteActor
from rnd.training.networks import PolicyKind, build_policy
from rnd.training.runs.display import Display
from rnd.training.runs.init_from import lacks_statistics
from rnd.training.runs.run import Run
from rnd.util import standby
from rnd.util.child import Child, Children
from rnd.util.config.schema import Config
from rnd.util.console import is_quiet, note, say, warn
from rnd.util.devices import Device
from rnd.util.errors import Stopped
from rnd.util.shared import SharedArrays


class Lockstep(NamedTuple):
    """What the loop has set up when an algorithm starts its runner."""

    kind: PolicyKind
    children: Children
    slots: list[SharedArrays]
    model: SharedModel
    learner: Child[Learner]


class Turns(Protocol):
    """Other work that takes some of a run's updates. It may give the runner new episodes."""

    updates: int  # it takes most of the first so many, so the learner's schedules wait for them

    def play(self, update: int) -> dict[str, float] | None:
        """That update's metrics, or None if it is the learner's. It changes nothing if it raises Stopped."""

    def summary(self) -> tuple[dict[str, float], str]:
        """Metrics for every update, and words for the progress bar."""

    def state_dict(self) -> dict[str, Any]:
        """More entries for the checkpoint's `state`."""


def start_runner(run: Run, loop: Lockstep) -> tuple[Runner, str]:
    """The runner in this process, with a pool of workers. Returns it, and the name of its actor's device."""
    kind, config, spec, placement = loop.kind, run.config, run.spec, run.placement
    settings, processes = config.section(EnvSettings), placement.env_processes
    pool = WorkerPool(loop.children, settings, spec, placement.envs, processes, loop.slots, run.stop)
    actor: Actor = RemoteActor(loop.learner)
    here = "cpu" if placement.actor == "xla" else placement.actor
    device = Device(here, config, placement.actor_threads, spec.has_image)
    if placement.actor != "xla":
        actor = kind.actor(build_policy(kind, config, spec), loop.slots, device, config, placement.envs)
    runner = ParallelEnvironmentRunner(config, spec, pool, actor, loop.slots, loop.model, run.stop)
    return runner, device.description


def run_rnd_trainer(
    kind: PolicyKind,
    build_agent: Callable[[AgentContext], Agent],
    run: Run,
    start_runner: Callable[[Run, Lockstep], tuple[Runner, str]] = start_runner,
    prepare: Callable[[Run, Lockstep, Any], Turns | None] = lambda *_: None,
) -> None:
    """Train until the budget is spent, or until a stop request, which raises Stopped after a save.

    `prepare` is given the runner once the learner is ready, before any episode begins or resumes.
    """
    config, spec, placement = run.config, run.spec, run.placement
    policy = build_policy(kind, config, spec)
    layout = kind.slot_layout(config, spec, policy.hidden_state_size, len(placement.envs))
    slots, model = [SharedArrays(layout) for _ in range(1 + config.policy_lag)], SharedModel.of(policy)
    del policy
    with Children(config.in_process, config.hang_seconds) as children:
        learner = standby.start(
            children, "learner", Learner, kind, config, spec, placement, slots, model, run.stop, build_agent
        )
        runner, actor_device = start_runner(run, loop := Lockstep(kind, children, slots, model, learner))
        learner.reply()
        names = {"actor": actor_device} | learner.call(Learner.describe_devices)
        say(f"Devices:     learner on {names['learner']}, actor on {names['actor']}")
        turns = prepare(run, loop, runner)
        if state := run.take_saved_state():
            learner.call(Learner.load_state_dict, state.pop("learner"), run.replay_file)
            resume(runner, state.pop("runner"), run.progress.update)
            del state
        else:
            if lacks_statistics(config, weights := run.take_initial_weights(kind)):
                warm_up(config, spec, runner, lambda *filled: learner.call(Learner.warm_up, *filled))
            learner.call(Learner.init_from, weights)
            del weights
            runner.refresh_weights()
            runner.reset("episodes")
        boundary = runner.state_dict()
        evaluation = BackgroundEvaluation(run, kind, children, model)
        with run.stop.deferring():
            with run.training():
                _loop(run, runner, loop, evaluation, boundary, turns)
            evaluation.finish()


def _loop(
    run: Run,
    runner: Runner,
    loop: Lockstep,
    evaluation: BackgroundEvaluation,
    boundary: dict[str, Any],
    turns: Turns | None,
) -> None:
    lag, learner = run.config.policy_lag, loop.learner

    def state(replay_file: Path | None) -> dict[str, Any]:
        if not (runners := run.ranks.gather(boundary)):
            return {}
        own = {"learner": learner.call(Learner.state_dict, replay_file), "runner": join_states(runners)}
        return own | (turns.state_dict() if turns else {})

    def record(metrics: dict[str, float], log: EpisodeLog) -> None:
        more, words = turns.summary() if turns else ({}, "")
        run.record(run.config.steps_per_update, metrics | more, log, remark=words)
        evaluation.after_update(state)
        if run.save_is_due():
            run.save(state)

    run.save(state)  # so that no later start has to warm up again
    ahead: tuple[int, EpisodeLog] | None = None
    with suppress(Stopped):
        for update in range(run.progress.update + 1, run.last_update + 1):
            if turns and (metrics := turns.play(update)) is not None:
                boundary = runner.state_dict()
                record(metrics, EpisodeLog([], [], {}))
                continue
            with run.ranks.together():
                run.stop.check()
                (slot, log), ahead = ahead or runner.collect(update), None
                if lag:
                    runner.refresh_weights()  # the last moment before the learner writes newer ones

            learner.request(Learner.update, slot, update, run.schedule(update, turns.updates if turns else 0))
            next_boundary = runner.state_dict()  # while the learner works. A stop may need it at any time
            if lag and update < run.last_update:
                with suppress(Stopped):  # the learner's reply is due either way
                    ahead = runner.collect(update + 1)
            waiting_since = time.perf_counter()
            metrics = learner.reply()
            seconds = log.seconds | {"waiting": time.perf_counter() - waiting_since}
            if not lag:
                runner.refresh_weights()

            boundary = next_boundary
            metrics |= {f"time/{phase}_seconds": value for phase, value in seconds.items()}
            if run.spec.position_keys:
                log = log._replace(positions=positions_of(loop.slots[slot]))
            record(metrics, log)
    run.save(state)


def resume(runner: Runner, state: dict[str, Any], update: int) -> None:
    if cause := runner.load_state_dict(state, update):
        tell = warn if is_quiet() else note  # it may concern this rank alone
        tell(f"{cause}, so episodes in progress restart and this resume is not exact")


def warm_up(config: Config, spec: EnvSpec, runner: Runner, learn: Callable[[int, int], object]) -> None:
    """Show the normalizers some random play, if there are any. `learn` takes a slot and its filled steps."""
    learns_images = config.normalize_images or encoder_class(config).remembers_frames
    has_normalizers = config.bonus != "none" or learns_images or "vector" in spec.shapes
    if not config.num_init_steps or not has_normalizers:
        return
    runner.reset("warm-up")
    with Display("warm-up", 0, config.num_init_steps * config.num_workers) as display:
        for number, done in enumerate(range(0, config.num_init_steps, config.rollout_steps)):
            steps = min(config.rollout_steps, config.num_init_steps - done)
            learn(runner.play_randomly(steps, number, display.advance), steps)
