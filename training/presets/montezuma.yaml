# The paper's size, for a GPU or a TPU. algorithms/ppo.yaml has PPO's values, which learn sooner.
EnvName: MontezumaRevengeNoFrameskip-v4
