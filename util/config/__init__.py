"""The settings: their schema, the reading of files, and the layers that combine into one Config."""
