"""Joins scripts and their matchers into the tuning spec of a program."""
