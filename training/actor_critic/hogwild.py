"""The Hogwild loop of A3C: workers play and learn side by side, and pause together after each update.

An update here is a round of many gradient steps, which ends when the shared counter reaches its mark. During
the pause, this process merges the workers' statistics, logs, and saves.
"""

from pathlib import Path
from statistics import fmean, median
from typing import Any

from environments.contract import EnvSpec
from rnd.agents.core import Core
from rnd.agents.hogwild import merge_increments, statistics_of
from rnd.peers import Peers
from rnd.weights import flatten
from training.actor import Acting
from training.actor_critic.actor import ACTING
from training.actor_critic.commons import Commons, commons_layout
from training.actor_critic.worker import HogwildWorker
from training.buffers import SharedModel
from training.env_runner import warm_up
from training.evaluation.background import BackgroundEvaluation
from training.memory import TORCH_PROCESS_BYTES, count_weights
from training.networks import build_core, build_engine
from training.remote_runners import Runners
from training.runs.run import Played, Run
from util.checkpoints import copy_to_host
from util.child import Children
from util.config import Config
from util.console import say
from util.devices import Device
from util.placement import Placement
from util.shared import layout_bytes


def run_hogwild(run: Run) -> None:
    """Train until the budget is spent, or until a stop request, which ends any update but the last early."""
    config, spec = run.config, run.spec
    engine = build_engine(config, spec, Device("cpu", config, threads=1), lambda: None, Peers())
    core = build_core(ACTING, config, spec, engine)  # follows the workers at each pause
    commons, model = Commons(config, core), SharedModel.of(core.policy)
    with Children(config.in_process, config.hang_seconds) as children:
        workers = _start(run, children, commons, model)
        if saved := run.take_saved_state():
            core.load_state_dict(saved["learner"])
            workers.load_state_dict(saved["runner"], run.progress.update)
        else:
            warm_up(config, spec, workers, lambda *_: None)
            merge_increments(core.modules, workers.call("statistics.take_increments"))
            workers.reset("episodes")
        if core.bonus is not None:
            workers.call("load_frozen_weights", flatten(core.frozen_parameters))
        commons.start_from(core, run.progress.agent_steps, saved and saved["commons"])
        del saved
        evaluation = BackgroundEvaluation(run, children, ACTING, model)

        def state(_: Path | None) -> dict[str, Any]:
            learner = copy_to_host(core.state_dict())
            return {"learner": learner, "commons": commons.state_dict(), "runner": workers.state_dict()}

        with run.stop.deferring():
            with run.training():
                run.save(state)  # so that no later start has to warm up again
                while run.progress.update < run.last_update and _update(run, workers, commons, core):
                    model.publish(core.policy)
                    evaluation.after_update(state)
                    if run.save_is_due():
                        run.save(state)
                run.save(state)
            evaluation.finish()


def _update(run: Run, workers: Runners, commons: Commons, core: Core) -> bool:
    """False when a stop request left no time for a single rollout."""
    if run.stop.signal_number:
        return False
    update, before = run.progress.update + 1, run.progress.agent_steps
    # The last rollouts of the update before may have run past its mark, and even past this one's.
    steps, schedule = range(before, max(before + 1, run.steps_after(update))), run.schedule(update)
    reports = workers.call(
        "work", update, steps, schedule, statistics_of(core.modules), update == run.last_update
    )
    if not (rollouts := [metrics for report in reports for metrics in report["metrics"]]):
        return False
    merge_increments(core.modules, workers.call("statistics.take_increments"))
    commons.write_weights(core)
    metrics = {
        name: _summarise(name, [each[name] for each in rollouts], len(reports)) for name in rollouts[0]
    }
    played = Played.join([Played.from_builtins(report["played"]) for report in reports])
    run.record(commons.agent_steps - before, metrics | schedule.metrics(), played)
    return True


def _summarise(name: str, values: list[float], workers: int) -> float:
    if name.startswith("time/"):
        return sum(values) / workers
    return median(values) if name.startswith("value/") else fmean(values)  # a short rollout's has no bound


def _start(run: Run, children: Children, commons: Commons, model: SharedModel) -> Runners:
    shared = (run.config, run.spec, run.placement, commons, model, run.stop)
    started = [children.start(f"worker {n}", HogwildWorker, n, *shared) for n in run.placement.envs]
    workers = Runners(started, run.stop)
    workers.await_replies()
    devices = workers.call("describe_devices")
    learners, actors = (", ".join(sorted({each[role] for each in devices})) for role in ("learner", "actor"))
    say(f"Devices:     {len(devices)} workers, which learn on {learners} and act on {actors}")
    return workers


def hogwild_bytes(acting: Acting, config: Config, spec: EnvSpec, placement: Placement) -> int:
    """An estimate of the host memory of the main process, the workers and the evaluator."""
    weights, memory_size = count_weights(acting, config, spec)
    slot = layout_bytes(acting.layout(config, spec, memory_size, 1))
    # The copy that learns, those that act, and the gradients twice; and the activations of one rollout.
    worker = 4 * 6 * weights + 20 * config.frame_stack * slot
    processes = 1 + bool(config.eval_every_steps) + config.num_workers * (not config.in_process)
    commons = layout_bytes(commons_layout(config, weights, weights))
    return processes * TORCH_PROCESS_BYTES + config.num_workers * worker + 4 * commons
