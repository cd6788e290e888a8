"""`rnd sweep`: many runs from one command, each an ordinary `rnd train` in a process of its own."""
