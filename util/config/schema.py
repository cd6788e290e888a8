"""The one schema of all settings, for YAML files, flags and Python.

The defaults lie under every preset. They must never change, and a new setting's default must be the
behavior before it: a run's default folder is named by how its settings differ from them.
"""

import math
from pathlib import Path
from typing import Any

from rnd.util.config.learning import EVERY, LEARNERS, LOCKSTEP, Q_LEARNERS, LearningSettings, key
from rnd.util.config.options import InfoKeys
from rnd.util.config.values import (
    AutoInt,
    Bool,
    Device,
    Float,
    Int,
    OptionalInt,
    OptionalPath,
)

BUDGET, DEVICES, PROCESSES, SAVING, EVALUATION = "budget", "devices", "processes", "saving", "evaluation"


class Config(LearningSettings):
    """What is added here may change when a run resumes."""

    num_epochs: OptionalInt = key(
        BUDGET, 30_000, "The whole run's budget in updates.", EVERY, ge=1, le=10**9 - 1
    )
    total_steps: OptionalInt = key(
        BUDGET,
        None,
        "The budget in agent steps instead, rounded up to whole updates.",
        EVERY,
        ge=1,
        le=10**15,
    )

    optim_device: Device = key(DEVICES, "auto", "Where the learner trains: auto, cpu, cuda[:n] or xla.")
    run_device: Device = key(DEVICES, "auto", "Where actions are chosen: auto, cpu, cuda[:n] or xla.")
    use_tpu: Bool = key(DEVICES, False, "Make auto mean XLA.")
    use_bf16: Bool = key(DEVICES, False, "Run the policy's convolutions and first dense layer in bfloat16.")
    compile_actor: Bool = key(
        DEVICES, False, "Act through torch.compile, with CUDA graphs on a GPU. XLA compiles in any case."
    )
    shard_learner: Bool = key(DEVICES, True, "XLA: shard each minibatch over all the chips, by SPMD.")

    deterministic: Bool = key(PROCESSES, False, "Use deterministic GPU kernels. The CPU's always are.")
    env_processes: AutoInt = key(
        PROCESSES,
        None,
        "Processes that share the environments; auto is one per core, two per core where an accelerator "
        "acts, and one for a batch.",
        f"{LOCKSTEP} search",
        ge=1,
        le=1024,
    )
    threads: AutoInt = key(
        PROCESSES, None, "Threads of torch's CPU work; auto fits the cores.", EVERY, ge=1, le=1024
    )
    hang_seconds: Float = key(
        PROCESSES,
        600.0,
        "Silence after which a child process counts as hung, and the run resumes.",
        EVERY,
        ge=1,
        le=10**6,
    )
    in_process: Bool = key(PROCESSES, False, "Run without child processes, for a debugger.", EVERY)

    run_dir: OptionalPath = key(
        SAVING, None, "The run folder; by default runs/<env>-<algorithm>-<bonus>-seed<n>-<hash>.", EVERY
    )
    state_dict: OptionalPath = key(SAVING, None, "A checkpoint file or a run folder to resume from.", EVERY)
    save_path: OptionalPath = key(
        SAVING, None, "A file that always holds a copy of the newest checkpoint.", EVERY
    )
    checkpoint_seconds: Float = key(
        SAVING, 300.0, "Time between checkpoints; 0 saves every update.", EVERY, ge=0
    )
    save_replay: Bool = key(
        SAVING,
        False,
        "Save the replay buffer beside the newest checkpoint, so that a resume need not refill it.",
        Q_LEARNERS,
    )
    keep_checkpoints: Int = key(
        SAVING, 3, "How many of the newest checkpoints to keep.", EVERY, ge=2, le=10**6
    )

    position_keys: InfoKeys = key(
        EVALUATION, [], "One or two keys of info, such as '[x, y]', for coverage/positions and a heat map."
    )
    eval_every_steps: OptionalInt = key(
        EVALUATION, None, "Agent steps between evaluations in a process beside the training.", ge=1, le=10**15
    )
    eval_episodes: Int = key(EVALUATION, 10, "Episodes of each evaluation.", ge=1, le=10**6)
    eval_frames: OptionalInt = key(
        EVALUATION, None, "Play at least this many frames instead, in whole episodes.", ge=1, le=10**8
    )
    eval_greedy: Bool = key(EVALUATION, False, "Evaluate greedily, not by sampling actions.")

    @property
    def steps_per_update(self) -> int:
        return self.num_workers * self.rollout_steps * self.rollouts_per_update

    @property
    def restarts(self) -> bool:
        """Whether training episodes may begin elsewhere than at the reset."""
        return bool(self.demonstrations or self.search_steps)

    def uses(self, name: str) -> bool:
        return self.algorithm in users_of(name) or not users_of(name)

    def last_update(self, update: int = 0, agent_steps: int = 0) -> int:
        """The update that exhausts the budget, for a run that has come as far as the arguments say."""
        if self.total_steps is None:
            assert self.num_epochs is not None
            return self.num_epochs
        return update + math.ceil((self.total_steps - agent_steps) / self.steps_per_update)

    def replace(self, **changes: Any) -> "Config":
        """A validated copy; pydantic's own `model_copy` checks nothing."""
        return Config(**{**dict(self), **changes})

    def as_keys(self) -> dict[str, Any]:
        """Builtins under their CamelCase keys, as files and checkpoints hold them: those in use."""
        used = {name: value for name, value in self if self.uses(name)}
        return {
            key_of(name): str(value) if isinstance(value, Path) else value for name, value in used.items()
        }

    def section(self, kind: Any, **changes: Any) -> Any:
        """An instance of the dataclass `kind`, from the settings that its fields name."""
        return kind(**{name: value for name, value in self if name in kind.__dataclass_fields__} | changes)


def names_in(*groups: str) -> list[str]:
    return [name for name, field in Config.model_fields.items() if field.title in groups]


def users_of(name: str) -> list[str]:
    """The algorithms that use a setting. Empty when all do."""
    extra: Any = Config.model_fields[name].json_schema_extra
    return extra["only"].split()


def scope_of(name: str) -> str:
    """For people: "only ppo, a2c", or nothing where every learner uses the setting."""
    users = users_of(name)
    return "" if users in ([], LEARNERS.split()) else f"only {', '.join(users)}"


def key_of(name: str) -> str:
    """`use_tpu` -> `UseTPU`."""
    return "".join(
        w.upper() if w in ("bf16", "ppo", "rnd", "tpu") else w.capitalize() for w in name.split("_")
    )


def flag_of(name: str) -> str:
    """`use_tpu` -> `--use-tpu`."""
    return "--" + name.replace("_", "-")
