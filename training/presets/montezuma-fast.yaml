# Montezuma's Revenge on a CPU, without restores. docs/algorithm.md has the reasons for these values.
ImageHeight: 42
ImageWidth: 42
FrameStack: 2
Closeup: true
Clock: true
Encoder: foreground
EncoderOptions: {scenes: 64, by_scene: true}
HiddenSize: 128
NormalizeFeatures: true
Bonus: foreground
BonusScaleMemory: 0.9
CenterBonus: true
NumWorkers: 32
RolloutSteps: 64
BatchSize: 256
PPOPasses: 2
LearningRate: 1.0e-3
DecayLearningRate: true
ClipGradNorm: 0.5
PPOClipRange: 0.2
PPOEntropyCoeff: 0.002
ExtCoeff: 4
ExtRewardDiscount: 0.995
SelfImitation: 0.2
TotalSteps: 4_000_000
