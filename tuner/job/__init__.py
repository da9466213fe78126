"""One program on one target, from its file to its export."""
