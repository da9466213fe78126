"""One module for each command, which checks its arguments and wires the layers together."""
