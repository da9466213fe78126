"""Compiling, checking and timing one candidate under limits."""
