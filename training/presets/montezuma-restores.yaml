# A search, and a policy that learns its best route, on a CPU. docs/restores.md has the reasons for these values.
SearchSteps: 2_000_000
TotalSteps: 7_000_000
Waypoints: true
ImageHeight: 42
ImageWidth: 42
FrameStack: 5
Encoder: foreground
EncoderOptions: {scenes: 64, by_scene: true, ends: true}
Bonus: none
TerminalOnLifeLoss: true
NumWorkers: 32
RolloutSteps: 64
NumInitSteps: 0
BatchSize: 256
PPOPasses: 2
LearningRate: 8.0e-4
DecayLearningRate: true
ClipGradNorm: 0.5
PPOClipRange: 0.2
PPOEntropyCoeff: 0.012
PPOAdvLambda: 0.9
ExtRewardDiscount: 0.9
NormalizeAdvantages: true
HiddenSize: 128
NormalizeFeatures: true
