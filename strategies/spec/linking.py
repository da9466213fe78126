"""Links the scripts of some dispatches into one module, under an entry point that matches them."""

import re
import textwrap
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from iree.compiler import ir
from iree.compiler.dialects import transform

from dispatch_ir.mlir.use_def import UseDefGraph
from dispatch_ir.mlir.view import MATERIALIZE_ENCODINGS
from dispatch_ir.problem import Problem, RefusedError, Site
from search_spaces.space import Config
from strategies.registry import strategy_named
from strategies.script.script import Script
from strategies.script.transforms import (
    PROPAGATE,
    SUPPRESS,
    SymbolGroup,
    annotate,
    if_any,
    op_handle,
)
from strategies.spec.matcher import build_matcher, layouts

MARKER = "tuner.signature"
"""A script leaves its dispatch's signature on the function, in an attribute of this name."""


@dataclass(frozen=True)
class Assignment:
    """A config for a dispatch: one sequence of a spec, under the comment ``note``."""

    site: Site
    problem: Problem
    config: Config
    note: str = ""


def link(
    assignments: Sequence[Assignment], entry: str, *, is_materialized: bool = False
) -> tuple[ir.Module, dict[str, Assignment]]:
    """Gives the module, and the assignment that each script's sequence stands for, by its name.

    Args:
        is_materialized: Whether the entry point is called by one that has done that already.
    """
    module = new_library()
    scripts: dict[str, Assignment] = {}
    matchers: dict[str, str] = {}
    for assignment in assignments:
        source = ir.Module.parse(assignment.site.function)
        use_def = UseDefGraph(source.body.operations[0])
        for _ in layouts(use_def):
            name = _fresh_name(assignment.site.name, scripts)
            scripts[name] = assignment
            matchers[name] = _add_dispatch(SymbolGroup(module, name), use_def, assignment)
    _add_entry_point(module, entry, matchers, is_materialized)
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise RefusedError(f"the script is not valid: {error}") from error
    return module, scripts


def _fresh_name(dispatch: str, taken: Container[str]) -> str:
    """Names the sequence that lowers a dispatch."""
    stem = "lower_" + re.sub(r"\W", "_", dispatch, flags=re.ASCII)
    fresh, copies = stem, 1
    while fresh in taken:
        copies += 1
        fresh = f"{stem}_{copies}"
    return fresh


def _add_dispatch(symbols: SymbolGroup, use_def: UseDefGraph, assignment: Assignment) -> str:
    """Adds a script and its matcher, and gives the matcher's name."""
    strategy = strategy_named(assignment.config.strategy)
    with symbols.sequence("") as function:
        script = Script(symbols, use_def, function)
        strategy(script, assignment.problem, assignment.config.knobs)
        annotate(script.function, MARKER, ir.StringAttr.get(assignment.problem.dispatch.signature))
        transform.YieldOp([])
    return build_matcher(symbols, use_def)


def _add_entry_point(
    module: ir.Module, name: str, matchers: dict[str, str], is_materialized: bool
) -> None:
    """All matchers run before any script, since a script may invalidate the function's handles."""
    with entry_point(module, name, consumes=not is_materialized) as given:
        function = given if is_materialized else materialized(given)
        hits = {
            script: transform.IncludeOp([op_handle()], matcher, SUPPRESS, [function]).result
            for script, matcher in matchers.items()
        }
        for script, hit in hits.items():
            with if_any(hit) as matched:
                transform.IncludeOp([], script, PROPAGATE, [matched])
        transform.YieldOp([function])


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
