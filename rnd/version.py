"""The release's number, apart from `rnd` so that nothing needs to import the whole package."""

__version__ = "0.3.0"
