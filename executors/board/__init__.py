"""Checks and times modules on a board that is reached by SSH and has only IREE's runtime tools."""
