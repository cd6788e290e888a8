# What Algorithm ppo changes in the preset of each name. docs/algorithm.md has the reasons.
montezuma:
  BatchSize: 512
  PPOPasses: 2
  LearningRate: 5.0e-4
  ClipGradNorm: 0.5
  PPOClipRange: 0.2
  ExtCoeff: 4
  NormalizeImages: true
  NormalizeFeatures: true
  BonusOutputs: 64
  BonusLimit: 20
  BonusScaleMemory: 0.5
  CenterBonus: true
