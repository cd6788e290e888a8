"""One record for each algorithm, listed in `table`, and the processes and replay that only some need."""
