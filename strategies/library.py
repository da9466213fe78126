"""The module of transform sequences that IREE reads as a tuning spec."""

import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from iree.compiler import ir
from iree.compiler.dialects import transform

from strategies.transforms import op_handle
from strategies.view import MATERIALIZE_ENCODINGS


def new_library() -> ir.Module:
    """Gives an empty module that may hold named sequences."""
    module = ir.Module.create()
    module.operation.attributes["sym_name"] = ir.StringAttr.get("lowering_tuner")
    module.operation.attributes["transform.with_named_sequence"] = ir.UnitAttr.get()
    return module


@contextmanager
def entry_point(module: ir.Module, name: str, *, consumes: bool = True) -> Iterator[ir.Value]:
    """Builds the sequence that IREE calls, which takes a dispatch function and must yield it."""
    effect = [{"transform.consumed" if consumes else "transform.readonly": ir.UnitAttr.get()}]
    with ir.InsertionPoint.at_block_begin(module.body):
        entry = transform.NamedSequenceOp(name, [op_handle()], [op_handle()], arg_attrs=effect)
    entry.attributes["iree_codegen.tuning_spec_entrypoint"] = ir.UnitAttr.get()
    with ir.InsertionPoint(entry.body):
        yield entry.bodyTarget


def materialized(function: ir.Value) -> ir.Value:
    """Gives the dispatch function as matchers want it, and consumes the old handle."""
    return transform.ApplyRegisteredPassOp(op_handle(), function, MATERIALIZE_ENCODINGS).result


def print_library(module: ir.Module, comments: Mapping[str, str]) -> str:
    """Gives the text, with comments above the symbols that they name. MLIR itself keeps none."""
    symbols = [
        comments.get(ir.SymbolTable.get_symbol_name(op).value, "")
        + op.get_asm(use_local_scope=True, assume_verified=True).rstrip()
        for op in module.body
    ]
    shell = module.operation.get_asm(skip_regions=True, use_local_scope=True, assume_verified=True)
    opening = shell.rstrip().removesuffix("{...}")
    body = textwrap.indent("\n\n".join(symbols), "  ")
    return f"{opening}{{\n{body}\n}}\n"
