# What Algorithm dqn changes: in every preset, and then in the preset of each name.
every:
  NumWorkers: 8
  RolloutSteps: 32
  PolicyLag: 1
  BatchSize: 32
  LearningRate: 6.25e-5
  OptimizerEpsilon: 1.5e-4
  ClipGradNorm: 10
  ExtRewardDiscount: 0.99
  ExtCoeff: 1
  IntCoeff: 0.5
  TargetEverySteps: 30_000
  RNDUpdateProportion: 0.25
montezuma: &atari
  HiddenSize: 512
  TotalSteps: 50_000_000
  EvalEverySteps: 1_000_000
paper: *atari
montezuma-cpu: &cpu
  ReplaySize: 200_000
  ReplayStartSteps: 10_000
  BatchSize: 64
  SamplesPerInsert: 4
  ReturnSteps: 3
  LearningRate: 3e-4
  TargetEverySteps: 4000
  EpsilonSteps: 100_000
  BonusScaleMemory: 0.99
montezuma-fast: *cpu
montezuma-route: *cpu
pixels: *cpu
vector: &small
  NumWorkers: 16
  RolloutSteps: 32
  ReplaySize: 100_000
  ReplayStartSteps: 2000
  BatchSize: 256
  SamplesPerInsert: 8
  ReturnSteps: 5
  LearningRate: 1e-3
  NormalizeFeatures: true  # without it, the bonus's Q-values can grow without bound
  IntCoeff: 1
  TargetEverySteps: 500
  EpsilonSteps: 20_000
  BonusScaleMemory: 0.6
  TotalSteps: 200_000
  EvalEverySteps: 20_000
minigrid:
  <<: *small
  TotalSteps: 600_000
minigrid-hard:
  <<: *small
  TotalSteps: 2_000_000
continuous: *small  # for actions that a wrapper has made discrete
