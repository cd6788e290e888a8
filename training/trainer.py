"""The lockstep loop: the runner collects a rollout, the learner learns from it, the weights go back.

A boundary is the moment after an update. It consists of the learner's state and of the runner's state at
the start of the next rollout that the learner has not seen. Checkpoints hold boundaries and nothing else.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from training.actor import Acting, Actor, RemoteActor
from training.buffers import SharedModel
from training.env_runner import Collected, Collector, ParallelEnvironmentRunner, join_states, warm_up
from training.evaluation.background import BackgroundEvaluation
from training.learner import Learner
from training.pool import WorkerPool
from training.runs.run import Run
from util.child import Child, Children
from util.console import say
from util.devices import Device
from util.errors import Stopped
from util.shared import SharedArrays


def start_runner(
    run: Run,
    children: Children,
    acting: Acting,
    slots: list[SharedArrays],
    model: SharedModel,
    learner: Child,
) -> tuple[Collector, str]:
    """The runner in this process, with a pool of workers. Returns it, and the name of its actor's device."""
    config, spec, placement = run.config, run.spec, run.placement
    pool = WorkerPool(children, config, placement.envs, placement.env_processes, slots, run.stop)
    actor: Actor = RemoteActor(learner)
    device = Device("cpu" if placement.actor == "xla" else placement.actor, config, placement.actor_threads)
    if placement.actor != "xla":
        actor = acting.actor(acting.build_policy(config, spec), slots, device, config, placement.envs)
    pool.await_replies()
    return ParallelEnvironmentRunner(config, spec, pool, actor, slots, model, run.stop), device.description


class Lockstep(NamedTuple):
    """An algorithm, as this loop knows it."""

    acting: Acting
    learner: type[Learner]
    start_runner: Callable[..., tuple[Collector, str]] = start_runner


def run_rnd_trainer(run: Run, parts: Lockstep) -> None:
    """Train until the budget is spent, or until a stop request, which raises Stopped after a save."""
    with Children(run.config.in_process, run.config.hang_seconds) as children:
        runner, learner, model = _start(run, parts, children)
        if state := run.take_saved_state():
            learner.call("load_state_dict", state.pop("learner"), run.bulk_file)
            runner.load_state_dict(state.pop("runner"), run.progress.update)
        else:
            warm_up(run.config, run.spec, runner, lambda slot, steps: learner.call("warm_up", slot, steps))
            runner.refresh_weights()
            runner.reset("episodes")
        boundary = runner.state_dict()
        evaluation = BackgroundEvaluation(run, children, parts.acting, model)
        with run.stop.deferring():
            with run.training():
                _loop(run, runner, learner, evaluation, boundary)
            evaluation.finish()


def _loop(
    run: Run,
    runner: Collector,
    learner: Child,
    evaluation: BackgroundEvaluation,
    boundary: dict[str, Any],
) -> None:
    lag = run.config.policy_lag

    def state(bulk: Path | None) -> dict[str, Any]:
        runners = run.ranks.gather(boundary)
        return (
            {"learner": learner.call("state_dict", bulk), "runner": join_states(runners)} if runners else {}
        )

    run.save(state)  # so that no later start has to warm up again
    ahead: Collected | None = None
    with suppress(Stopped):
        for update in range(run.progress.update + 1, run.last_update + 1):
            with run.ranks.together():
                run.stop.check()
                rollout, ahead = ahead or runner.collect(update), None
                if lag:
                    runner.refresh_weights()  # the last moment before the learner writes newer ones
                next_boundary = runner.state_dict()

            learner.request("update", rollout.slot, update, run.schedule(update))
            if lag and update < run.last_update:
                with suppress(Stopped):  # the learner's reply is due either way
                    ahead = runner.collect(update + 1)
            waiting_since = time.perf_counter()
            metrics = learner.reply()
            seconds = rollout.seconds | {"waiting": time.perf_counter() - waiting_since}
            if not lag:
                runner.refresh_weights()

            boundary = next_boundary
            metrics |= {f"time/{phase}_seconds": value for phase, value in seconds.items()}
            run.record(run.config.steps_per_update, metrics, rollout.played)
            evaluation.after_update(state)
            if run.save_is_due():
                run.save(state)
    run.save(state)


def _start(run: Run, parts: Lockstep, children: Children) -> tuple[Collector, Child, SharedModel]:
    config, spec, placement, acting = run.config, run.spec, run.placement, parts.acting
    policy = acting.build_policy(config, spec)
    model, layout = (
        SharedModel.of(policy),
        acting.layout(config, spec, policy.memory_size, len(placement.envs)),
    )
    slots = [SharedArrays(layout) for _ in range(1 + config.policy_lag)]
    learner = children.start(
        "learner", parts.learner, acting, config, spec, placement, slots, model, run.stop
    )
    runner, actor_device = parts.start_runner(run, children, acting, slots, model, learner)
    learner.reply()
    names = {"actor": actor_device} | learner.call("describe_devices")
    say(f"Devices:     learner on {names['learner']}, actor on {names['actor']}")
    return runner, learner, model
