"""Halide generators, as custom kernels. Only child processes import Halide itself."""
