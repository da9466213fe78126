"""Reads a dispatch function, as a spec sees it, into the graph. Only this part loads IREE."""
