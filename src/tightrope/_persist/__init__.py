"""Saved files: the archive, the declared schema, and migrations from older versions."""
