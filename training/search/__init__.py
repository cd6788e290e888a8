"""`rnd search`: particles that explore from restored states, with no policy. See docs/restores.md."""
