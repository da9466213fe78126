"""Rewrites of the ops that a graph cannot hold, where the algorithm is the fault.

Each takes an op of the function, gives its results' users another value, and tells whether it did.
"""
