"""Evaluation beside a training run. The evaluator process owns a frozen copy of the policy, and a worker."""

import os
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rnd.environments.contract import EnvSpec
from rnd.training.collect.buffers import SharedModel
from rnd.training.evaluation.play import Player, play
from rnd.training.evaluation.summary import summarize
from rnd.training.networks import PolicyKind, build_policy
from rnd.training.runs.run import GetState, Run
from rnd.util.checkpoints import Checkpoint
from rnd.util.child import Child, Children, Heartbeat
from rnd.util.config.schema import Config
from rnd.util.console import say, warn
from rnd.util.devices import Device
from rnd.util.errors import BadInput, RunFailed, Stopped


class Evaluator:
    def __init__(
        self,
        heartbeat: Heartbeat,
        config: Config,
        spec: EnvSpec,
        kind: PolicyKind,
        model: SharedModel,
        envs_per_process: int,
    ) -> None:
        if not config.in_process:
            os.nice(10)  # the training has the first claim on the cores
        threads = torch.get_num_threads() if config.in_process else 1
        self._heartbeat, self._config, self._spec = heartbeat, config, spec
        policy = build_policy(kind, config, spec)
        device = Device("cpu", config, threads, spec.has_image)
        self._player = Player(kind, policy, model, device, 1, envs_per_process)

    def evaluate(self) -> dict[str, Any]:
        episodes = play(self._config, self._spec, self._player, lambda _: self._heartbeat())
        return {"greedy": self._config.eval_greedy, **summarize(episodes, self._config.env_name)}

    def close(self) -> None:
        """Its worker lives for one evaluation."""


class _Copy(NamedTuple):
    checkpoint: Checkpoint  # written if it plays best
    weights: Tensor

    @property
    def agent_steps(self) -> int:
        return self.checkpoint["progress"]["agent_steps"]


class BackgroundEvaluation:
    """The main process's end. It waits for the evaluator only in `finish`, and survives its failure."""

    def __init__(self, run: Run, kind: PolicyKind, children: Children, model: SharedModel) -> None:
        self._run, self._kind, self._children, self._model = run, kind, children, model
        self._config = run.config.replace(use_bf16=False)
        self._child: Child[Evaluator] | None = None
        self._frozen: SharedModel | None = None
        self._reply_is_due = False
        self._playing: _Copy | None = None
        self._waiting: _Copy | None = None
        self._steps_seen = run.progress.agent_steps
        if run.config.eval_every_steps and run.ranks.leads:
            with suppress(OSError):  # the first copy tries again, and warns
                self._send()  # it takes seconds to start

    def after_update(self, state: GetState) -> None:
        """Freeze the run if the update passed a multiple of EvalEverySteps. The learner must be idle."""
        every, before, now = self._config.eval_every_steps, self._steps_seen, self._run.progress.agent_steps
        self._steps_seen = now
        self._advance(wait=False)
        if every and now // every > before // every and (frozen := self._run.freeze(state)):
            if self._waiting:
                warn(
                    f"evaluation is falling behind, and skips step {self._waiting.agent_steps:,}. "
                    "Raise EvalEverySteps, or lower EvalEpisodes or EvalFrames"
                )
            self._waiting = _Copy(frozen, self._model.weights.clone())
            self._advance(wait=False)

    def finish(self) -> None:
        """Wait for the copies that are left, unless the run is being stopped."""
        if (self._playing or self._waiting) and not self._run.stop.signal_number:
            say("Waiting for the last evaluation. The run is saved.")
            with suppress(Stopped):
                self._advance(wait=True)
        if left := [f"{copy.agent_steps:,}" for copy in (self._playing, self._waiting) if copy]:
            warn(f"stopped before the evaluation of step {' and '.join(left)}; `rnd eval` plays a checkpoint")
            if self._run.progress.update >= self._run.last_update:
                raise Stopped

    def _advance(self, wait: bool) -> None:
        try:
            while self._reply_is_due or self._waiting:
                if not self._reply_is_due:
                    self._send()
                assert self._child is not None
                if not (wait or self._child.has_replied()):
                    return
                summary, self._reply_is_due = self._child.reply(unless=self._run.stop), False
                if self._playing:
                    self._run.record_evaluation(self._playing.checkpoint, summary)
                    self._playing = None
        except (BadInput, RunFailed, OSError) as error:
            warn(f"an evaluation failed, and the training goes on: {error}")
            if self._child is not None:
                self._children.dismiss(self._child)
            self._child, self._reply_is_due, self._playing, self._waiting = None, False, None, None

    def _send(self) -> None:
        """Start the evaluator, or else have it play the copy that is waiting."""
        if self._child is None or self._frozen is None:
            self._frozen = SharedModel(len(self._model.weights))
            arguments = (self._config, self._run.spec, self._kind, self._frozen)
            envs_per_process = self._run.placement.envs_per_process
            self._child = self._children.start("evaluator", Evaluator, *arguments, envs_per_process)
        elif self._waiting:
            self._playing, self._waiting = self._waiting, None
            self._frozen.weights.copy_(self._playing.weights)
            self._child.request(Evaluator.evaluate)
        self._reply_is_due = True
