# A search, and a policy that learns its best route, on a CPU. docs/restores.md has the reasons for these values.
SearchSteps: 3_500_000
TotalSteps: 9_990_000
Waypoints: true
ImageHeight: 42
ImageWidth: 42
FrameStack: 5
Clock: true
Encoder: foreground
EncoderOptions: {scenes: 64, by_scene: true, ends: true}
Bonus: none
TerminalOnLifeLoss: true
NumWorkers: 32
RolloutSteps: 64
NumInitSteps: 0
BatchSize: 256
PPOPasses: 3
LearningRate: 5.0e-4
DecayLearningRate: true
ClipGradNorm: 0.5
PPOClipRange: 0.2
PPOEntropyCoeff: 0.012
PPOAdvLambda: 0.97
ExtRewardDiscount: 0.88
FinalDiscount: 0.965
NormalizeAdvantages: true
HiddenSize: 128
NormalizeFeatures: true
