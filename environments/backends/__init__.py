"""The back end of `VectorEnvironment`: processes over shared memory, with a worker for each kind."""
