"""Training whose episodes restart along a search's route, or along a user's own episodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rnd.agents.cloning import expert_examples
from rnd.training.collect.runner import ParallelEnvironmentRunner
from rnd.training.learner import Agent, AgentContext, Learner
from rnd.training.networks import PolicyKind
from rnd.training.runs.run import Run
from rnd.training.starts.demonstrations import load_demonstrations
from rnd.training.starts.following import Followed
from rnd.training.starts.searching import SearchTurns, check_turns
from rnd.training.trainer import Lockstep, Turns, run_rnd_trainer
from rnd.util.config.schema import Config
from rnd.util.console import note
from rnd.util.errors import BadInput


def check_restarts(config: Config) -> None:
    if config.restarts and config.recurrent:
        raise BadInput(
            f"{'SearchSteps' if config.search_steps else 'Demonstrations'} restarts episodes in their "
            "middle, with no hidden state, so it does not work with Recurrent. Add --no-recurrent"
        )
    check_turns(config)


def train_with_restarts(kind: PolicyKind, build_agent: Callable[[AgentContext], Agent], run: Run) -> None:
    """With neither SearchSteps nor Demonstrations, it is the plain loop. The agent has a `cloning`."""
    if "search" in (run.saved_state or {}) and not run.config.restarts:
        note(
            "without SearchSteps, this branch has no route. To keep it, give the first run as Demonstrations"
        )
    demonstrated = [load_demonstrations(run)] if run.config.demonstrations else []

    def prepare(run: Run, loop: Lockstep, runner: ParallelEnvironmentRunner) -> Turns | None:
        def teach(followed: Followed) -> None:
            if run.config.waypoints and not followed.waypoints:
                note("no Waypoints were found, so the policy learns from the environment's own rewards")
            if starts := followed.starts(run.config.seed):
                runner.set_starts(starts)
            expert = followed._replace(points=[])
            loop.learner.call(Learner.apply, _clone, expert, run.spec.action_dtype, run.config.frame_stack)

        if demonstrated:
            teach(demonstrated.pop())  # popped, as its frames may be large
        return SearchTurns(run, loop.children, teach, runner.reset) if run.config.search_steps else None

    run_rnd_trainer(kind, build_agent, run, prepare=prepare)


def _clone(agent: Any, expert: Followed, action_dtype: str, stack: int) -> None:
    frames = {name: torch.from_numpy(part) for name, part in expert.frames.items()}
    actions = torch.from_numpy(np.array(expert.actions, action_dtype))
    steps = expert.waypoints and torch.from_numpy(expert.waypoints.steps[:-1])
    agent.cloning.follow(expert_examples(frames, actions, torch.tensor(expert.ages), stack), steps)
