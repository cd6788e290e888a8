"""The command line: its arguments, and the way from each command to its work."""
