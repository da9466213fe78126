"""A NumPy interpreter of dispatches that tells which outputs a correct schedule may give.

It shares nothing with IREE's code generation or with ours. ``docs/architecture.md`` has its bounds.
"""

from executors.reference.errors import NoReferenceError, OutOfRangeError
from executors.reference.expected import Expected
from executors.reference.interpreter import expect

__all__ = ["Expected", "NoReferenceError", "OutOfRangeError", "expect"]
