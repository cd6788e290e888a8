"""The Hogwild loop of A3C: workers play and learn side by side, and pause together after each update.

An update here is a round of many gradient steps, which ends when the shared counter reaches its mark. During
the pause, this process merges the workers' statistics, logs, and saves.
"""

from pathlib import Path
from statistics import fmean, median
from typing import Any

from rnd.agents.hogwild import merge_increments, statistics_of
from rnd.agents.train_state import TrainState
from rnd.environments.contract import EnvSpec
from rnd.training.algorithms.a3c.shared_parameters import SharedParameters, shared_layout
from rnd.training.algorithms.a3c.worker import HogwildWorker, build_agent
from rnd.training.algorithms.actor_critic import A2C_POLICY
from rnd.training.algorithms.runner_group import RunnerGroup
from rnd.training.collect.buffers import SharedModel
from rnd.training.collect.log import EpisodeLog
from rnd.training.evaluation.background import BackgroundEvaluation
from rnd.training.extensions import encoder_class
from rnd.training.ram import TORCH_PROCESS_BYTES, count_weights
from rnd.training.runs.algorithm import Algorithm
from rnd.training.runs.init_from import lacks_statistics
from rnd.training.runs.run import Run
from rnd.training.trainer import resume, warm_up
from rnd.util.checkpoints import copy_to_host
from rnd.util.child import Children
from rnd.util.config.schema import Config
from rnd.util.console import say
from rnd.util.devices import Device
from rnd.util.errors import BadInput
from rnd.util.placement import Placement
from rnd.util.shared import layout_bytes

Workers = RunnerGroup[HogwildWorker]


def run_hogwild(run: Run) -> None:
    """Train until the budget is spent, or until a stop request, which ends any update but the last early."""
    config, spec = run.config, run.spec
    # This process's copy of the networks follows the workers at each pause.
    merged = build_agent(
        A2C_POLICY, config, spec, Device("cpu", config, 1, spec.has_image), lambda: None
    ).state
    shared, model = SharedParameters(config, merged), SharedModel.of(merged.policy)
    with Children(config.in_process, config.hang_seconds) as children:
        workers = _start(run, children, shared, model)
        if saved := run.take_saved_state():
            merged.load_state_dict(saved["learner"])
            resume(workers, saved["runner"], run.progress.update)
            private = saved.get("bonuses", [])
        else:
            if lacks_statistics(config, weights := run.take_initial_weights(A2C_POLICY)):
                warm_up(config, spec, workers, lambda *_: None)
            merge_increments(merged.modules, workers.call(HogwildWorker.take_statistics))
            merged.init_from(weights)
            workers.reset("episodes")
            private = [] if "bonus" in weights else workers.call(HogwildWorker.private_state)
        workers.call(HogwildWorker.load_networks, merged.state_dict(), private)
        shared.start_from(merged, run.progress.agent_steps, saved and saved["shared_parameters"])
        del saved
        evaluation = BackgroundEvaluation(run, A2C_POLICY, children, model)

        def state(_: Path | None) -> dict[str, Any]:
            learner, bonuses = copy_to_host(merged.state_dict()), workers.call(HogwildWorker.private_state)
            learner.get("bonus", {}).update(bonuses[0])  # evaluation uses the first worker's
            return {
                "learner": learner,
                "shared_parameters": shared.state_dict(),
                "runner": workers.state_dict(),
                "bonuses": bonuses,
            }

        with run.stop.deferring():
            with run.training():
                run.save(state)  # so that no later start has to warm up again
                while run.progress.update < run.last_update and _update(run, workers, shared, merged):
                    model.publish(merged.policy)
                    evaluation.after_update(state)
                    if run.save_is_due():
                        run.save(state)
                run.save(state)
            evaluation.finish()


def _update(run: Run, workers: Workers, shared: SharedParameters, merged: TrainState) -> bool:
    """False when a stop request left no time for a single rollout."""
    if run.stop.signal_number:
        return False
    update, before = run.progress.update + 1, run.progress.agent_steps
    # The last rollouts of the update before may have run past its mark, and even past this one's.
    steps, schedule = range(before, max(before + 1, run.steps_after(update))), run.schedule(update)
    reports = workers.call(
        HogwildWorker.work, update, steps, schedule, statistics_of(merged.modules), update == run.last_update
    )
    if not (rollouts := [metrics for own, _ in reports for metrics in own]):
        return False
    merge_increments(merged.modules, workers.call(HogwildWorker.take_statistics))
    shared.write_weights(merged)
    metrics = {
        name: _summarize(name, [rollout[name] for rollout in rollouts if name in rollout], len(reports))
        for name in rollouts[0]
    }
    log = EpisodeLog.join([log for _, log in reports])
    run.record(shared.agent_steps - before, metrics | schedule.metrics(), log)
    return True


def _summarize(name: str, values: list[float], workers: int) -> float:
    if name.startswith("time/"):
        return sum(values) / workers
    if name == "bonus/max":
        return max(values)
    return median(values) if name.startswith("value/") else fmean(values)  # a short rollout's has no bound


def _start(run: Run, children: Children, shared: SharedParameters, model: SharedModel) -> Workers:
    common = (A2C_POLICY, run.config, run.spec, run.placement, shared, model, run.stop)
    started = [children.start(f"worker {n}", HogwildWorker, n, *common) for n in run.placement.envs]
    workers = RunnerGroup(started, run.config, run.stop, model)
    workers.replies()
    devices = workers.call(HogwildWorker.describe_devices)
    learners, actors = (
        ", ".join(sorted({names[role] for names in devices})) for role in ("learner", "actor")
    )
    say(f"Devices:     {len(devices)} workers, which learn on {learners} and act on {actors}")
    return workers


def hogwild_bytes(config: Config, spec: EnvSpec, placement: Placement) -> int:
    """An estimate of the RAM of the main process, the workers and the evaluator."""
    weights, hidden_state_size = count_weights(A2C_POLICY, config, spec)
    slot = layout_bytes(A2C_POLICY.slot_layout(config, spec, hidden_state_size, 1))
    # The copy that learns, those that act, and the gradients twice; and the activations of one rollout.
    worker = 4 * 6 * weights + 20 * config.frame_stack * slot
    processes = 1 + bool(config.eval_every_steps) + config.num_workers * (not config.in_process)
    shared = layout_bytes(shared_layout(config, weights, weights))
    return processes * TORCH_PROCESS_BYTES + config.num_workers * worker + 4 * shared


def _check(config: Config) -> None:
    if encoder_class(config).remembers_frames:
        raise BadInput(
            f"Encoder {config.encoder} does not work under A3C, whose workers would keep different frames"
        )


A3C = Algorithm(run_hogwild, A2C_POLICY, hogwild_bytes, _check, on_xla=(), process_per_env=True)
