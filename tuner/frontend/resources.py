"""Stores ``dense_resource`` weights, as PyTorch's exporters write them, as plain attributes.

The bindings cannot look into a resource, and IREE's bytecode loses those that it has packed.
"""

import re
from functools import cache

from iree.compiler import ir

from dispatch_ir.mlir.use_def import attribute_of
from tuner.errors import InputError
from tuner.frontend.modules import descendants

_BLOB = re.compile(r'dialect_resources.*?"0x\w{8}(\w*)"', re.DOTALL)
"""The first four bytes are the alignment."""


def inline_resources(module: ir.Module) -> bool:
    """Changes a module in place, and tells whether it had any."""
    dense = cache(_dense)
    for op in descendants(module.operation):
        for name in ("value", "initial_value"):
            if _is_resource(attribute_of(op, name)):
                op.attributes[name] = dense(op.attributes[name])
    return dense.cache_info().currsize > 0


def _is_resource(attribute: ir.Attribute | None) -> bool:
    """The bindings give a resource no class of its own. A failed cast would print the data."""
    return type(attribute) is ir.Attribute and str(attribute).startswith("dense_resource<")


def _dense(resource: ir.Attribute) -> ir.Attribute:
    with resource.context, ir.Location.unknown():
        holder = ir.Module.create()
        holder.operation.attributes["tuner.weights"] = resource
        if not (blob := _BLOB.search(holder.operation.get_asm())):
            raise InputError(f"the program has no data for {resource}: save it with its weights")
        return ir.Attribute.parse(f'dense<"0x{blob[1]}"> : {resource.type}')
