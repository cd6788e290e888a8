# What Algorithm a3c changes: in every preset, and then in the preset of each name.
every:
  NumWorkers: 10
  RolloutSteps: 20
  RolloutsPerUpdate: 25
  Recurrent: true
  RecurrentCell: lstm
  Optimizer: amsgrad
  OptimizerEpsilon: 1e-3
  LearningRate: 1e-4
  EntropyCoeff: 0.01
  AdvLambda: 1
  ValueCoeff: 0.5
  ExtRewardDiscount: 0.99
  NormalizeAdvantages: false
  ClipGradNorm: 40
montezuma: &atari
  HiddenSize: 512
  TotalSteps: 50_000_000
  EvalEverySteps: 1_000_000
paper: *atari
montezuma-cpu: &cpu
  NumWorkers: 4
  LearningRate: 3e-4
  RNDUpdateProportion: 0.25
montezuma-fast: {<<: *cpu, Encoder: mlp}
montezuma-route: {<<: *cpu, Encoder: mlp}
montezuma-restores: {<<: *cpu, Encoder: mlp}
pixels: *cpu
vector: &small
  NumWorkers: 2
  RolloutSteps: 40
  AdvLambda: 0.9  # a gradient comes from one environment alone, so whole returns are too noisy
  Optimizer: adam
  LearningRate: 5e-4
  NormalizeFeatures: true
  EntropyCoeff: 0.001
  ExtCoeff: 2
  IntCoeff: 5
  BonusScaleMemory: 0.5
  RNDUpdateProportion: 0.05
  TotalSteps: 300_000
  EvalEverySteps: 20_000
minigrid:
  <<: *small
  TotalSteps: 600_000
minigrid-hard:
  <<: *small
  TotalSteps: 2_000_000
continuous:
  <<: *small
  TotalSteps: 600_000
