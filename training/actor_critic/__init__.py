"""PPO, which learns a policy and its two values from fresh rollouts."""
