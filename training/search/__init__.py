"""`rnd search`: particles that explore from restored states, with no policy. docs/restores.md is the guide."""
