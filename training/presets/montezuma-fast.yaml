# Montezuma's Revenge on a CPU. The game is the paper's; docs/algorithm.md has the reasons for these values.
ImageHeight: 42
ImageWidth: 42
FrameStack: 2
Encoder: mlp
NumWorkers: 32
RolloutSteps: 64
BatchSize: 256
PPOPasses: 2
LearningRate: 8.0e-4
DecayLearningRate: true
ClipGradNorm: 0.5
PPOClipRange: 0.2
PPOEntropyCoeff: 0.002
ExtCoeff: 4
ExtRewardDiscount: 0.995
IntCoeffFade: 0.9
SelfImitation: 0.7
HiddenSize: 256
NormalizeImages: true
NormalizeFeatures: true
BonusOptions: {convolutions: false}
BonusSize: 128
BonusOutputs: 16
BonusLimit: 20
BonusScaleMemory: 0.9
RNDUpdateProportion: 0.375
TotalSteps: 2_000_000
