"""The version of fastlap. It is down here so that a saved file can record it."""

__version__ = "0.1.0"
