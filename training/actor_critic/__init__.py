"""PPO, A2C and A3C, which learn a policy and its two values from fresh rollouts."""
