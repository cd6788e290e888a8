"""DQN and R2D2, which learn Q-values from a replay while the lockstep loop fills it."""
