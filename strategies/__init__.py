"""A dispatch and a config in, a transform script out."""
