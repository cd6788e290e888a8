"""The replay of DQN and R2D2. It is free of torch, so that it can have a small process of its own."""
