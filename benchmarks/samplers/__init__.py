"""Compares the tuner's samplers, live, with a search that mostly mutates its best configs."""
