"""What each algorithm does with its samples. `ppo` is the place to start."""
