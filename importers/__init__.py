"""Turns models into MLIR bytecode, and runs them on the runtimes that define them."""
