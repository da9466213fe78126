"""From a user's file to its dispatches.

Each step compiles through an executor, and raises ``TunerError`` if it fails or runs out of time.
"""
