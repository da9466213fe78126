"""One rewrite in each file.

A rule takes a graph, and yields pairs of a node and another that means the same. The new node may
refer to any node of the graph but the one that it replaces.
"""
