"""Reads the functions of a module into graphs, and writes graphs back as dispatches."""
