"""A NumPy interpreter of dispatches that tells which outputs a correct schedule may give.

It shares nothing with IREE's code generation or with ours. ``docs/architecture.md`` has its bounds.
"""

from dispatch_ir.reference.formats import NoReferenceError, OutOfRangeError
from dispatch_ir.reference.interpreter import Expected, expect

__all__ = ["Expected", "NoReferenceError", "OutOfRangeError", "expect"]
