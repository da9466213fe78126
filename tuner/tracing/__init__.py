"""Follows a call of a program without compiling it, to give each dispatch real operands."""
