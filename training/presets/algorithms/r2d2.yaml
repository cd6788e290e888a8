# What Algorithm r2d2 changes: in every preset, and then in the preset of each name.
every:
  PolicyLag: 1
  Recurrent: true
  RecurrentCell: lstm
  ClipRewards: false
  ExtRewardDiscount: 0.997
  ExtCoeff: 1
  IntCoeff: 0.5
  LearningRate: 1e-4
  OptimizerEpsilon: 1.25e-5  # 1e-3 for a loss that is summed over the 80 steps; ours is their mean
  ClipGradNorm: 0.5
  BatchSize: 64
  SamplesPerInsert: 4
  PriorityExponent: 0.9
  PriorityLimit: none
  ImportanceStart: 0.6
  ImportanceEnd: 0.6
  ReturnSteps: 5
  HuberLimit: none
  RescaleValues: true
  SequenceSteps: 80
  SequencePeriod: 40
  BurnInSteps: 40
  EpsilonStart: 0.4
  EpsilonEnd: 0.4
  EpsilonLadder: 7
  RNDUpdateProportion: 0.25
montezuma: &atari
  NumWorkers: 64
  RolloutSteps: 80
  HiddenSize: 512
  TargetEverySteps: 1_600_000  # 2,500 gradient steps
  TotalSteps: 500_000_000
  EvalEverySteps: 5_000_000
paper: *atari
montezuma-cpu: &cpu
  NumWorkers: 16
  RolloutSteps: 40
  ReplaySize: 200_000
  ReplayStartSteps: 10_000
  BatchSize: 8
  SamplesPerInsert: 2
  SequenceSteps: 20
  SequencePeriod: 20
  BurnInSteps: 5
  LearningRate: 5e-4
  TargetEverySteps: 8000
  RNDUpdateProportion: 0.125
  BonusScaleMemory: 0.97
montezuma-fast: *cpu
montezuma-route: *cpu
montezuma-restores: *cpu
pixels: *cpu
vector: &small
  NumWorkers: 16
  RolloutSteps: 32
  ReplaySize: 100_000
  ReplayStartSteps: 2000
  BatchSize: 32
  SequenceSteps: 16
  SequencePeriod: 8
  BurnInSteps: 4
  ExtRewardDiscount: 0.99
  LearningRate: 2e-3
  NormalizeFeatures: true
  TargetEverySteps: 2000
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
