"""Reads a dispatch function, in a spec's view of it, into plain data."""

from strategies.reading.function import Reading, read_function, site_of

__all__ = ["Reading", "read_function", "site_of"]
