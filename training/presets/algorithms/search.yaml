# What Algorithm search changes: in every preset, and then in the preset of each name.
every:
  ImageHeight: 42
  ImageWidth: 42
  Closeup: false
  Clock: false
  NumWorkers: 16
  RolloutSteps: 24
  Bonus: rnd
  BonusOptions: {convolutions: false}
  BonusSize: 128
  BonusOutputs: 32
  LearningRate: 1.0e-3
  Threads: 1
  CheckpointSeconds: 120
montezuma: &atari
  NumWorkers: 8
  RolloutSteps: 64
  MaxStepsPerEpisode: 27_000
  TotalSteps: 3_000_000
paper: *atari
montezuma-cpu: *atari
montezuma-fast: *atari
montezuma-route: *atari
montezuma-restores: *atari
