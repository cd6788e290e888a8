"""`rnd.load_policy`: a checkpoint's policy, in the user's own process."""
