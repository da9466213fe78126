"""A small language of tensors, in which ops are defined by a formula for one element.

What depends only on weights and known sizes is computed at once. Arithmetic on dynamic sizes stays
symbolic. The rest is written as linalg, into the function that ``emission.building`` has opened.
"""
