"""The first part of the schema in `util.config.schema`: the settings that decide what is learned."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from rnd.util.config.options import Options, Wrappers
from rnd.util.config.values import (
    ANY_CASE,
    AutoFloat,
    AutoInt,
    Bool,
    Float,
    FloatOrOff,
    Int,
    Name,
    OptionalInt,
    PortablePath,
    class_name,
)

LEARNING_GROUPS = ("environment", "rewards", "learning", "replay", "exploration", "search")
ENVIRONMENT, REWARDS, LEARNING, REPLAY, EXPLORATION, SEARCH = LEARNING_GROUPS
LEARNERS, EVERY = "ppo a2c a3c dqn r2d2", ""  # the search is no learner: it has no policy
ACTOR_CRITICS, LOCKSTEP, Q_LEARNERS = "ppo a2c a3c", "ppo a2c dqn r2d2", "dqn r2d2"
_BONUSES = ("rnd", "snd", "noveld", "e3b", "e3b-rnd", "icm", "count", "foreground", "none")


def key(group: str, default: Any, meaning: str, only: str = LEARNERS, **limits: Any) -> Any:
    """`only` lists the algorithms that use it, unless all do."""
    return Field(default, title=group, description=meaning, json_schema_extra={"only": only}, **limits)


class LearningSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    env_name: Name = key(
        ENVIRONMENT,
        "MontezumaRevengeNoFrameskip-v4",
        "An Atari game in any spelling, a Gymnasium id, module:EnvId, a gymnasium.Env or VectorEnv as "
        "module:Class or from your module:function, or PettingZoo's module:parallel_env.",
        EVERY,
    )
    env_backend: Annotated[Literal["workers", "vector", "envpool"], ANY_CASE] = key(
        ENVIRONMENT,
        "workers",
        "What plays an id: workers, vector (its own vectorized implementation) or envpool.",
        EVERY,
    )
    env_kwargs: Options = key(
        ENVIRONMENT,
        {},
        "Keyword arguments of a Gymnasium or PettingZoo environment, such as '{size: 9}'.",
        EVERY,
    )
    env_wrappers: Wrappers = key(
        ENVIRONMENT,
        [],
        "Gymnasium wrappers, innermost first: '[module:Class, {module:Class: {argument: 1}}]'.",
        EVERY,
    )
    reset_options: Options = key(ENVIRONMENT, {}, "The options of every reset, such as '{level: 3}'.", EVERY)
    use_action_masks: Bool = key(
        ENVIRONMENT,
        False,
        "Take only the actions that action_mask allows, in the observation or in info.",
        EVERY,
    )
    max_steps_per_episode: Int = key(
        ENVIRONMENT, 4500, "Time limit: an episode is truncated after this many steps.", EVERY, ge=1, le=10**9
    )
    image_height: Int = key(ENVIRONMENT, 84, "Height that frames are resized to.", EVERY, ge=36, le=1024)
    image_width: Int = key(ENVIRONMENT, 84, "Width that frames are resized to.", EVERY, ge=36, le=1024)
    frame_stack: Int = key(ENVIRONMENT, 4, "Number of stacked frames that the policy sees.", ge=1, le=64)
    use_sticky_action: Bool = key(
        ENVIRONMENT, True, "Atari: sticky actions, where a frame may repeat the previous frame's action."
    )
    sticky_action_prob: Float = key(
        ENVIRONMENT, 0.25, "Atari: the probability of a sticky action, per frame.", ge=0, lt=1
    )
    frame_skip: Int = key(ENVIRONMENT, 4, "Atari: frame skip, or action repeat.", EVERY, ge=1, le=60)
    noop_starts: Int = key(
        ENVIRONMENT,
        0,
        "Atari: start each episode with 1 to this many no-op frames; 0 for none.",
        ge=0,
        le=300,
    )
    closeup: Bool = key(
        ENVIRONMENT,
        False,
        "On Atari, add 16 rows below the image: the screen around the player, who is found by color.",
        EVERY,
    )
    clock: Bool = key(
        ENVIRONMENT,
        False,
        "On Atari, draw the frames since the reset, modulo 128, as a moving bar over the image's last row.",
        EVERY,
    )
    terminal_on_life_loss: Bool = key(
        ENVIRONMENT, False, "Atari: a lost life is terminal for learning. Logged episodes stay whole games."
    )

    bonus: Annotated[str, class_name(*_BONUSES)] = key(
        REWARDS,
        "rnd",
        f"Intrinsic reward: {', '.join(_BONUSES)}, or a rnd.Bonus as module:Class.",
        EVERY,
    )
    bonus_options: Options = key(REWARDS, {}, "Keyword arguments of the bonus, such as '{size: 9}'.", EVERY)
    ext_coeff: Float = key(
        REWARDS, 2.0, "Weight of the extrinsic advantage; 0 trains on intrinsic rewards alone.", ge=0
    )
    int_coeff: Float = key(REWARDS, 1.0, "Weight of the intrinsic advantage.", ge=0)
    int_coeff_fade: FloatOrOff = key(
        REWARDS,
        None,
        "Fraction of the budget over which IntCoeff anneals linearly to 0; none keeps it.",
        gt=0,
    )
    ext_reward_discount: Float = key(REWARDS, 0.999, "Discount (gamma) of extrinsic rewards.", ge=0, le=1)
    final_discount: FloatOrOff = key(
        REWARDS,
        None,
        "ExtRewardDiscount anneals linearly to this over the first half of the budget; none keeps it.",
        "dqn",
        ge=0,
        le=1,
    )
    int_reward_discount: Float = key(REWARDS, 0.99, "Discount (gamma) of intrinsic rewards.", ge=0, lt=1)
    bonus_scale_memory: Float = key(
        REWARDS,
        1.0,
        "Per-update decay of the running variance that normalizes intrinsic rewards; 1 is no decay.",
        ge=0,
        le=1,
    )
    bonus_limit: FloatOrOff = key(
        REWARDS,
        None,
        "Cap each raw intrinsic reward at this many times its rollout's median; none for no cap.",
        "ppo a2c",
        ge=1,
    )
    center_bonus: Bool = key(
        REWARDS, False, "Subtract each rollout's mean from its scaled intrinsic rewards.", "ppo a2c"
    )
    clip_rewards: Bool = key(REWARDS, True, "Clip extrinsic rewards to [-1, 1], for learning only.")
    scale_rewards: Bool = key(
        REWARDS,
        False,
        "Divide extrinsic rewards by the running standard deviation of their return, for learning only.",
    )
    bootstrap_time_limit: Bool = key(
        REWARDS,
        True,
        "Bootstrap from the value of a truncated episode's last state; false treats it as terminal.",
    )

    algorithm: Annotated[Literal["ppo", "a2c", "a3c", "dqn", "r2d2", "search"], ANY_CASE] = key(
        LEARNING, "ppo", "One of ppo, a2c, a3c, dqn and r2d2. Or search, which `rnd search` sets.", EVERY
    )
    seed: Int = key(LEARNING, 0, "The seed that all randomness derives from.", EVERY, ge=0, le=2**63 - 1)
    init_from: PortablePath = key(
        LEARNING, None, "A checkpoint or run folder whose networks and normalizers start this new run."
    )
    num_workers: Int = key(
        LEARNING,
        128,
        "Parallel environments (not processes), or a search's particles.",
        EVERY,
        ge=1,
        le=16_384,
    )
    rollout_steps: Int = key(
        LEARNING,
        128,
        "Steps of each environment in a rollout, or of each particle in a round.",
        EVERY,
        ge=1,
        le=65_536,
    )
    rollouts_per_update: Int = key(
        LEARNING,
        1,
        "Rollouts of each worker, on average, between two pauses to log and checkpoint.",
        "a3c",
        ge=1,
        le=10**6,
    )
    num_init_steps: Int = key(
        LEARNING,
        256,
        "Random steps of each environment that warm up the observation statistics, outside the budget.",
        ge=0,
        le=10**6,
    )
    share_policy: Bool = key(
        LEARNING, False, "Several agents: train one policy and bonus for all, not one for each.", "ppo a2c"
    )
    recurrent: Bool = key(LEARNING, False, "Use a recurrent policy (an RNN).", "ppo a2c a3c r2d2")
    recurrent_cell: Annotated[Literal["gru", "lstm"], ANY_CASE] = key(
        LEARNING, "gru", "The RNN's cell: gru or lstm.", "ppo a2c a3c r2d2"
    )
    encoder: Annotated[str, class_name("auto", "impala", "grid", "mlp", "foreground")] = key(
        LEARNING,
        "auto",
        "The first layers: auto (the Nature CNN), impala, grid, mlp, foreground, or an rnd.Encoder as "
        "module:Class.",
    )
    encoder_options: Options = key(
        LEARNING, {}, "Keyword arguments of the encoder, such as '{channels: 32}'."
    )
    hidden_size: Int = key(
        LEARNING, 256, "Width of the policy's first dense layer; the later ones follow it.", ge=4, le=4096
    )
    bonus_size: Int = key(
        LEARNING, 512, "Width of the dense layers of the bonus's networks.", EVERY, ge=4, le=4096
    )
    bonus_outputs: AutoInt = key(
        LEARNING,
        None,
        "Output size of the predictor and target network of RND or SND; auto is BonusSize.",
        EVERY,
        ge=1,
        le=4096,
    )
    normalize_images: Bool = key(
        LEARNING,
        False,
        "Standardize each pixel of the policy's input by running statistics, instead of dividing by 255.",
    )
    normalize_features: Bool = key(LEARNING, False, "Apply LayerNorm after the policy's first dense layer.")
    optimizer: Annotated[Literal["adam", "amsgrad", "rmsprop"], ANY_CASE] = key(
        LEARNING, "adam", "adam, amsgrad (Adam with AMSGrad), or rmsprop with a decay of 0.99."
    )
    optimizer_epsilon: Float = key(LEARNING, 1e-8, "Epsilon of Adam or RMSprop.", gt=0, le=1)
    learning_rate: Float = key(LEARNING, 1e-4, "The learning rate.", EVERY, gt=0, le=1)
    decay_learning_rate: Bool = key(
        LEARNING, False, "Anneal the learning rate linearly to zero over the budget."
    )
    clip_grad_norm: FloatOrOff = key(
        LEARNING, None, "Maximum global gradient norm; none or 0 for no clipping.", ge=0
    )
    batch_size: Int = key(
        LEARNING,
        4096,
        "Minibatch size. PPO rounds it to split the rollout evenly; R2D2 counts sequences.",
        "ppo dqn r2d2",
        ge=1,
        le=2**30,
    )
    ppo_passes: Int = key(
        LEARNING, 4, "PPO epochs: passes over each rollout. Also EpochSteps.", "ppo", ge=1, le=1000
    )
    ppo_clip_range: Float = key(
        LEARNING,
        0.1,
        "PPO's clip range (epsilon) of the probability ratio. Also PPORewardEps.",
        "ppo",
        gt=0,
        le=1,
    )
    ppo_entropy_coeff: Float = key(
        LEARNING, 0.001, "Entropy coefficient. Also EntropyCoeff.", ACTOR_CRITICS, ge=0
    )
    ppo_adv_lambda: Float = key(
        LEARNING,
        0.95,
        "Lambda of generalized advantage estimation (GAE). Also AdvLambda.",
        ACTOR_CRITICS,
        ge=0,
        le=1,
    )
    value_coeff: Float = key(
        LEARNING,
        1.0,
        "Value loss coefficient, on half the squared error of each value head.",
        ACTOR_CRITICS,
        ge=0,
    )
    normalize_advantages: Bool = key(
        LEARNING, False, "Standardize the advantages over each rollout.", ACTOR_CRITICS
    )
    self_imitation: Float = key(
        LEARNING,
        0.0,
        "Weight of the self-imitation loss on replayed trajectories that led to rewards; 0 is off.",
        "ppo a2c",
        ge=0,
        le=1000,
    )
    demonstrations: PortablePath = key(
        LEARNING,
        None,
        "A search's run folder, a JSON file of episodes, or a Minari dataset. The policy clones them, and "
        "most episodes restart along them.",
        "ppo dqn",
    )
    waypoints: Bool = key(
        LEARNING,
        False,
        "Atari: learn from a reward for each step along a search's route, in place of the game's rewards.",
        "ppo dqn",
    )
    rnd_update_proportion: AutoFloat = key(
        LEARNING,
        None,
        "Fraction of each minibatch that trains the bonus; auto is the paper's min(1, 32 / NumWorkers).",
        gt=0,
        le=1,
    )
    policy_lag: Int = key(
        LEARNING,
        0,
        "1 collects the next rollout during the update, with weights one update old.",
        LOCKSTEP,
        ge=0,
        le=1,
    )
    lag_correction: Bool = key(
        LEARNING,
        True,
        "At lag 1, use PPO's decoupled objective: clip around the newest weights, with importance weights.",
        "ppo",
    )
    share_optimizer: Bool = key(
        LEARNING,
        True,
        "All workers share the optimizer's moments; false gives each its own.",
        "a3c",
    )
    target_every_steps: OptionalInt = key(
        LEARNING,
        None,
        "Target network update period, in agent steps; none for no target network.",
        "a3c dqn r2d2",
        ge=1,
        le=10**12,
    )

    replay_size: Int = key(
        REPLAY, 1_000_000, "Capacity of the replay buffer, in steps.", Q_LEARNERS, ge=1, le=10**10
    )
    replay_start_steps: Int = key(
        REPLAY,
        50_000,
        "Steps in the replay buffer before learning starts. They are played at random.",
        Q_LEARNERS,
        ge=1,
        le=10**10,
    )
    samples_per_insert: Float = key(
        REPLAY, 8.0, "Replay ratio: how often an item is sampled, on average.", Q_LEARNERS, gt=0, le=10**4
    )
    priority_exponent: Float = key(
        REPLAY,
        0.6,
        "Prioritized replay's alpha, the exponent of the TD error; 0 is uniform.",
        Q_LEARNERS,
        ge=0,
        le=1,
    )
    priority_limit: FloatOrOff = key(
        REPLAY,
        1.0,
        "Cap on that TD error, at which new items start; with none, they start at the actor's.",
        Q_LEARNERS,
        gt=0,
        le=10**9,
    )
    importance_start: Float = key(
        REPLAY,
        0.4,
        "Prioritized replay's beta, the exponent of the importance weights, at the start.",
        Q_LEARNERS,
        ge=0,
        le=1,
    )
    importance_end: Float = key(REPLAY, 1.0, "Beta at the end of the budget.", Q_LEARNERS, ge=0, le=1)
    return_steps: Int = key(REPLAY, 1, "The n of n-step returns.", Q_LEARNERS, ge=1, le=100)
    huber_limit: FloatOrOff = key(
        REPLAY, 1.0, "Delta of the Huber loss; none uses the squared error.", Q_LEARNERS, gt=0
    )
    rescale_values: Bool = key(
        REPLAY, False, "Apply R2D2's value rescaling h(x) to the Q-targets.", Q_LEARNERS
    )
    sequence_steps: Int = key(
        REPLAY, 1, "Length of a replayed sequence, without its burn-in.", "r2d2", ge=1, le=1000
    )
    sequence_period: Int = key(REPLAY, 1, "Steps between the starts of two sequences.", "r2d2", ge=1, le=1000)
    burn_in_steps: Int = key(
        REPLAY,
        0,
        "Burn-in steps before a sequence, which only refresh the stored hidden state.",
        "r2d2",
        ge=0,
        le=1000,
    )

    exploration: Annotated[Literal["epsilon", "td", "variance"], ANY_CASE] = key(
        EXPLORATION,
        "epsilon",
        "epsilon (epsilon-greedy), or optimism by a sigma head: td (TD-DQN) or variance (V-DQN).",
        "dqn",
    )
    epsilon_start: Float = key(
        EXPLORATION,
        1.0,
        "Epsilon-greedy's probability of a random action when learning starts.",
        Q_LEARNERS,
        ge=0,
        le=1,
    )
    epsilon_end: Float = key(EXPLORATION, 0.01, "Epsilon after EpsilonSteps.", Q_LEARNERS, ge=0, le=1)
    epsilon_steps: Int = key(
        EXPLORATION,
        1_000_000,
        "Agent steps over which epsilon anneals linearly.",
        Q_LEARNERS,
        ge=1,
        le=10**15,
    )
    epsilon_ladder: Float = key(
        EXPLORATION,
        0.0,
        "Environment i of N raises epsilon to the power 1 + this times i / (N - 1).",
        Q_LEARNERS,
        ge=0,
        le=100,
    )
    sigma_coeff: Float = key(
        EXPLORATION, 0.1, "Under td or variance, the c of acting by Q + c sigma.", "dqn", ge=0, le=10**6
    )
    non_greedy_share: FloatOrOff = key(
        EXPLORATION,
        None,
        "Target fraction of non-greedy actions, toward which c adapts; none keeps c fixed.",
        "dqn",
        gt=0,
        lt=1,
    )

    search_steps: Int = key(
        SEARCH,
        0,
        "Steps of the budget for a search, whose best route the policy learns as from Demonstrations.",
        "ppo dqn",
        ge=0,
        le=10**15,
    )
    archive_size: Int = key(
        SEARCH, 32_768, "The most states that a search keeps to return to.", "ppo dqn search", ge=16, le=10**7
    )
