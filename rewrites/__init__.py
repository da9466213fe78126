"""Rewrites a program between its dispatches: layouts, fusion, packed weights and algorithms."""
