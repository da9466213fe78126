"""Choosing which config of which dispatch to try next."""
