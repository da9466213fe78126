"""An autotuner for the CPU backend of IREE."""
