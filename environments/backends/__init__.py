"""The back ends of `VectorEnvironment`. Today there is one: worker processes over shared memory."""
