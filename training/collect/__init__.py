"""Playing rollouts: the runner, the actor and the slots. It knows `VectorEnvironment`, and no back end."""
