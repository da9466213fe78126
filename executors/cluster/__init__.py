"""Runs the local executor on each node of a Ray cluster."""
