"""Episodes that begin elsewhere than at the reset. `environments/starts.py` has the base class."""
