"""The one schema of all settings, for YAML files, flags and Python.

The defaults are the `montezuma` preset. They must never change, and a new setting's default must be the
behaviour before it: a run's default folder is named by how its settings differ from them.
"""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from util.config_values import (
    ANY_CASE,
    AutoReal,
    AutoWhole,
    Device,
    Name,
    OptionalPath,
    OptionalWhole,
    Real,
    RealOrOff,
    Truth,
    Whole,
)

# The first three groups decide what is learned. The others may change when a run resumes.
ENVIRONMENT, REWARDS, LEARNING = "environment", "rewards", "learning"
BUDGET, DEVICES, PROCESSES, SAVING, EVALUATION = "budget", "devices", "processes", "saving", "evaluation"
_ACTOR_CRITICS, _LOCKSTEP = "ppo a2c a3c", "ppo a2c"


def _key(group: str, default: Any, meaning: str, only: str = "", **limits: Any) -> Any:
    """`only` lists the algorithms that use it, unless all do."""
    return Field(default, title=group, description=meaning, json_schema_extra={"only": only}, **limits)


class Config(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    env_name: Name = _key(
        ENVIRONMENT,
        "MontezumaRevengeNoFrameskip-v4",
        "An Atari game in any usual spelling, a Gymnasium id, or module:EnvId.",
    )
    max_steps_per_episode: Whole = _key(
        ENVIRONMENT, 4500, "Steps after which an episode is cut off, if it has not ended.", ge=1, le=10**9
    )
    image_height: Whole = _key(ENVIRONMENT, 84, "Height that frames are resized to.", ge=36, le=1024)
    image_width: Whole = _key(ENVIRONMENT, 84, "Width that frames are resized to.", ge=36, le=1024)
    frame_stack: Whole = _key(ENVIRONMENT, 4, "Newest frames that the policy sees together.", ge=1, le=64)
    use_sticky_action: Truth = _key(
        ENVIRONMENT, True, "Atari: let a frame repeat the previous frame's action."
    )
    sticky_action_prob: Real = _key(ENVIRONMENT, 0.25, "Atari: the chance of that, per frame.", ge=0, lt=1)
    frame_skip: Whole = _key(ENVIRONMENT, 4, "Atari: frames that each action is held for.", ge=1, le=60)
    noop_starts: Whole = _key(
        ENVIRONMENT, 0, "Atari: begin each episode with 1 to this many idle frames; 0 for none.", ge=0, le=300
    )
    terminal_on_life_loss: Truth = _key(
        ENVIRONMENT, False, "Atari: learn as if a lost life ended the game. Logged episodes stay whole games."
    )

    bonus: Annotated[Literal["rnd", "none"], ANY_CASE] = _key(
        REWARDS, "rnd", "The exploration bonus: rnd, or none for plain PPO."
    )
    ext_coeff: Real = _key(REWARDS, 2.0, "Weight of the game's advantage; 0 trains on the bonus alone.", ge=0)
    int_coeff: Real = _key(REWARDS, 1.0, "Weight of the bonus's advantage.", ge=0)
    int_coeff_fade: RealOrOff = _key(
        REWARDS, None, "Share of the budget over which IntCoeff falls linearly to 0; none keeps it.", gt=0
    )
    ext_reward_discount: Real = _key(REWARDS, 0.999, "Discount of the game's rewards.", ge=0, le=1)
    int_reward_discount: Real = _key(REWARDS, 0.99, "Discount of the bonus.", ge=0, lt=1)
    bonus_scale_memory: Real = _key(
        REWARDS,
        1.0,
        "Share of its past that the bonus's scale keeps each update; below 1 it forgets its first errors.",
        ge=0,
        le=1,
    )
    bonus_limit: RealOrOff = _key(
        REWARDS,
        None,
        "Cap each raw bonus at this many times its rollout's median; none for no cap.",
        "ppo a2c",
        ge=1,
    )
    clip_rewards: Truth = _key(REWARDS, True, "Clip the game's rewards to [-1, 1], for learning only.")
    scale_rewards: Truth = _key(
        REWARDS, False, "Divide the game's rewards by the spread of their discounted sum, for learning only."
    )
    bootstrap_time_limit: Truth = _key(
        REWARDS, True, "At a time limit, count the last state's value; false treats it as a game over."
    )

    algorithm: Annotated[Literal["ppo", "a2c", "a3c"], ANY_CASE] = _key(
        LEARNING, "ppo", "The learner: ppo, a2c or a3c."
    )
    seed: Whole = _key(LEARNING, 0, "The seed that all randomness derives from.", ge=0, le=2**63 - 1)
    num_workers: Whole = _key(LEARNING, 128, "Parallel environments (not processes).", ge=1, le=16_384)
    rollout_steps: Whole = _key(LEARNING, 128, "Steps of each environment in a rollout.", ge=1, le=65_536)
    rollouts_per_update: Whole = _key(
        LEARNING, 1, "Rollouts of each worker, on average, between two pauses to log.", "a3c", ge=1, le=10**6
    )
    num_init_steps: Whole = _key(
        LEARNING,
        256,
        "Random steps of each environment that warm up the observation statistics, outside the budget.",
        ge=0,
        le=10**6,
    )
    recurrent: Truth = _key(LEARNING, False, "Give the policy a memory.")
    recurrent_cell: Annotated[Literal["gru", "lstm"], ANY_CASE] = _key(
        LEARNING, "gru", "The kind of that memory: gru or lstm."
    )
    hidden_size: Whole = _key(
        LEARNING, 256, "Width of the policy's first dense layer; the later ones follow it.", ge=4, le=4096
    )
    bonus_size: Whole = _key(LEARNING, 512, "Width of the bonus's dense layers.", ge=4, le=4096)
    bonus_outputs: AutoWhole = _key(
        LEARNING, None, "Numbers that the bonus's predictor must match; auto is BonusSize.", ge=1, le=4096
    )
    normalize_images: Truth = _key(
        LEARNING, False, "Standardise each pixel for the policy, as for the bonus, in place of the 1/255."
    )
    normalize_features: Truth = _key(
        LEARNING, False, "Normalise the output of the policy's first dense layer, sample by sample."
    )
    optimizer: Annotated[Literal["adam", "amsgrad", "rmsprop"], ANY_CASE] = _key(
        LEARNING, "adam", "adam, amsgrad (Adam with AMSGrad), or rmsprop with a decay of 0.99."
    )
    optimizer_epsilon: Real = _key(LEARNING, 1e-8, "What the optimizer adds to its divisor.", gt=0, le=1)
    learning_rate: Real = _key(LEARNING, 1e-4, "The optimizer's step size.", gt=0, le=1)
    decay_learning_rate: Truth = _key(LEARNING, False, "Lower the rate linearly to zero over the budget.")
    clip_grad_norm: RealOrOff = _key(
        LEARNING, None, "Largest norm of a gradient; none or 0 for no limit.", ge=0
    )
    batch_size: Whole = _key(
        LEARNING,
        4096,
        "Samples per minibatch, rounded to the nearest size that splits the rollout evenly.",
        "ppo",
        ge=1,
        le=2**30,
    )
    ppo_passes: Whole = _key(LEARNING, 4, "Passes over each rollout. Also EpochSteps.", "ppo", ge=1, le=1000)
    ppo_clip_range: Real = _key(
        LEARNING, 0.1, "Clip of the probability ratio. Also PPORewardEps.", "ppo", gt=0, le=1
    )
    ppo_entropy_coeff: Real = _key(
        LEARNING, 0.001, "Weight of the policy's entropy. Also EntropyCoeff.", _ACTOR_CRITICS, ge=0
    )
    ppo_adv_lambda: Real = _key(
        LEARNING,
        0.95,
        "Lambda of generalised advantage estimation. Also AdvLambda.",
        _ACTOR_CRITICS,
        ge=0,
        le=1,
    )
    value_coeff: Real = _key(
        LEARNING, 1.0, "Weight of half the squared error of each value.", _ACTOR_CRITICS, ge=0
    )
    normalize_advantages: Truth = _key(
        LEARNING, False, "Standardise the advantages over each rollout.", _ACTOR_CRITICS
    )
    rnd_update_proportion: AutoReal = _key(
        LEARNING,
        None,
        "Share of each minibatch that trains the predictor; auto is the paper's min(1, 32 / NumWorkers).",
        gt=0,
        le=1,
    )
    policy_lag: Whole = _key(
        LEARNING,
        0,
        "1 collects the next rollout during the update, with weights one update old.",
        _LOCKSTEP,
        ge=0,
        le=1,
    )
    lag_correction: Truth = _key(
        LEARNING, True, "At lag 1, clip around the newest weights and reweight the samples to them.", "ppo"
    )
    share_optimizer: Truth = _key(
        LEARNING,
        True,
        "All workers keep one set of the optimizer's moments; false gives each its own.",
        "a3c",
    )
    target_steps: OptionalWhole = _key(
        LEARNING,
        None,
        "Agent steps between refreshes of a copy that gives the values to bootstrap from; none for no copy.",
        "a3c",
        ge=1,
        le=10**12,
    )

    num_epochs: OptionalWhole = _key(BUDGET, 30_000, "The whole run's budget in updates.", ge=1, le=10**9 - 1)
    total_steps: OptionalWhole = _key(
        BUDGET, None, "The budget in agent steps instead, rounded up to whole updates.", ge=1, le=10**15
    )

    optim_device: Device = _key(DEVICES, "auto", "Where the learner trains: auto, cpu, cuda[:n] or xla.")
    run_device: Device = _key(DEVICES, "auto", "Where actions are chosen: auto, cpu, cuda[:n] or xla.")
    use_tpu: Truth = _key(DEVICES, False, "Make auto mean XLA.")
    use_bf16: Truth = _key(DEVICES, False, "Run the policy's convolutions and first dense layer in bfloat16.")
    compile_actor: Truth = _key(
        DEVICES, False, "Act through torch.compile, with CUDA graphs on a GPU. XLA compiles in any case."
    )
    shard_learner: Truth = _key(DEVICES, True, "XLA: split each minibatch over all the chips, by SPMD.")
    xla_cache_dir: OptionalPath = _key(
        DEVICES, None, "A folder that keeps XLA's compiled programs between starts."
    )

    deterministic: Truth = _key(PROCESSES, False, "Use deterministic GPU kernels. The CPU's always are.")
    env_processes: AutoWhole = _key(
        PROCESSES,
        None,
        "Processes that share the environments; auto is one per core.",
        _LOCKSTEP,
        ge=1,
        le=1024,
    )
    threads: AutoWhole = _key(
        PROCESSES, None, "Threads of torch's CPU work; auto fits the cores.", ge=1, le=1024
    )
    hang_seconds: Real = _key(
        PROCESSES,
        600.0,
        "Silence after which a child process counts as hung, and the run resumes.",
        ge=1,
        le=10**6,
    )
    in_process: Truth = _key(PROCESSES, False, "Run without child processes, for a debugger.")

    run_dir: OptionalPath = _key(
        SAVING, None, "The run folder; by default runs/<env>-<algorithm>-<bonus>-seed<n>-<hash>."
    )
    state_dict: OptionalPath = _key(SAVING, None, "A checkpoint file or a run folder to resume from.")
    save_path: OptionalPath = _key(SAVING, None, "A file that always holds a copy of the newest checkpoint.")
    checkpoint_seconds: Real = _key(SAVING, 300.0, "Time between checkpoints; 0 saves every update.", ge=0)
    keep_checkpoints: Whole = _key(SAVING, 3, "How many of the newest checkpoints to keep.", ge=2, le=10**6)

    eval_every_steps: OptionalWhole = _key(
        EVALUATION, None, "Agent steps between evaluations in a process beside the training.", ge=1, le=10**15
    )
    eval_episodes: Whole = _key(EVALUATION, 10, "Episodes of each evaluation.", ge=1, le=10**6)
    eval_frames: OptionalWhole = _key(
        EVALUATION, None, "Play at least this many frames instead, in whole episodes.", ge=1, le=10**8
    )
    eval_greedy: Truth = _key(EVALUATION, False, "Take the likeliest action, not a sampled one.")

    @property
    def steps_per_update(self) -> int:
        return self.num_workers * self.rollout_steps * self.rollouts_per_update

    @property
    def samples_per_step(self) -> int:
        """The states that one gradient step runs the policy on."""
        return self.batch_size if self.uses("batch_size") else self.num_workers * self.rollout_steps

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
        return kind(**{name: getattr(self, name) for name in kind.__dataclass_fields__} | changes)


def names_in(*groups: str) -> list[str]:
    return [name for name, field in Config.model_fields.items() if field.title in groups]


def users_of(name: str) -> list[str]:
    """The algorithms that use a setting. Empty when all do."""
    extra: Any = Config.model_fields[name].json_schema_extra
    return extra["only"].split()


def key_of(name: str) -> str:
    """`use_tpu` -> `UseTPU`."""
    return "".join(
        w.upper() if w in ("bf16", "ppo", "rnd", "tpu", "xla") else w.capitalize() for w in name.split("_")
    )


def flag_of(name: str) -> str:
    """`use_tpu` -> `--use-tpu`."""
    return "--" + name.replace("_", "-")
