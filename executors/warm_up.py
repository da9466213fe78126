"""Imported by the fork server alone: does once what every worker would otherwise do again."""

import importlib

from executors.builder import shared_context

# The bindings import a dialect's module when they first meet one of its ops.
_DIALECTS = ("affine", "builtin", "func", "hal", "iree_tensor_ext", "math", "tensor", "util")

for _name in (
    "executors.runtime.watching",
    *(f"iree.compiler.dialects.{dialect}" for dialect in _DIALECTS),
):
    importlib.import_module(_name)
shared_context()
