"""Matchers that recognize one dispatch in any program, and no other dispatch."""
