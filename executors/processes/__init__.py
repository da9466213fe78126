"""Child processes on this machine: their cores, their limits and their end."""
