"""The ways to measure code: on this machine, under an emulator, or on a board."""
