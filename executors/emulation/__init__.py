"""Runs modules that were built for another CPU under ``qemu-user``, and counts their instructions.

IREE's own runtime runs a module's host code on this machine. Each of the module's libraries is
swapped for a stand-in that hands every dispatch to the emulator, which runs the real library.
"""
