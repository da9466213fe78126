"""A function as a graph of tensors: its nodes and sizes, how it prints, and what it computes."""
