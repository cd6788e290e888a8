"""How an update runs: devices, microbatches, threads and ranks. Nothing here changes the mathematics."""
