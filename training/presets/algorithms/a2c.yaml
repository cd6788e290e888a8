# What Algorithm a2c changes: in every preset, and then in the preset of each name.
every:
  NumWorkers: 16
  RolloutSteps: 5
  PolicyLag: 1
  Optimizer: rmsprop
  OptimizerEpsilon: 1e-5
  LearningRate: 7e-4
  DecayLearningRate: true
  ClipGradNorm: 0.5
  EntropyCoeff: 0.01
  AdvLambda: 1
  ExtRewardDiscount: 0.99
  NormalizeAdvantages: false
montezuma: &atari
  TotalSteps: 50_000_000
paper: *atari
montezuma-cpu: &cpu
  RolloutSteps: 16
  Optimizer: adam
  LearningRate: 1e-3
  AdvLambda: 0.9
montezuma-fast: *cpu
montezuma-route: *cpu
montezuma-restores: *cpu
pixels: *cpu
vector: &small
  RolloutSteps: 64  # with one gradient step each, the values learn slowly, so the returns must reach far
  AdvLambda: 0.97
  Optimizer: adam
  LearningRate: 1e-3
  NormalizeFeatures: true
  NormalizeAdvantages: true
  IntCoeff: 2
  BonusScaleMemory: 0.75
  RNDUpdateProportion: 1
  TotalSteps: 300_000
minigrid:
  <<: *small
  TotalSteps: 600_000
minigrid-hard:
  <<: *small
  TotalSteps: 2_000_000
continuous:
  <<: *small
  TotalSteps: 600_000
