"""The first part of the schema in `util.config`: the settings that decide what is learned."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from util.config_values import (
    ANY_CASE,
    AutoReal,
    AutoWhole,
    Name,
    OptionalWhole,
    Real,
    RealOrOff,
    Truth,
    Whole,
)

LEARNING_GROUPS = ("environment", "rewards", "learning", "replay", "exploration")
ENVIRONMENT, REWARDS, LEARNING, REPLAY, EXPLORATION = LEARNING_GROUPS
ACTOR_CRITICS, LOCKSTEP, Q_LEARNERS = "ppo a2c a3c", "ppo a2c dqn r2d2", "dqn r2d2"


def key(group: str, default: Any, meaning: str, only: str = "", **limits: Any) -> Any:
    """`only` lists the algorithms that use it, unless all do."""
    return Field(default, title=group, description=meaning, json_schema_extra={"only": only}, **limits)


class LearningSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    env_name: Name = key(
        ENVIRONMENT,
        "MontezumaRevengeNoFrameskip-v4",
        "An Atari game in any usual spelling, a Gymnasium id, or module:EnvId.",
    )
    max_steps_per_episode: Whole = key(
        ENVIRONMENT, 4500, "Steps after which an episode is cut off, if it has not ended.", ge=1, le=10**9
    )
    image_height: Whole = key(ENVIRONMENT, 84, "Height that frames are resized to.", ge=36, le=1024)
    image_width: Whole = key(ENVIRONMENT, 84, "Width that frames are resized to.", ge=36, le=1024)
    frame_stack: Whole = key(ENVIRONMENT, 4, "Newest frames that the policy sees together.", ge=1, le=64)
    use_sticky_action: Truth = key(
        ENVIRONMENT, True, "Atari: let a frame repeat the previous frame's action."
    )
    sticky_action_prob: Real = key(ENVIRONMENT, 0.25, "Atari: the chance of that, per frame.", ge=0, lt=1)
    frame_skip: Whole = key(ENVIRONMENT, 4, "Atari: frames that each action is held for.", ge=1, le=60)
    noop_starts: Whole = key(
        ENVIRONMENT, 0, "Atari: begin each episode with 1 to this many idle frames; 0 for none.", ge=0, le=300
    )
    terminal_on_life_loss: Truth = key(
        ENVIRONMENT, False, "Atari: learn as if a lost life ended the game. Logged episodes stay whole games."
    )

    bonus: Annotated[Literal["rnd", "none"], ANY_CASE] = key(
        REWARDS, "rnd", "The exploration bonus: rnd, or none for plain PPO."
    )
    ext_coeff: Real = key(REWARDS, 2.0, "Weight of the game's advantage; 0 trains on the bonus alone.", ge=0)
    int_coeff: Real = key(REWARDS, 1.0, "Weight of the bonus's advantage.", ge=0)
    int_coeff_fade: RealOrOff = key(
        REWARDS, None, "Share of the budget over which IntCoeff falls linearly to 0; none keeps it.", gt=0
    )
    ext_reward_discount: Real = key(REWARDS, 0.999, "Discount of the game's rewards.", ge=0, le=1)
    int_reward_discount: Real = key(REWARDS, 0.99, "Discount of the bonus.", ge=0, lt=1)
    bonus_scale_memory: Real = key(
        REWARDS,
        1.0,
        "Share of its past that the bonus's scale keeps each update; below 1 it forgets its first errors.",
        ge=0,
        le=1,
    )
    bonus_limit: RealOrOff = key(
        REWARDS,
        None,
        "Cap each raw bonus at this many times its rollout's median; none for no cap.",
        "ppo a2c",
        ge=1,
    )
    clip_rewards: Truth = key(REWARDS, True, "Clip the game's rewards to [-1, 1], for learning only.")
    scale_rewards: Truth = key(
        REWARDS, False, "Divide the game's rewards by the spread of their discounted sum, for learning only."
    )
    bootstrap_time_limit: Truth = key(
        REWARDS, True, "At a time limit, count the last state's value; false treats it as a game over."
    )

    algorithm: Annotated[Literal["ppo", "a2c", "a3c", "dqn", "r2d2"], ANY_CASE] = key(
        LEARNING, "ppo", "The learner: ppo, a2c, a3c, dqn or r2d2."
    )
    seed: Whole = key(LEARNING, 0, "The seed that all randomness derives from.", ge=0, le=2**63 - 1)
    num_workers: Whole = key(LEARNING, 128, "Parallel environments (not processes).", ge=1, le=16_384)
    rollout_steps: Whole = key(LEARNING, 128, "Steps of each environment in a rollout.", ge=1, le=65_536)
    rollouts_per_update: Whole = key(
        LEARNING, 1, "Rollouts of each worker, on average, between two pauses to log.", "a3c", ge=1, le=10**6
    )
    num_init_steps: Whole = key(
        LEARNING,
        256,
        "Random steps of each environment that warm up the observation statistics, outside the budget.",
        ge=0,
        le=10**6,
    )
    recurrent: Truth = key(LEARNING, False, "Give the policy a memory.", "ppo a2c a3c r2d2")
    recurrent_cell: Annotated[Literal["gru", "lstm"], ANY_CASE] = key(
        LEARNING, "gru", "The kind of that memory: gru or lstm.", "ppo a2c a3c r2d2"
    )
    hidden_size: Whole = key(
        LEARNING, 256, "Width of the policy's first dense layer; the later ones follow it.", ge=4, le=4096
    )
    bonus_size: Whole = key(LEARNING, 512, "Width of the bonus's dense layers.", ge=4, le=4096)
    bonus_outputs: AutoWhole = key(
        LEARNING, None, "Numbers that the bonus's predictor must match; auto is BonusSize.", ge=1, le=4096
    )
    normalize_images: Truth = key(
        LEARNING, False, "Standardise each pixel for the policy, as for the bonus, in place of the 1/255."
    )
    normalize_features: Truth = key(
        LEARNING, False, "Normalise the output of the policy's first dense layer, sample by sample."
    )
    optimizer: Annotated[Literal["adam", "amsgrad", "rmsprop"], ANY_CASE] = key(
        LEARNING, "adam", "adam, amsgrad (Adam with AMSGrad), or rmsprop with a decay of 0.99."
    )
    optimizer_epsilon: Real = key(LEARNING, 1e-8, "What the optimizer adds to its divisor.", gt=0, le=1)
    learning_rate: Real = key(LEARNING, 1e-4, "The optimizer's step size.", gt=0, le=1)
    decay_learning_rate: Truth = key(LEARNING, False, "Lower the rate linearly to zero over the budget.")
    clip_grad_norm: RealOrOff = key(
        LEARNING, None, "Largest norm of a gradient; none or 0 for no limit.", ge=0
    )
    batch_size: Whole = key(
        LEARNING,
        4096,
        "Samples per minibatch. PPO rounds it to split the rollout evenly; R2D2 counts sequences.",
        "ppo dqn r2d2",
        ge=1,
        le=2**30,
    )
    ppo_passes: Whole = key(LEARNING, 4, "Passes over each rollout. Also EpochSteps.", "ppo", ge=1, le=1000)
    ppo_clip_range: Real = key(
        LEARNING, 0.1, "Clip of the probability ratio. Also PPORewardEps.", "ppo", gt=0, le=1
    )
    ppo_entropy_coeff: Real = key(
        LEARNING, 0.001, "Weight of the policy's entropy. Also EntropyCoeff.", ACTOR_CRITICS, ge=0
    )
    ppo_adv_lambda: Real = key(
        LEARNING,
        0.95,
        "Lambda of generalised advantage estimation. Also AdvLambda.",
        ACTOR_CRITICS,
        ge=0,
        le=1,
    )
    value_coeff: Real = key(
        LEARNING, 1.0, "Weight of half the squared error of each value.", ACTOR_CRITICS, ge=0
    )
    normalize_advantages: Truth = key(
        LEARNING, False, "Standardise the advantages over each rollout.", ACTOR_CRITICS
    )
    rnd_update_proportion: AutoReal = key(
        LEARNING,
        None,
        "Share of each minibatch that trains the predictor; auto is the paper's min(1, 32 / NumWorkers).",
        gt=0,
        le=1,
    )
    policy_lag: Whole = key(
        LEARNING,
        0,
        "1 collects the next rollout during the update, with weights one update old.",
        LOCKSTEP,
        ge=0,
        le=1,
    )
    lag_correction: Truth = key(
        LEARNING, True, "At lag 1, clip around the newest weights and reweight the samples to them.", "ppo"
    )
    share_optimizer: Truth = key(
        LEARNING,
        True,
        "All workers keep one set of the optimizer's moments; false gives each its own.",
        "a3c",
    )
    target_every_steps: OptionalWhole = key(
        LEARNING,
        None,
        "Agent steps between refreshes of a copy that gives the values to bootstrap from; none for no copy.",
        "a3c dqn r2d2",
        ge=1,
        le=10**12,
    )

    replay_size: Whole = key(REPLAY, 1_000_000, "Steps that the replay holds.", Q_LEARNERS, ge=1, le=10**10)
    replay_start_steps: Whole = key(
        REPLAY,
        50_000,
        "Steps in the replay before learning. The first are random.",
        Q_LEARNERS,
        ge=1,
        le=10**10,
    )
    samples_per_insert: Real = key(
        REPLAY, 8.0, "How often an item is learned from, on average.", Q_LEARNERS, gt=0, le=10**4
    )
    priority_exponent: Real = key(
        REPLAY, 0.6, "Power of an item's error that is its priority; 0 is uniform.", Q_LEARNERS, ge=0, le=1
    )
    priority_limit: RealOrOff = key(
        REPLAY,
        1.0,
        "Cap on that error, at which new items start; with none, they start at the actor's.",
        Q_LEARNERS,
        gt=0,
        le=10**9,
    )
    importance_start: Real = key(
        REPLAY, 0.4, "Power of the importance weights at the start.", Q_LEARNERS, ge=0, le=1
    )
    importance_end: Real = key(REPLAY, 1.0, "That power at the end of the budget.", Q_LEARNERS, ge=0, le=1)
    return_steps: Whole = key(
        REPLAY, 1, "Rewards summed before bootstrapping: the n of n-step.", Q_LEARNERS, ge=1, le=100
    )
    huber_limit: RealOrOff = key(
        REPLAY, 1.0, "Error beyond which the loss is linear; none keeps it squared.", Q_LEARNERS, gt=0
    )
    rescale_values: Truth = key(REPLAY, False, "Learn about the square roots of the values.", Q_LEARNERS)
    sequence_steps: Whole = key(
        REPLAY, 1, "Steps of a sequence that are learned from.", "r2d2", ge=1, le=1000
    )
    sequence_period: Whole = key(
        REPLAY, 1, "Steps between the starts of two sequences.", "r2d2", ge=1, le=1000
    )
    burn_in_steps: Whole = key(
        REPLAY, 0, "Steps before those, which only refresh the stored memory.", "r2d2", ge=0, le=1000
    )

    exploration: Annotated[Literal["epsilon", "td", "variance"], ANY_CASE] = key(
        EXPLORATION, "epsilon", "epsilon; or by a head of sigmas, td (TD-DQN) or variance (V-DQN).", "dqn"
    )
    epsilon_start: Real = key(
        EXPLORATION, 1.0, "Chance of a random action once learning starts.", Q_LEARNERS, ge=0, le=1
    )
    epsilon_end: Real = key(EXPLORATION, 0.01, "That chance after EpsilonSteps.", Q_LEARNERS, ge=0, le=1)
    epsilon_steps: Whole = key(
        EXPLORATION, 1_000_000, "Agent steps over which it moves linearly.", Q_LEARNERS, ge=1, le=10**15
    )
    epsilon_ladder: Real = key(
        EXPLORATION,
        0.0,
        "Environment i of N raises epsilon to the power 1 + this times i / (N - 1).",
        "r2d2",
        ge=0,
        le=100,
    )
    sigma_coeff: Real = key(
        EXPLORATION, 0.1, "Under td or variance, the c of acting by Q + c sigma.", "dqn", ge=0, le=10**6
    )
    non_greedy_share: RealOrOff = key(
        EXPLORATION,
        None,
        "Share of non-greedy actions that c adapts toward; none keeps c fixed.",
        "dqn",
        gt=0,
        lt=1,
    )
